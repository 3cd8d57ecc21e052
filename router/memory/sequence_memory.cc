#include "router/memory/sequence_memory.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "common/base/rounding.h"
#include "router/memory/host_tier.h"

namespace nybble::memory {
namespace {

// A later request often parts from a prompt shortly before its end: at another question about the
// same document, say. Hits that far back from the end are kept possible.
constexpr int kPromptTailTokens = 1024;

int PageCount(const PageTable& table, int length) {
  return DivideUp(std::min(length, table.max_length), kPageTokens);
}

}  // namespace

SequenceMemory::SequenceMemory(const Capacity& capacity, int max_prefill_tokens)
    : capacity_(capacity),
      restored_groups_(GroupsToRestore(capacity)),
      has_global_group_(std::ranges::count(capacity.groups, 0, &StateGroup::window) > 0),
      slots_(capacity.slots),
      store_(capacity),
      disk_(capacity),
      promises_(capacity, max_prefill_tokens) {}

int SequenceMemory::OpenPagesSetAsideFor(const PageTable& table) const {
  if (!capacity_.seals_pages) return 0;
  return capacity_.group_count() * (table.max_length > kPageTokens ? 2 : 1);
}

bool SequenceMemory::HasOpenPagesFor(const PageTable& table) const {
  return open_pages_set_aside_ + OpenPagesSetAsideFor(table) <= capacity_.open_pages;
}

int SequenceMemory::SparePages() const {
  int spare = store_.available(store_.history_pool()) + store_.available(Pool::kHost);
  for (const PageTable* table : admitted_) {
    spare -= promises_.Owed(*table, table->promised) - promises_.Lendable(*table, table->promised);
  }
  return spare;
}

int SequenceMemory::MissingPages(const PageTable& table, int length) const {
  const int page_count = PageCount(table, length);
  if (page_count <= table.promised) return 0;
  return promises_.Owed(table, page_count) - promises_.Owed(table, table.promised);
}

// The table will take a state of its own first, and its snapshot may need another.
int SequenceMemory::LongestHit(const PageTable& table, int adoptable) const {
  if (capacity_.states > 0 && store_.available(Pool::kState) < 2) return 0;
  return SearchFor(table).LongestHit(0, adoptable / kPageTokens) * kPageTokens;
}

int SequenceMemory::MissingPagesAfterHit(const PageTable& table, int length, int hit) const {
  return promises_.CostAfterHit(table, PageCount(table, length), hit / kPageTokens, store_);
}

int SequenceMemory::BorrowedPages(int begin, int end) const {
  return promises_.Borrowed(begin / kPageTokens, DivideUp(end, kPageTokens));
}

int SequenceMemory::LendablePages(const PageTable& table, int length) const {
  return promises_.Lendable(table, PageCount(table, length));
}

void SequenceMemory::Admit(PageTable& table, int length) {
  admitted_.push_back(&table);
  open_pages_set_aside_ += OpenPagesSetAsideFor(table);
  table.slot = slots_.Take();
  table.group_count = capacity_.group_count();
  table.joined.assign(table.group_count, 0);
  table.promised = PageCount(table, length);
  StatesOf(table).Admit();
}

bool SequenceMemory::Grow(PageTable& table, int length) {
  const int missing = MissingPages(table, length);
  if (missing > 0 && missing > SparePages()) return false;
  table.promised = std::max(table.promised, PageCount(table, length));
  return true;
}

bool SequenceMemory::AdoptCachedPages(PageTable& table, int length) {
  const int before = table.size();
  const int limit = length / kPageTokens;
  const PrefixSearch search = SearchFor(table);
  // Page 0 is left out, because the small pool of open pages may have evicted it long ago.
  const int from = std::max(before, 1);
  if (const int end = search.LongestInGlobalGroups(from, limit); end > from) {
    table.common = std::max(table.common, end);
  }

  if (table.full_pages() < before) return false;
  Publish(table);
  const int hit = search.LongestHit(before, limit);
  if (hit == before) return false;
  table.pages.resize(size_t{1} * hit * table.group_count);
  for (int group = 0; group < table.group_count; ++group) {
    const int first_seen = capacity_.groups[group].FirstPageSeen(hit * kPageTokens);
    for (int index = std::max(before, first_seen); index < hit; ++index) {
      Page* page = store_.Find(group, table.keys[index]);
      store_.Acquire(*page, table);
      table.at(page->place) = page;
    }
  }
  table.published = hit;
  StatesOf(table).Resume(hit);
  Advance(table, hit * kPageTokens);
  return true;
}

// The margin keeps pages from returning only to be spilled again: the device must also have room
// for all that is owed, and for every sequence to begin another page.
void SequenceMemory::RestoreFromHost(PageTable& table) {
  if (table.host_pages == 0) return;
  int margin = 0;
  for (const PageTable* other : admitted_) {
    margin += promises_.Owed(*other, other->promised) + other->group_count;
  }
  BringBackToDevice(store_, admitted_, table, margin);
}

// Pages are released from the back. The pool then hands them out again in the same order, and the
// cache evicts the end of a prefix before its start.
void SequenceMemory::Release(PageTable& table) {
  Publish(table);
  StatesOf(table).Release();
  if (disk_.is_on()) RenewOnDisk(table);
  disk_.Forget(table);
  std::erase(admitted_, &table);
  open_pages_set_aside_ -= OpenPagesSetAsideFor(table);
  slots_.Free(table.slot);
  for (const std::vector<Page*>* pages : {&table.filling, &table.pages}) {
    for (Page* page : std::views::reverse(*pages)) {
      if (page != nullptr) store_.Release(*page, table);
    }
  }
  table = {.prompt_length = table.prompt_length,
           .max_length = table.max_length,
           .keys = std::move(table.keys),
           .revisable_from = table.revisable_from};
}

bool SequenceMemory::HasHitAfter(const PageTable& table, int page_count, int length) const {
  return SearchFor(table).LongestHit(page_count, length / kPageTokens) > page_count;
}

int SequenceMemory::Assign(PageTable& table, int length) {
  length = AssignPages(table, length);
  StatesOf(table).Assign(length);
  return length;
}

int SequenceMemory::AssignPages(PageTable& table, int length) {
  for (int index = table.size(); index * kPageTokens < length; ++index) {
    if (!FindRoomForNextPage(table)) return index * kPageTokens;
    const bool seals = capacity_.seals_pages && index > 0;
    for (int group = 0; group < table.group_count; ++group) {
      Page& open = store_.New(Pool::kOpen, {group, index}, table);
      table.pages.push_back(seals ? &store_.New(Pool::kSealed, {group, index}, table) : &open);
      if (seals) table.filling.push_back(&open);
    }
  }
  return length;
}

// Every group needs a page at once. A chunk that only borrows them does not push pages to the host,
// unless some sequence is running from there anyway, and so keeps the device full.
bool SequenceMemory::FindRoomForNextPage(const PageTable& table) {
  const int count = table.group_count;
  if (capacity_.seals_pages && store_.available(Pool::kOpen) < count) return false;
  if (table.size() < capacity_.first_history_page()) return true;
  const bool borrows = std::ranges::any_of(capacity_.groups, [&](const StateGroup& group) {
    return table.size() - group.FirstPageSeen(table.length) >= group.MostPagesSeen();
  });
  if (borrows && store_.used(Pool::kHost) == 0) {
    return store_.available(store_.history_pool()) >= count;
  }
  return MakeRoomOnDevice(store_, admitted_, count);
}

void SequenceMemory::Commit(PageTable& table, int length, SequenceStep& rows) {
  rows.pages = Describe(table);
  rows.state = StatesOf(table).Commit(length);
  Advance(table, length);
}

void SequenceMemory::AddTransfers(Step& step) {
  step.moves = store_.TakeMoves();
  disk_.AddTasks(store_, step);
}

// Lists the pages that are new to the shards, or have moved.
std::vector<PageAssignment> SequenceMemory::Describe(PageTable& table) const {
  std::vector<PagePlace> places = std::exchange(table.moved, {});
  for (int group = 0; group < table.group_count; ++group) {
    const int first =
        std::max(table.described, capacity_.groups[group].FirstPageSeen(table.length));
    for (int index = first; index < table.size(); ++index) places.push_back({group, index});
  }
  table.described = table.size();
  std::ranges::sort(places);
  places.erase(std::ranges::unique(places).begin(), places.end());

  std::vector<PageAssignment> assignments;
  const auto first_filling = std::ssize(table.pages) - std::ssize(table.filling);
  for (const PagePlace place : places) {
    const Page* page = table.at(place);
    if (page == nullptr) continue;  // The window has passed it since it moved.
    const auto id_in = [page](Pool pool) { return page->pool == pool ? page->id : kNoPage; };
    const int entry = table.EntryOf(place);
    assignments.push_back({.index = place.index,
                           .open_page = entry >= first_filling
                                            ? table.filling[entry - first_filling]->id
                                            : id_in(Pool::kOpen),
                           .sealed_page = id_in(Pool::kSealed),
                           .host_page = id_in(Pool::kHost),
                           .group = place.group});
  }
  return assignments;
}

// Frees the open pages that are now sealed, and the pages that a window has passed.
void SequenceMemory::Advance(PageTable& table, int length) {
  const int before = std::exchange(table.length, length);
  Publish(table);
  const auto unsealed = std::ranges::find_if(
      table.filling, [&](const Page* page) { return page->place.index >= table.full_pages(); });
  for (Page* page : std::views::reverse(std::span(table.filling.begin(), unsealed))) {
    store_.Release(*page, table);
  }
  table.filling.erase(table.filling.begin(), unsealed);

  for (int group = 0; group < table.group_count; ++group) {
    const StateGroup& layers = capacity_.groups[group];
    for (int index = layers.FirstPageSeen(before); index < layers.FirstPageSeen(length); ++index) {
      if (Page* page = std::exchange(table.at({group, index}), nullptr)) {
        store_.Release(*page, table, ReuseOfPassedPage(table, page->place));
      }
    }
  }
}

// A page that decoding fills is published a little later, when its last token is known.
void SequenceMemory::Publish(PageTable& table) {
  for (; table.published < std::min(table.full_pages(), table.keys.size()); ++table.published) {
    for (int group = 0; group < table.group_count; ++group) {
      Page* page = table.at({group, table.published});
      if (page == nullptr) continue;
      store_.Publish(*page, table.keys[table.published]);
      if (ReuseOfPassedPage(table, page->place) == Reuse::kLikely) {
        disk_.Save(group, table.keys[table.published]);
      }
    }
  }
  StatesOf(table).Publish();
}

// Names what a request would need to resume where this sequence ends, or at the end of its prompt.
void SequenceMemory::RenewOnDisk(PageTable& table) {
  std::vector<DiskEntry> entries;
  for (int index = 0; index < table.published; ++index) {
    for (int group = 0; group < table.group_count; ++group) {
      if (ReuseOfPassedPage(table, {group, index}) == Reuse::kUnlikely) continue;
      entries.push_back({table.keys[index], group});
    }
  }
  for (const PageKey& key : StatesOf(table).KeysToKeep()) {
    entries.push_back({key, store_.snapshot_group()});
  }
  disk_.Renew(std::move(entries));
}

// A long prompt passes far more window pages than it holds. If the cache kept them like any others,
// they would evict every other conversation. But a hit needs only the window just before it, so the
// pages worth keeping are those before the places where a later request is likely to resume: where
// this sequence parted from an earlier one, and anywhere from the tail of its prompt on.
//
// Only the global groups show where sequences part. A model without any keeps all pages alike.
Reuse SequenceMemory::ReuseOfPassedPage(const PageTable& table, PagePlace place) const {
  const auto seen_from = [&](int position) {
    return place.index >= capacity_.groups[place.group].FirstPageSeen(position);
  };
  const bool likely = !has_global_group_ || seen_from(table.prompt_length - kPromptTailTokens) ||
                      (place.index < table.common && seen_from(table.common * kPageTokens));
  return likely ? Reuse::kLikely : Reuse::kUnlikely;
}

int MaxRunningSequences(const Capacity& capacity) {
  const int pages_each = capacity.group_count() * (capacity.max_total_tokens > kPageTokens ? 2 : 1);
  return std::clamp(capacity.open_pages / pages_each, 1, capacity.slots);
}

}  // namespace nybble::memory
