#include "router/memory/disk_tier.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "router/memory/host_tier.h"
#include "router/memory/prefix_search.h"

namespace nybble::memory {
namespace {

using Action = DiskTask::Action;

// A sequence does not wait for the disk to gain fewer pages of positions than this.
constexpr int kLeastPagesGained = 2;

// On a slow disk, further renewals are left out.
constexpr int kMostRenewals = 64;

// The disk is stalled while a task has taken longer than this many seconds.
constexpr double kReadPatience = 5;
constexpr double kWritePatience = 60;

}  // namespace

DiskTier::DiskTier(const Capacity& capacity)
    : groups_(GroupsToRestore(capacity)),
      pages_(capacity.disk_page_buffers),
      states_(capacity.disk_state_buffers) {}

void DiskTier::Save(int group, const PageKey& key) {
  if (is_on() && unsaved_.insert({key, group}).second) backlog_.push_back({key, group});
}

void DiskTier::Renew(std::vector<DiskEntry> entries) {
  std::erase_if(entries, [this](const DiskEntry& entry) { return unsaved_.contains(entry); });
  if (entries.empty() || renewals_ == kMostRenewals) return;
  ++renewals_;
  Add({.action = Action::kRenew, .entries = std::move(entries)});
}

// What is in memory is taken to be on disk too. That matters only if it is evicted meanwhile, and a
// read then tells.
void DiskTier::Look(PageTable& table, int limit, const PageStore& store) {
  limit = std::min(limit, table.keys.size());
  if (!is_on() || limit - table.size() < kLeastPagesGained || StallsReads()) return;
  const auto windows = std::ranges::find_if(groups_, &StateGroup::window);
  DiskTask search{.vital_groups = static_cast<int32_t>(windows - groups_.begin())};
  Fetch fetch{
      .table = &table, .limit = limit, .on_disk = std::vector(limit * groups_.size(), true)};
  for (int index = table.size(); index < limit; ++index) {
    for (int group = 0; group < std::ssize(groups_); ++group) {
      if (store.Find(group, table.keys[index]) != nullptr) continue;
      search.entries.push_back({table.keys[index], group});
      fetch.sought.push_back({group, index});
    }
  }
  fetch.search = Add(std::move(search));
  fetches_.push_back(std::move(fetch));
  table.awaits_disk = true;
}

void DiskTier::Forget(const PageTable& table) {
  if (!table.awaits_disk) return;
  fetches_.remove_if([&](const Fetch& fetch) { return fetch.table == &table; });
}

void DiskTier::Install(PageStore& store, std::span<PageTable* const> admitted) {
  for (Pending& read : std::exchange(arrived_, {})) {
    const PageKey& key = read.task.entries.front().key;
    const Pool pool = store.DevicePoolOf(read.place);
    if (store.Find(read.place.group, key) == nullptr &&
        (pool == store.history_pool() ? MakeRoomOnDevice(store, admitted, 1)
                                      : store.available(pool) > 0)) {
      store.Install(read.place, key, read.task.buffer);
      ++entries_read_;
    }
    read.step.reset();
    installed_.push_back(std::move(read));
  }
  const bool is_reading =
      std::ranges::any_of(std::views::values(pending_),
                          [](const Pending& each) { return each.task.action == Action::kRead; });
  const bool is_stalled = StallsReads();
  Fetch* first = fetches_.empty() ? nullptr : &fetches_.front();
  if (first != nullptr && !first->search && first->unread.empty() && !is_reading &&
      !std::exchange(first->was_checked, true)) {
    ChooseReads(*first, store);
  }
  fetches_.remove_if([&](const Fetch& fetch) {
    const bool has_more = fetch.search || !fetch.unread.empty() || (&fetch == first && is_reading);
    fetch.table->awaits_disk = has_more && !is_stalled;
    return !fetch.table->awaits_disk;
  });
}

bool DiskTier::HasWork() const {
  return !fetches_.empty() || !installed_.empty() || (pending_writes() > 0 && !StallsWrites());
}

void DiskTier::AddTasks(const PageStore& store, Step& step) {
  AddReads(store);
  AddWrites(store);
  for (Pending& read : installed_) read.step = read.step.value_or(step.id);
  for (Pending& pending : std::views::values(pending_)) {
    if (pending.step) continue;
    pending.step = step.id;
    step.disk_tasks.push_back(pending.task);
  }
  // A buffer is free again only once every shard has answered the step that empties it.
  step.polls_disk = !pending_.empty() || !installed_.empty();
}

uint64_t DiskTier::Add(DiskTask task, PagePlace place) {
  const uint64_t id = task.id = tasks_++;
  pending_.emplace(id, Pending{std::move(task), place});
  return id;
}

void DiskTier::AddReads(const PageStore& store) {
  if (fetches_.empty()) return;
  Fetch& fetch = fetches_.front();
  for (; !fetch.unread.empty(); fetch.unread.pop_front()) {
    const PagePlace place = fetch.unread.front();
    const PageKey& key = fetch.table->keys[place.index];
    if (store.Find(place.group, key) != nullptr) continue;  // An earlier fetch has brought it.
    const PoolKind pool = store.KindOf(store.DevicePoolOf(place));
    if (BuffersFor(pool).available() == 0) return;
    Add({.action = Action::kRead,
         .entries = {{key, place.group}},
         .pool = pool,
         .buffer = BuffersFor(pool).Take()},
        place);
  }
}

// Writes leave half of the buffers to reads.
void DiskTier::AddWrites(const PageStore& store) {
  const bool is_stalled = !backlog_.empty() && StallsWrites();
  for (; !backlog_.empty(); backlog_.pop_front()) {
    const DiskEntry& entry = backlog_.front();
    const Page* page = store.Find(entry.group, entry.key);
    if (is_stalled || page == nullptr || page->pool != store.DevicePoolOf(page->place)) {
      unsaved_.erase(entry);
      continue;
    }
    const PoolKind pool = store.KindOf(page->pool);
    IdPool& buffers = BuffersFor(pool);
    if (buffers.used() >= buffers.size() / 2) return;
    Add({.action = Action::kWrite,
         .entries = {entry},
         .pool = pool,
         .buffer = buffers.Take(),
         .device_page = page->id});
  }
}

void DiskTier::Receive(const StepResult& result, double seconds, PageStore& store) {
  for (; !installed_.empty() && installed_.front().step == result.id; installed_.pop_front()) {
    BuffersFor(installed_.front().task.pool).Free(installed_.front().task.buffer);
  }
  for (Pending& pending : std::views::values(pending_)) {
    if (pending.step && *pending.step < result.id) pending.seconds += seconds;
  }
  if (!result.disk_outcomes) return;
  for (const auto& [id, succeeded] : *result.disk_outcomes) {
    auto ended = pending_.extract(id);
    if (ended.empty()) continue;
    const DiskTask& task = ended.mapped().task;
    std::vector<bool> results = succeeded;
    results.resize(task.entries.size());
    if (task.action == Action::kFind) {
      EndSearch(id, results, store);
    } else if (task.action == Action::kRenew) {
      EndRenewal(task, results);
    } else if (task.action == Action::kRead) {
      EndRead(std::move(ended.mapped()), results.front(), store);
    } else {
      BuffersFor(task.pool).Free(task.buffer);
      unsaved_.erase(task.entries.front());
      entries_written_ += results.front() ? 1 : 0;
    }
  }
}

void DiskTier::EndSearch(uint64_t task, const std::vector<bool>& found, PageStore& store) {
  const auto fetch = std::ranges::find(fetches_, task, &Fetch::search);
  if (fetch == fetches_.end()) return;
  fetch->search.reset();
  for (size_t i = 0; i < found.size(); ++i) fetch->on_disk[EntryOf(fetch->sought[i])] = found[i];
  ChooseReads(*fetch, store);
}

void DiskTier::EndRenewal(const DiskTask& task, const std::vector<bool>& found) {
  --renewals_;
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i]) Save(task.entries[i].group, task.entries[i].key);
  }
}

