// Finds how much of a prompt the prefix cache can supply.

#ifndef NYBBLE_ROUTER_MEMORY_PREFIX_SEARCH_H_
#define NYBBLE_ROUTER_MEMORY_PREFIX_SEARCH_H_

#include <span>
#include <vector>

#include "common/protocol/capacity.h"
#include "router/memory/page_keys.h"
#include "router/memory/page_store.h"

namespace nybble::memory {

// The capacity's groups, and with recurrent layers, one more for the snapshots. To a search that
// group is a window, in which a row at the start of a page sees just the page before.
std::vector<StateGroup> GroupsToRestore(const Capacity& capacity);

// Positions are counted in pages here. A sequence that already has its first `from` pages looks for
// more, and gets an answer between `from` and the larger of `from` and `limit`.
class PrefixSearch {
 public:
  // A page also counts as cached if `on_disk` says so, which is [index][group] over the groups of
  // GroupsToRestore, and may end anywhere.
  PrefixSearch(const PageStore& store, std::span<const StateGroup> groups, const PageKeys& keys,
               const std::vector<bool>* on_disk = nullptr)
      : store_(store), groups_(groups), keys_(keys), on_disk_(on_disk) {}

  // The furthest position at which the sequence can resume. A group without a window needs every
  // page up to there. A group with one needs only the pages that the next row will see.
  int LongestHit(int from, int limit) const;

  // How far the groups without a window have every page.
  int LongestInGlobalGroups(int from, int limit) const;

 private:
  bool Has(int group, int index) const;
  // The first index in [begin, end) whose page is missing, or else `end`.
  int FirstMissing(int group, int begin, int end) const;

  const PageStore& store_;
  std::span<const StateGroup> groups_;
  const PageKeys& keys_;
  const std::vector<bool>* on_disk_;
};

}  // namespace nybble::memory

#endif  // NYBBLE_ROUTER_MEMORY_PREFIX_SEARCH_H_
