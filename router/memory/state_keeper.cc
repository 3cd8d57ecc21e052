#include "router/memory/state_keeper.h"

#include <algorithm>
#include <utility>

namespace nybble::memory {
namespace {

// A chat's prompt ends with the opening of the answer, which a template may spell otherwise once
// that answer is history. No template's opening is longer than this.
constexpr int kOpeningTokens = 16;

}  // namespace

void StateKeeper::Admit() {
  if (store_.size(Pool::kState) > 0) held_.own = &store_.New(Pool::kState, PlaceOf(0), table_);
}

void StateKeeper::Resume(int page_count) {
  if (held_.own == nullptr) return;
  Page& snapshot = *Cached(page_count);
  store_.Acquire(snapshot, table_);
  if (snapshot.pool == Pool::kHostState) store_.Move(snapshot);
  StartFrom(&snapshot);
}

void StateKeeper::Assign(int length) {
  if (held_.own == nullptr || !table_.keys.shares()) return;
  const int last = length / kPageTokens;
  for (int page_count = table_.full_pages() + 1; page_count <= last; ++page_count) {
    if (page_count < last && !IsBranch(page_count)) continue;
    if (Cached(page_count) != nullptr || store_.available(Pool::kState) == 0) continue;
    // In a small pool, the snapshot that this one replaces makes room, and no other is evicted.
    if (store_.used(Pool::kState) + store_.cached(Pool::kState) == store_.size(Pool::kState)) {
      ReplaceLatest(0);
    }
    held_.snapshots.push_back(&store_.New(Pool::kState, PlaceOf(page_count), table_));
  }
}

int StateKeeper::AssignDrafts(int count) {
  if (held_.own == nullptr) return count;
  count = std::min(count, store_.available(Pool::kState));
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
    const PagePlace place = snapshot.place;
    const bool is_branch = IsBranch(place.index + 1);
    ReplaceLatest(is_branch ? 0 : place.index + 1);
    store_.Publish(snapshot, table_.keys[place.index]);
    store_.Release(snapshot, table_);
    if (is_branch) disk_.Save(place.group, table_.keys[place.index]);
  }
}

// An agent's many calls of tools each leave snapshots. They must not evict the one before its
// reasoning began, to which the conversation returns when the template drops that reasoning.
void StateKeeper::Release() {
  if (held_.own == nullptr) return;
  if (held_.latest > 0) disk_.Save(store_.snapshot_group(), table_.keys[held_.latest - 1]);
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

bool StateKeeper::IsBranch(int page_count) const {
  return page_count == (table_.prompt_length - kOpeningTokens) / kPageTokens ||
         page_count == table_.revisable_from / kPageTokens || page_count == table_.common ||
         std::ranges::count(held_.branches, page_count) > 0;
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
