// What the router asks of the cache on disk. Each shard keeps its own part of every entry.
//
// Entries pass through numbered buffers in the shards' host memory, which the router hands out. So
// no step waits for the disk: it only copies between a buffer and the device, and the shards' own
// threads read and write the files.

#ifndef NYBBLE_COMMON_PROTOCOL_DISK_TASK_H_
#define NYBBLE_COMMON_PROTOCOL_DISK_TASK_H_

#include <array>
#include <compare>
#include <cstdint>
#include <vector>

#include "common/protocol/pages.h"

namespace nybble::inline protocol {

// Names a full page, or a snapshot of recurrent state, by its content.
struct DiskEntry {
  std::array<uint8_t, 32> key = {};
  int32_t group = 0;

  auto operator<=>(const DiskEntry&) const = default;
};

struct DiskTask {
  enum class Action : int32_t {
    kFind,   // Which of the entries exist? See `vital_groups`.
    kRenew,  // The same, and those that do count as just used, the first most recently.
    kRead,   // Fills the buffer with the entry, and checks it. A PageMove can then take it.
    kWrite,  // Stores what `device_page` holds at the end of the step, by way of the buffer.
  };

  uint64_t id = 0;
  Action action = Action::kFind;
  std::vector<DiskEntry> entries;  // One, unless it is a kFind or a kRenew.
  PoolKind pool = PoolKind::kHistory;
  int32_t buffer =
      0;  // One of the buffers for states if `pool` is kState, else of those for pages.
  int32_t device_page = 0;
  // A kFind stops at the first missing entry of a group below this number, and fails for the rest.
  int32_t vital_groups = 0;

  bool has_buffer() const { return action == Action::kRead || action == Action::kWrite; }
};

struct DiskOutcome {
  uint64_t task = 0;
  std::vector<bool> succeeded;  // For each entry of the task.
};

}  // namespace nybble::inline protocol

#endif  // NYBBLE_COMMON_PROTOCOL_DISK_TASK_H_
