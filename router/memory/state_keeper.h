// Decides which recurrent states a sequence holds, and where it leaves snapshots of them.

#ifndef NYBBLE_ROUTER_MEMORY_STATE_KEEPER_H_
#define NYBBLE_ROUTER_MEMORY_STATE_KEEPER_H_

#include <vector>

#include "common/protocol/step.h"
#include "router/memory/disk_tier.h"
#include "router/memory/page_store.h"
#include "router/memory/page_table.h"

namespace nybble::memory {

// A running sequence updates a state of its own in place. That state cannot be rewound, so another
// request can resume only where a snapshot was taken. Snapshots are large, and are taken at the
// ends of pages where a request is likely to resume:
//
// - At a branch: shortly before the end of the prompt, where a chat's reasoning begins, and where
//   the sequence parts from another.
// - At the last end of a page that the sequence has passed. Each of these replaces the one before.
//   The last of all serves the next turn of a chat, or the sequence itself after a preemption.
//
// Once a sequence has resumed from a snapshot, the earlier ones of its conversation are expendable,
// unless several requests go on from them. So a conversation keeps two, however long it gets.
//
// A snapshot is skipped if every state is in use, and one of the second kind also if it would evict
// a better one. In a model without recurrent layers, no method does anything. An object serves one
// call.
class StateKeeper {
 public:
  StateKeeper(PageStore& store, DiskTier& disk, PageTable& table)
      : store_(store), disk_(disk), table_(table), held_(table.states) {}

  // The store must have a state available.
  void Admit();

  // The next row starts from the cached snapshot after `page_count` pages.
  void Resume(int page_count);

  // Takes the states for the snapshots of a step that runs the table up to `length`.
  void Assign(int length);

  // Takes a state for each of up to `count` drafts, and returns for how many.
  int AssignDrafts(int count);

  // Returns what the shards must be told of the step that was assigned, before the table advances.
  StateUse Commit(int length);

  // The step with drafts has ended, and the first `accepted` of them were right.
  void SettleDrafts(int accepted);

  // Offers the snapshots whose tokens are known to the prefix cache.
  void Publish();

  void Release();

  // The snapshots of a table that is being released which are worth keeping on disk.
  std::vector<PageKey> KeysToKeep() const;

 private:
  int PromptEnd() const;
  bool IsRevisable(int page_count) const;
  bool IsShared(int page_count) const;
  bool IsBranch(int page_count) const;
  void Save(int page_count);
  PagePlace PlaceOf(int page_count) const { return {store_.snapshot_group(), page_count - 1}; }
  Page* Cached(int page_count) const;
  void ReplaceLatest(int page_count);
  void StartFrom(Page* state);

  PageStore& store_;
  DiskTier& disk_;
  PageTable& table_;
  HeldStates& held_;
};

}  // namespace nybble::memory

#endif  // NYBBLE_ROUTER_MEMORY_STATE_KEEPER_H_
