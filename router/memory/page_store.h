// The KV pages and recurrent states of every pool: who uses each, and which stay cached for their
// content.

#ifndef NYBBLE_ROUTER_MEMORY_PAGE_STORE_H_
#define NYBBLE_ROUTER_MEMORY_PAGE_STORE_H_

#include <array>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/protocol/capacity.h"
#include "common/protocol/step.h"
#include "router/memory/id_pool.h"
#include "router/memory/page_keys.h"

namespace nybble::memory {

// The shards' pools: three of pages, as in PageAssignment, and two of recurrent states. The store
// treats a state as one more page. A snapshot of the state after n pages of positions has the index
// n - 1 and that page's key, in a group that follows the last real one.
enum class Pool { kOpen, kSealed, kHost, kState, kHostState };

// Which page of a sequence something is. All sequences that share a page agree on this.
struct PagePlace {
  int group = 0;
  int index = 0;

  auto operator<=>(const PagePlace&) const = default;
};

// What the store tells a sequence about the pages that it uses.
struct PageUser {
  int host_pages = 0;
  std::vector<PagePlace> moved;  // The pages that have changed tier since the sequence last ran.
  std::vector<int> joined;       // [group] Its history pages whose first user is another sequence.
};

struct Page {
  Pool pool = Pool::kOpen;
  int id = 0;  // Within the pool.
  PagePlace place;
  std::optional<PageKey> key;
  bool worth_keeping = false;    // Some user has released it as Reuse::kLikely.
  std::vector<PageUser*> users;  // In the order in which they came.
  std::list<Page>::iterator node;

  // These three concern only snapshots.
  int worth = 0;         // The pages of positions that would be run again without it.
  int64_t last_use = 0;  // By the count of sequences.
  int branches = 0;      // How many requests are known to go on from it.
};

// Whether a later request can be expected to hit a page.
enum class Reuse { kLikely, kUnlikely };

// A page without users is free or, if it has a key, cached. When a pool has no free page, it evicts
// a cached one: first those that are unlikely to be reused, and within each kind the least recently
// used. An evicted page moves from the device to the host if it is worth keeping and there is room,
// or else is dropped.
//
// Snapshots all have one size, but one saves a few tokens and another a hundred thousand. So the
// one goes first whose worth is least after a discount for its age. Long ones outlast many short
// ones, but not for ever.
class PageStore {
 public:
  explicit PageStore(const Capacity& capacity);

  // The pool that has the device's history pages.
  Pool history_pool() const { return history_pool_; }

  int snapshot_group() const { return static_cast<int>(by_key_.size()) - 1; }

  // The pool of the device in which a full page of this place lies.
  Pool DevicePoolOf(PagePlace place) const;
  PoolKind KindOf(Pool device_pool) const;

  int size(Pool pool) const { return Of(pool).ids.size(); }
  int used(Pool pool) const { return static_cast<int>(Of(pool).used.size()); }
  int cached(Pool pool) const { return Of(pool).ids.used() - used(pool); }
  int available(Pool pool) const { return size(pool) - used(pool); }  // Free or cached.

  // The pool must have a page available.
  Page& New(Pool pool, PagePlace place, PageUser& user);

  void Acquire(Page& page, PageUser& user);
  void Release(Page& page, PageUser& user, Reuse reuse = Reuse::kLikely);

  // Offers a page for sharing. The step that fills it must have been planned. It replaces a cached
  // page with the same key; if a page in use has that key, this one stays private.
  void Publish(Page& page, const PageKey& key);
  Page* Find(int group, const PageKey& key) const;

  // Takes a full history page or a snapshot to the other tier, which must have room.
  void Move(Page& page);

  // Snapshots age by the sequences that are admitted.
  void CountSequence() { ++sequences_; }

  // The discounted worth of the snapshot that a new state would evict. 0 if it would cost nothing.
  double CostOfState();

  // Caches the content of a disk buffer. The place's pool must have a page available.
  void Install(PagePlace place, const PageKey& key, int buffer);

  // These two are for a page without users. The first makes it the most recently used of its kind.
  void Reconsider(Page& page, Reuse reuse);
  void Drop(Page& page);

  // The copies that the next step must make, in order.
  std::vector<PageMove> TakeMoves() { return std::exchange(moves_, {}); }

 private:
  struct Lists {
    IdPool ids;
    std::list<Page> used;
    // The cached pages, least recently used first.
    std::list<Page> worth_keeping;
    std::list<Page> expendable;
  };

  Lists& Of(Pool pool) { return pools_[static_cast<int>(pool)]; }
  const Lists& Of(Pool pool) const { return pools_[static_cast<int>(pool)]; }

  std::list<Page>& ListOf(const Page& page);
  void CountJoined(const Page& page, PageUser& user, int change) const;
  int TakeId(Pool pool);
  void Cache(Page& page, std::list<Page>& old_list);
  double DiscountedWorth(const Page& snapshot) const;
  Page& NextToEvict(Pool pool);
  void Evict(Page& page);
  Pool OtherTierOf(Pool pool) const;

  Pool history_pool_;
  std::array<Lists, 5> pools_;
  std::vector<absl::flat_hash_map<PageKey, Page*>> by_key_;  // [group]
  std::vector<PageMove> moves_;
  int64_t sequences_ = 0;
};

}  // namespace nybble::memory

#endif  // NYBBLE_ROUTER_MEMORY_PAGE_STORE_H_
