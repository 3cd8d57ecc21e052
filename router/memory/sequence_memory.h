// Shares the shards' slots, KV pages and recurrent states among sequences. docs/scheduler.md
// explains the terms.

#ifndef NYBBLE_ROUTER_MEMORY_SEQUENCE_MEMORY_H_
#define NYBBLE_ROUTER_MEMORY_SEQUENCE_MEMORY_H_

#include <vector>

#include "common/protocol/capacity.h"
#include "common/protocol/step.h"
#include "router/memory/disk_tier.h"
#include "router/memory/id_pool.h"
#include "router/memory/page_promises.h"
#include "router/memory/page_store.h"
#include "router/memory/page_table.h"
#include "router/memory/prefix_search.h"
#include "router/memory/state_keeper.h"

namespace nybble::memory {

// History pages are promised ahead, out of both tiers together, and taken on the device as steps
// are planned. In a quantized cache, each group of a sequence also holds up to two open pages
// between steps, page 0 and the one that it is filling, and Admit sets that many aside.
//
// For the one step in which it runs, a prefill chunk needs more: an open page for each page that it
// fills, and in a group with a window, the pages that the chunk itself will pass. It borrows those
// from whatever is unused, and shrinks if there are too few. So decodes must be assigned first.
//
// Every `length` is a number of positions, and counts up to the table's `max_length` at most.
class SequenceMemory {
 public:
  SequenceMemory(const Capacity& capacity, int max_prefill_tokens);

  const Capacity& capacity() const { return capacity_; }
  const PageStore& store() const { return store_; }
  const DiskTier& disk() const { return disk_; }

  // For deciding whom to admit.

  bool has_free_slot() const { return slots_.available() > 0; }
  bool HasOpenPagesFor(const PageTable& table) const;
  bool has_state() const { return capacity_.states == 0 || store_.available(Pool::kState) > 0; }

  // The history pages that can still be promised. If this is below 0, a sequence needs pages back
  // that others have, and no step may be planned until some of those have been released.
  int SparePages() const;

  // The history pages that `table` needs for `length` positions, beyond those promised to it.
  int MissingPages(const PageTable& table, int length) const;

  // How many of its first `adoptable` positions an empty table would find in the prefix cache. This
  // takes time in proportion to the prompt.
  int LongestHit(const PageTable& table, int adoptable) const;

  // MissingPages for an empty table that would adopt such a hit.
  int MissingPagesAfterHit(const PageTable& table, int length, int hit) const;

  // The most history pages that a whole chunk borrows, in a prefill of the positions [begin, end).
  int BorrowedPages(int begin, int end) const;

  // What a table adds to SparePages, once admitted for `length` positions.
  int LendablePages(const PageTable& table, int length) const;

  bool UsesHistoryPages(const PageTable& table) const {
    return table.promised > capacity_.first_history_page();
  }

  // For changing what a sequence holds.

  // Gives an empty table a slot, and promises it the pages for `length` positions.
  void Admit(PageTable& table, int length);

  // Promises pages up to `length` positions, or returns false and promises none.
  bool Grow(PageTable& table, int length);

  // If the table ends with a full page, extends it with the longest prefix hit within the first
  // `length` positions. Returns whether there was one. The table's `length` then says how far.
  bool AdoptCachedPages(PageTable& table, int length);

  // Has the disk searched for the first `length` positions of a table that was just admitted.
  void LookOnDisk(PageTable& table, int length) { disk_.Look(table, length / kPageTokens, store_); }

  // Brings the table's pages back from the host, as far as that is worthwhile.
  void RestoreFromHost(PageTable& table);

  // Takes the table's slot and pages. Its full pages stay in the prefix cache.
  void Release(PageTable& table);

  // For planning a step.

  // Whether a prefix hit within `length` positions would follow the table's first `page_count`
  // pages.
  bool HasHitAfter(const PageTable& table, int page_count, int length) const;

  // Takes the pages that the table needs to reach `length` positions, and returns how many
  // positions it can reach. That is fewer if the device has too few pages at the moment.
  int Assign(PageTable& table, int length);

  // Notes that the step runs the table up to `length`, frees the pages that it will have sealed or
  // passed, and tells the shards their pages and states in `rows`. Call it only once the whole step
  // is assigned: assigning may move any sequence's pages, and a freed page must not be reused in
  // the same step.
  void Commit(PageTable& table, int length, SequenceStep& rows);

  // Returns how many of `count` drafts can follow the rows that were assigned. Once their step has
  // ended, SettleDrafts must say which position the table has reached.
  int AssignDrafts(PageTable& table, int count) { return StatesOf(table).AssignDrafts(count); }
  void SettleDrafts(PageTable& table, int length) {
    StatesOf(table).SettleDrafts(length - table.length);
  }

  // These three begin and end the planning of each step, and take its result.
  void InstallFromDisk() { disk_.Install(store_, admitted_); }
  void AddTransfers(Step& step);
  void Receive(const StepResult& result, double seconds) { disk_.Receive(result, seconds, store_); }

 private:
  PrefixSearch SearchFor(const PageTable& table) const {
    return {store_, restored_groups_, table.keys};
  }
  StateKeeper StatesOf(PageTable& table) { return {store_, disk_, table}; }
  int OpenPagesSetAsideFor(const PageTable& table) const;
  int AssignPages(PageTable& table, int length);
  bool FindRoomForNextPage(const PageTable& table);
  std::vector<PageAssignment> Describe(PageTable& table) const;
  void Advance(PageTable& table, int length);
  void Publish(PageTable& table);
  void RenewOnDisk(PageTable& table);
  Reuse ReuseOfPassedPage(const PageTable& table, PagePlace place) const;

  Capacity capacity_;
  std::vector<StateGroup> restored_groups_;
  bool has_global_group_;
  IdPool slots_;
  PageStore store_;
  DiskTier disk_;
  PagePromises promises_;
  std::vector<PageTable*> admitted_;
  int open_pages_set_aside_ = 0;
};

// How many sequences of more than one page can run at once, while their history fits.
int MaxRunningSequences(const Capacity& capacity);

}  // namespace nybble::memory

#endif  // NYBBLE_ROUTER_MEMORY_SEQUENCE_MEMORY_H_
