#include "router/memory/prefix_search.h"

#include <algorithm>

namespace nybble::memory {

std::vector<StateGroup> GroupsToRestore(const Capacity& capacity) {
  std::vector<StateGroup> groups = capacity.groups;
  if (capacity.states > 0) groups.push_back({.window = 2});
  return groups;
}

// The search goes backwards from the furthest candidate. If a window that ends there lacks page m,
// then so does the window of every candidate after m, so the next candidate is m itself.
int PrefixSearch::LongestHit(int from, int limit) const {
  int hit = LongestInGlobalGroups(from, limit);
  for (int candidate = from; candidate != hit;) {
    candidate = hit;
    for (int group = 0; group < std::ssize(groups_); ++group) {
      if (groups_[group].window == 0) continue;
      const int first_seen = groups_[group].FirstPageSeen(hit * kPageTokens);
      hit = FirstMissing(group, std::max(from, first_seen), hit);
    }
  }
  return hit;
}

int PrefixSearch::LongestInGlobalGroups(int from, int limit) const {
  int end = std::max(from, std::min(limit, keys_.size()));
  for (int group = 0; group < std::ssize(groups_); ++group) {
    if (groups_[group].window == 0) end = FirstMissing(group, from, end);
  }
  return end;
}

// A snapshot on the host is of no use while it could not come back.
bool PrefixSearch::Has(int group, int index) const {
  if (const Page* page = store_.Find(group, keys_[index])) {
    return page->pool != Pool::kHostState || store_.available(Pool::kState) > 0;
  }
  const size_t entry = index * groups_.size() + group;
  return on_disk_ != nullptr && entry < on_disk_->size() && (*on_disk_)[entry];
}

int PrefixSearch::FirstMissing(int group, int begin, int end) const {
  for (int index = begin; index < end; ++index) {
    if (!Has(group, index)) return index;
  }
  return end;
}

}  // namespace nybble::memory
