#include "router/memory/state_keeper.h"

#include <algorithm>
#include <utility>

namespace nybble::memory {
namespace {

// A chat's prompt ends with the opening of the answer, which a template may spell otherwise once
// that answer is history. No template's opening is longer than this.
constexpr int kOpeningTokens = 16;

// Running fewer pages than this again is about as quick as reading a snapshot from the disk.
constexpr int kLeastPagesOnDisk = 4;

// Drafts leave this share of the states to the snapshots that they hold.
constexpr int kSnapshotShareDivisor = 3;

}  // namespace

void StateKeeper::Admit() {
  if (store_.size(Pool::kState) == 0) return;
  store_.CountSequence();
  held_.own = &store_.New(Pool::kState, PlaceOf(0), table_);
}

void StateKeeper::Resume(int page_count) {
  if (held_.own == nullptr) return;
  Page& snapshot = *Cached(page_count);
  store_.Acquire(snapshot, table_);
  if (snapshot.pool == Pool::kHostState) store_.Move(snapshot);
  StartFrom(&snapshot);
  snapshot.worth = held_.resumed = page_count;
  ++snapshot.branches;
  const auto is_kept = [&](const Page& page) {
    return page.branches > 1 || IsRevisable(page.place.index + 1) ||
           page.place.index + 1 == PromptEnd();
  };
  for (int earlier = 1; earlier < page_count; ++earlier) {
    Page* page = Cached(earlier);
    if (page != nullptr && page->users.empty() && !is_kept(*page)) {
      store_.Reconsider(*page, Reuse::kUnlikely);
    }
  }
  ReplaceLatest(is_kept(snapshot) ? 0 : page_count);
}

void StateKeeper::Assign(int length) {
  if (held_.own == nullptr || !table_.keys.shares()) return;
  const int last = length / kPageTokens;
  for (int page_count = table_.full_pages() + 1; page_count <= last; ++page_count) {
    if (page_count < last && !IsBranch(page_count)) continue;
    if (Cached(page_count) != nullptr || store_.available(Pool::kState) == 0) continue;
    // In a small pool, the snapshot that this one replaces makes room, and no other is evicted.
    if (store_.CostOfState() > 0 && held_.start == nullptr) ReplaceLatest(0);
    // Without one at the end of the answer, there is still the one at the end of the prompt.
    const int worth = page_count > PromptEnd() ? page_count - PromptEnd() : page_count;
    // With a host tier, what it evicts is not lost.
    const bool displaces = store_.size(Pool::kHostState) == 0 && store_.CostOfState() > worth;
    if (displaces && !IsBranch(page_count)) continue;
    held_.snapshots.push_back(&store_.New(Pool::kState, PlaceOf(page_count), table_));
    held_.snapshots.back()->worth = worth;
  }
}

int StateKeeper::AssignDrafts(int count) {
  if (held_.own == nullptr) return count;
  const int kept =
      std::min(store_.cached(Pool::kState), store_.size(Pool::kState) / kSnapshotShareDivisor);
  count = std::min(count, store_.available(Pool::kState) - kept);
  for (int i = 0; i < count; ++i) {
    held_.after_drafts.push_back(&store_.New(Pool::kState, PlaceOf(0), table_));
  }
  return count;
}

StateUse StateKeeper::Commit(int length) {
  if (held_.own == nullptr) return {};
  StateUse use{.to = held_.own->id};
  if (table_.length > 0) use.from = (held_.start != nullptr ? held_.start : held_.own)->id;
  for (const Page* snapshot : held_.snapshots) {
    const int end = (snapshot->place.index + 1) * kPageTokens;
    if (end > table_.length) use.copies.push_back({end, snapshot->id});
  }
  for (const Page* state : held_.after_drafts) use.copies.push_back({++length, state->id});
  StartFrom(nullptr);
  return use;
}

void StateKeeper::SettleDrafts(int accepted) {
  for (int count = 1; Page* state : std::exchange(held_.after_drafts, {})) {
    count++ == accepted ? StartFrom(state) : store_.Release(*state, table_);
  }
}

void StateKeeper::Publish() {
  const int known = std::min(table_.full_pages(), table_.keys.size());
  while (!held_.snapshots.empty() && held_.snapshots.front()->place.index < known) {
    Page& snapshot = *held_.snapshots.front();
    held_.snapshots.erase(held_.snapshots.begin());
    const int page_count = snapshot.place.index + 1;
    const bool is_branch = IsBranch(page_count);
    if (IsShared(page_count)) snapshot.branches = 2;
    ReplaceLatest(is_branch ? 0 : page_count);
    store_.Publish(snapshot, table_.keys[page_count - 1]);
    store_.Release(snapshot, table_);
    if (is_branch) Save(page_count);
  }
}

// An agent's many calls of tools each leave snapshots. They must not evict the one before its
// reasoning began, to which the conversation returns when the template drops that reasoning.
void StateKeeper::Release() {
  if (held_.own == nullptr) return;
  if (held_.latest != held_.resumed) Save(held_.latest);
  StartFrom(nullptr);
  SettleDrafts(0);
  for (Page* snapshot : held_.snapshots) store_.Release(*snapshot, table_);
  store_.Release(*held_.own, table_);

  const int revisable = table_.revisable_from / kPageTokens;
  for (const int page_count : {revisable - 1, revisable}) {
    Page* snapshot = Cached(page_count);
    if (snapshot != nullptr && snapshot->users.empty())
      store_.Reconsider(*snapshot, Reuse::kLikely);
  }
}

std::vector<PageKey> StateKeeper::KeysToKeep() const {
  const int revisable = table_.revisable_from / kPageTokens;
  std::vector<PageKey> keys;
  for (const int page_count :
       {revisable - 1, revisable, PromptEnd(), held_.latest, held_.resumed}) {
    const Page* snapshot = Cached(page_count);
    if (page_count < kLeastPagesOnDisk || snapshot == nullptr || !snapshot->worth_keeping) continue;
    keys.push_back(table_.keys[page_count - 1]);
  }
  return keys;
}

int StateKeeper::PromptEnd() const {
  return std::max(table_.prompt_length - kOpeningTokens, 0) / kPageTokens;
}

// The request that took it saw the reasoning open at the very end of its prompt, or not yet at all.
bool StateKeeper::IsRevisable(int page_count) const {
  const int revisable = table_.revisable_from / kPageTokens;
  return page_count == revisable || page_count == revisable - 1;
}

// A parting within a page of the hit is only that of a chat's next turn from the last one's answer.
bool StateKeeper::IsShared(int page_count) const {
  return (page_count == table_.common && page_count > held_.resumed + 1) ||
         std::ranges::count(held_.branches, page_count) > 0;
}

bool StateKeeper::IsBranch(int page_count) const {
  return page_count == PromptEnd() || page_count == table_.revisable_from / kPageTokens ||
         IsShared(page_count);
}

void StateKeeper::Save(int page_count) {
  if (page_count >= kLeastPagesOnDisk)
    disk_.Save(store_.snapshot_group(), table_.keys[page_count - 1]);
}

Page* StateKeeper::Cached(int page_count) const {
  if (page_count < 1 || page_count > table_.keys.size()) return nullptr;
  return store_.Find(store_.snapshot_group(), table_.keys[page_count - 1]);
}

// Those within a prompt stay for as long as nothing needs their room, as a later request may part
// from it anywhere. Those within the output go, or they would soon have touched the whole pool.
void StateKeeper::ReplaceLatest(int page_count) {
  const int replaced = std::exchange(held_.latest, page_count);
  Page* snapshot = Cached(replaced);
  if (snapshot == nullptr || !snapshot->users.empty()) return;
  replaced* kPageTokens < table_.prompt_length ? store_.Reconsider(*snapshot, Reuse::kUnlikely)
                                               : store_.Drop(*snapshot);
}

void StateKeeper::StartFrom(Page* state) {
  if (Page* before = std::exchange(held_.start, state)) store_.Release(*before, table_);
}

}  // namespace nybble::memory
