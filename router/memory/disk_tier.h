// The router's side of the cache on disk: what is written there, and what is read back.

#ifndef NYBBLE_ROUTER_MEMORY_DISK_TIER_H_
#define NYBBLE_ROUTER_MEMORY_DISK_TIER_H_

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "common/protocol/capacity.h"
#include "common/protocol/step.h"
#include "router/memory/id_pool.h"
#include "router/memory/page_store.h"
#include "router/memory/page_table.h"

namespace nybble::memory {

// The router keeps no index of the disk, which other servers may share. Instead, each sequence has
// its prompt looked up there when it is admitted. If the disk has a longer hit than memory, the
// sequence waits while that is read into the prefix cache, where it then finds it as usual.
//
// A sequence that is already running never waits. Nor does any other while the disk is stalled.
// Without disk buffers in the capacity, no method does anything.
class DiskTier {
 public:
  explicit DiskTier(const Capacity& capacity);

  bool is_on() const { return pages_.size() > 0; }

  // Has a page or snapshot written soon, if it is then still on the device.
  void Save(int group, const PageKey& key);

  // Keeps entries from being deleted as unused, and has those that were lost written again. Each is
  // of no use without those before it.
  void Renew(std::vector<DiskEntry> entries);

  // Looks for what memory lacks of the first `limit` pages of a table that has just been admitted.
  void Look(PageTable& table, int limit, const PageStore& store);
  void Forget(const PageTable& table);

  // Before a step is planned: caches what has been read, and lets go the sequences that have all.
  void Install(PageStore& store, std::span<PageTable* const> admitted);

  // Whether a step is worth sending even without rows.
  bool HasWork() const;

  // Adds tasks to a step, once all else about it is settled.
  void AddTasks(const PageStore& store, Step& step);

  // Takes the result of the oldest step in flight, which took `seconds`.
  void Receive(const StepResult& result, double seconds, PageStore& store);

  int64_t entries_read() const { return entries_read_; }
  int64_t entries_written() const { return entries_written_; }
  int pending_writes() const { return static_cast<int>(unsaved_.size()) + renewals_; }

 private:
  // A task that has not ended.
  struct Pending {
    DiskTask task;
    PagePlace place;               // Of a read.
    std::optional<uint64_t> step;  // The one that has carried it to the shards.
    double seconds = 0;            // Since then.
  };

  // What a waiting sequence is to get.
  struct Fetch {
    PageTable* table = nullptr;
    int limit = 0;
    std::optional<uint64_t> search;  // The task, until it has ended.
    std::vector<bool> on_disk;       // As PrefixSearch takes it.
    std::vector<PagePlace> sought;   // The entries of the search.
    std::deque<PagePlace> unread;
    bool was_checked = false;  // For pages that were evicted while others were read.
  };

  IdPool& BuffersFor(PoolKind pool) { return pool == PoolKind::kState ? states_ : pages_; }
  bool StallsReads() const;
  bool StallsWrites() const;
  uint64_t Add(DiskTask task, PagePlace place = {});
  void AddReads(const PageStore& store);
  void AddWrites(const PageStore& store);
  void EndSearch(uint64_t task, const std::vector<bool>& found, PageStore& store);
  void EndRenewal(const DiskTask& task, const std::vector<bool>& found);
  void EndRead(Pending read, bool succeeded, PageStore& store);
  void ChooseReads(Fetch& fetch, PageStore& store) const;
  size_t EntryOf(PagePlace place) const { return place.index * groups_.size() + place.group; }

  std::vector<StateGroup> groups_;  // As GroupsToRestore gives them.
  IdPool pages_;                    // The buffers.
  IdPool states_;

  uint64_t tasks_ = 0;
  std::map<uint64_t, Pending> pending_;  // By task.
  std::list<Fetch> fetches_;             // Oldest first. Only the first reads.
  std::vector<Pending> arrived_;         // Reads whose buffers are full,
  std::deque<Pending> installed_;        // and those whose buffers a step is yet to empty.
  std::deque<DiskEntry> backlog_;        // What is to be written.
  std::set<DiskEntry> unsaved_;          // That, and what is being written.

  int renewals_ = 0;
  int64_t entries_read_ = 0;
  int64_t entries_written_ = 0;
};

}  // namespace nybble::memory

#endif  // NYBBLE_ROUTER_MEMORY_DISK_TIER_H_
