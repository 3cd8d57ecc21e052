// Shares the two pools of KV pages among sequences.
#ifndef NYBBLE_ROUTER_SCHEDULER_PAGE_ALLOCATOR_H_
#define NYBBLE_ROUTER_SCHEDULER_PAGE_ALLOCATOR_H_

#include <deque>
#include <vector>

#include "common/executor.h"
#include "common/step.h"
#include "router/scheduler/id_pool.h"

namespace nybble {

// The pages of one sequence.
struct PageTable {
  int max_length = 0;        // The most positions that the sequence will ever run.
  int assigned = 0;          // The shards have been told about the pages below this index.
  int passed = 0;            // Stored pages that the window has passed, and that are free again.
  std::deque<int> stored;    // The rest, in position order.
  std::vector<int> staging;  // That of page 0, then those not yet sealed.
};

// A sequence needs pages of two kinds.
//
// Stored pages hold its history, so their number grows with it. They are the open pages of an fp16
// cache and the sealed pages of a quantized one. Only these can run out under a running sequence.
//
// Staging pages are the open pages of a quantized cache. Between steps a sequence holds at most
// two, page 0 and the one it is filling, and Admit sets that many aside. A prefill chunk borrows
// more for one step, so decodes must be assigned before chunks.
class PageAllocator {
 public:
  explicit PageAllocator(const Capacity& capacity);

  int used_pages() const { return stored_.used() + staging_.used(); }
  int total_pages() const { return stored_.size() + staging_.size(); }

  // The stored pages that `table` lacks for `length` positions, or for all it will ever run.
  int MissingPages(const PageTable& table, int length) const;

  // Whether an empty table can run in the step being planned, with `stored_pages` free as well.
  bool CanAdmit(const PageTable& table, int stored_pages) const;

  // Gives an empty table the stored pages for `length` positions. Requires CanAdmit.
  void Admit(PageTable& table, int length);

  // Adds stored pages up to `length` positions, or returns false and adds none.
  bool Grow(PageTable& table, int length);

  // Lists in `step` the pages that it starts. Shortens it, even to nothing, if staging pages run
  // out. The table must have the stored pages.
  void Assign(PageTable& table, SequenceStep& step);

  // Frees the staging pages that are sealed once `length` positions have run. Call it when the
  // whole step is planned: no other sequence may have them in the step that seals them.
  void FreeSealed(PageTable& table, int length);

  // Frees the stored pages that no position from `length` on will read. Call it with FreeSealed.
  void FreePassed(PageTable& table, int length);

  // Empties an admitted table.
  void Release(PageTable& table);

 private:
  int StagingNeed(const PageTable& table) const;

  bool seals_pages_;
  int window_;
  IdPool stored_;
  IdPool staging_;
  int staging_set_aside_ = 0;
};

// How many sequences of more than one page can run at once, while their history fits.
int MaxRunningSequences(const Capacity& capacity);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_SCHEDULER_PAGE_ALLOCATOR_H_
