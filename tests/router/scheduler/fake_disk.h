// The shards' cache on disk, for the fake executor.
#ifndef NYBBLE_TESTS_ROUTER_SCHEDULER_FAKE_DISK_H_
#define NYBBLE_TESTS_ROUTER_SCHEDULER_FAKE_DISK_H_

#include <array>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "common/base/token_id.h"
#include "common/protocol/disk_task.h"

namespace nybble {

using FakePage = std::array<TokenId, kPageTokens>;  // A state uses only the first.

// A task touches its buffer only when it ends, which may be several polls later. So a buffer that
// the router reuses too soon, or installs too soon, changes the output.
class FakeDisk {
 public:
  // Drops the buffers and the tasks. The entries stay.
  void Restart();

  void Start(const DiskTask& task);
  std::vector<DiskOutcome> Poll();
  FakePage& Buffer(PoolKind pool, int index) { return buffers_[{pool == PoolKind::kState, index}]; }

  std::map<DiskEntry, FakePage> entries;
  int most_polls = 1;    // A task ends within this many.
  int fails_one_in = 0;  // Unless it is 0, some writes fail, and some entries are lost when read.
  bool hangs = false;    // No task ends.

 private:
  bool Succeeds(const DiskTask& task, const DiskEntry& entry);

  std::mt19937 random_;
  std::map<std::pair<bool, int>, FakePage> buffers_;
  std::vector<std::pair<DiskTask, int>> tasks_;  // Each with the polls that it has left.
};

}  // namespace nybble

#endif  // NYBBLE_TESTS_ROUTER_SCHEDULER_FAKE_DISK_H_
