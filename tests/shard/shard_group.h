// All the shards of a model in one process, a thread each, driven without a scheduler.
#ifndef NYBBLE_TESTS_SHARD_SHARD_GROUP_H_
#define NYBBLE_TESTS_SHARD_SHARD_GROUP_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "shard/device.h"
#include "shard/shard.h"

namespace nybble {

// Connects `count` ranks over shared memory.
std::vector<std::unique_ptr<Communicator>> ConnectRanks(int count);

// Runs `body(rank)` for every rank at once.
void OnEachRank(int count, const std::function<void(int rank)>& body);

class ShardGroup {
 public:
  using BackendFactory = std::function<std::unique_ptr<Backend>()>;
  using DeviceFactory = std::function<absl::StatusOr<OpenedDevice>(int rank)>;

  static absl::StatusOr<ShardGroup> Load(const ServeOptions& options,
                                         const std::filesystem::path& folder,
                                         const DeviceFactory& open_device);

  // For back ends that compute in host memory.
  static absl::StatusOr<ShardGroup> Load(const ServeOptions& options,
                                         const std::filesystem::path& folder,
                                         const BackendFactory& new_backend);

  StepRunner& runner(int rank) { return *runners_[rank]; }
  StepRunner& leader() { return runner(0); }

  void Leave(int rank) {
    runners_[rank].reset();
    communicators_[rank].reset();
  }

  // Positions [position, position + count) of a slot, with fresh pages where they start one.
  SequenceStep Rows(int slot, int position, int count, int scored_rows);

  // Submits all the steps before it collects any. Returns the tokens of all of them.
  absl::StatusOr<std::vector<ScoredToken>> Run(const std::vector<Step>& steps);

 private:
  std::vector<std::unique_ptr<Shard>> shards_;
  std::vector<std::unique_ptr<Communicator>> communicators_;
  std::vector<std::unique_ptr<StepRunner>> runners_;
  int next_page_ = 0;
};

}  // namespace nybble

#endif  // NYBBLE_TESTS_SHARD_SHARD_GROUP_H_