// Without one of its entries, the hit must end sooner, and may need other windows and a snapshot.
void DiskTier::EndRead(Pending read, bool succeeded, PageStore& store) {
  if (succeeded) return arrived_.push_back(std::move(read));
  BuffersFor(read.task.pool).Free(read.task.buffer);
  const int index = read.place.index;
  for (Fetch& fetch : fetches_) {
    if (fetch.search || index >= fetch.limit) continue;
    if (fetch.table->keys[index] != read.task.entries.front().key) continue;
    fetch.on_disk[EntryOf(read.place)] = false;
    ChooseReads(fetch, store);
  }
}

// The hit's pages that are in memory become the most recently used, or those that are read would
// evict them.
void DiskTier::ChooseReads(Fetch& fetch, PageStore& store) const {
  PageTable& table = *fetch.table;
  const PrefixSearch search(store, groups_, table.keys, &fetch.on_disk);
  const int from = table.size();
  if (const int end = search.LongestInGlobalGroups(from, fetch.limit); end > from) {
    table.common = std::max(table.common, end);
  }
  const int hit = search.LongestHit(from, fetch.limit);
  fetch.unread.clear();
  for (int index = from; index < hit; ++index) {
    for (int group = 0; group < std::ssize(groups_); ++group) {
      if (index < groups_[group].FirstPageSeen(hit * kPageTokens)) continue;
      Page* page = store.Find(group, table.keys[index]);
      if (page == nullptr) {
        fetch.unread.push_back({group, index});
      } else if (page->users.empty()) {
        store.Reconsider(*page, Reuse::kLikely);
      }
    }
  }
}

bool DiskTier::StallsReads() const {
  return std::ranges::any_of(std::views::values(pending_), [](const Pending& pending) {
    const Action action = pending.task.action;
    return (action == Action::kFind || action == Action::kRead) && pending.seconds > kReadPatience;
  });
}

// Reads that hang may hold every buffer. Writes cannot, since they leave half of them.
bool DiskTier::StallsWrites() const {
  const auto is_late = [](const Pending& pending) { return pending.seconds > kWritePatience; };
  return StallsReads() || std::ranges::any_of(std::views::values(pending_), is_late);
}

}  // namespace nybble::memory
