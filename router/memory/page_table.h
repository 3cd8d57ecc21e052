// The slot and the pages of one sequence.

#ifndef NYBBLE_ROUTER_MEMORY_PAGE_TABLE_H_
#define NYBBLE_ROUTER_MEMORY_PAGE_TABLE_H_

#include <vector>

#include "router/memory/page_keys.h"
#include "router/memory/page_store.h"

namespace nybble::memory {

inline constexpr int kNoSlot = -1;

// The recurrent states that a sequence holds. StateKeeper explains them.
struct HeldStates {
  Page* own = nullptr;
  Page* start = nullptr;            // If set, the next row starts from this and not from `own`.
  std::vector<Page*> snapshots;     // Planned, and not yet in the prefix cache.
  std::vector<Page*> after_drafts;  // One for each draft in flight.
  // These count pages of positions.
  int latest = 0;             // Its last snapshot, if that is only kept until the next. Else 0.
  int resumed = 0;            // Its last prefix hit.
  std::vector<int> branches;  // Where sequences that wait for this one will part from it.
};

// The sequence's owner sets the first four members, and SequenceMemory the rest. A table must not
// move while it is admitted.
struct PageTable : PageUser {
  int prompt_length = 0;
  int max_length = 0;  // The most positions that the sequence will ever run.
  PageKeys keys;
  int revisable_from = 0;  // See SequenceRequest.

  int slot = kNoSlot;
  int length = 0;  // The positions that planned steps cover, or that were found in the cache.

  // [size][group_count]. An entry is null where the group's window has passed it.
  std::vector<Page*> pages;
  int group_count = 1;
  // In a quantized cache, the open pages behind the last entries of `pages`, until they are sealed.
  std::vector<Page*> filling;
  HeldStates states;
  bool awaits_disk = false;  // Its next rows may be about to arrive from there.

  // Each of these counts pages of positions, from the start of the sequence.
  int promised = 0;   // The sequence has these, or can be sure of getting them.
  int published = 0;  // These have been offered to the prefix cache.
  int described = 0;  // The shards know where these are.
  int common = 0;     // An earlier sequence began with the same tokens for this long.

  int spill_cursor = 0;  // No entry of `pages` before this one should move to the host.

  int size() const { return static_cast<int>(pages.size()) / group_count; }
  int full_pages() const { return length / kPageTokens; }
  int full_entries() const { return full_pages() * group_count; }
  bool is_promised(int position) const { return position < promised * kPageTokens; }

  int EntryOf(PagePlace place) const { return place.index * group_count + place.group; }
  Page*& at(PagePlace place) { return pages[EntryOf(place)]; }
  const Page* at(PagePlace place) const { return pages[EntryOf(place)]; }
};

}  // namespace nybble::memory

#endif  // NYBBLE_ROUTER_MEMORY_PAGE_TABLE_H_
