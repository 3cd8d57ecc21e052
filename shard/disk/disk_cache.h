// A shard's side of the cache on disk: it carries out the router's DiskTasks.

#ifndef NYBBLE_SHARD_DISK_DISK_CACHE_H_
#define NYBBLE_SHARD_DISK_DISK_CACHE_H_

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/protocol/disk_task.h"
#include "shard/disk/entry_folder.h"
#include "shard/disk/task_queue.h"
#include "shard/state/kv_cache.h"

namespace nybble::disk {

// The thread that runs the steps calls every method, and never touches a file. One thread of this
// class reads and searches, and another writes and renews, so that a request never waits behind
// those.
class DiskCache {
 public:
  // Takes the buffers that `capacity` counts.
  DiskCache(EntryFolder folder, const state::KvCache& cache, const Capacity& capacity,
            Backend& backend, Allocations& memory);

  // Begins the tasks of a new router, or of one that has recovered. Earlier tasks still run, but
  // are not reported. `scope` is all that decides an entry's bits besides its DiskEntry.
  void Begin(std::string_view scope);

  // Enqueues the copy of a buffer that has been read to the device.
  absl::Status Install(const PageMove& move);

  // Starts any task but a write.
  absl::Status StartReading(const DiskTask& task);

  // A write has two halves. The first enqueues the copy to its buffer. If that gives true, the
  // second must follow once the step has ended without an error.
  absl::StatusOr<bool> CopyForWriting(const DiskTask& task);
  void StartWriting(const DiskTask& task);

  // The tasks that have ended since the last call. With `waits`, it first waits briefly for one.
  std::vector<DiskOutcome> TakeOutcomes(bool waits);

 private:
  struct Buffers {
    std::span<std::byte> memory;
    size_t stride = 0;
  };

  // Empty if there is no such buffer.
  std::span<std::byte> BufferOf(PoolKind pool, int index) const;
  bool FailsAsBusy(const DiskTask& task);
  void Start(const DiskTask& task, TaskQueue& queue, std::function<bool(const EntryName&)> act);

  EntryFolder folder_;
  const state::KvCache& cache_;
  Backend& backend_;
  Buffers pages_;
  Buffers states_;
  EntryName scope_ = {};

  std::mutex mutex_;
  std::condition_variable ended_;
  uint64_t epoch_ = 0;
  std::vector<DiskOutcome> outcomes_;
  // The buffers that a thread is using. A router that has begun anew does not know of those.
  std::set<const std::byte*> busy_;

  TaskQueue reader_;
  TaskQueue writer_;
};

}  // namespace nybble::disk

#endif  // NYBBLE_SHARD_DISK_DISK_CACHE_H_
