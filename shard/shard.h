// One shard's slice of a model, loaded on a device.
#ifndef NYBBLE_SHARD_SHARD_H_
#define NYBBLE_SHARD_SHARD_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/executor.h"
#include "common/model_config.h"
#include "common/options.h"
#include "kernels/allocations.h"
#include "kernels/backend.h"
#include "shard/cache/kv_cache.h"
#include "shard/check/self_test.h"
#include "shard/comm/rendezvous.h"
#include "shard/model/decoder.h"
#include "shard/slots.h"
#include "shard/step_runner.h"

namespace nybble {

struct ShardReport {
  int rank = 0;
  int shard_count = 0;
  int max_prefill_tokens = 0;
  int max_sequences = 0;
  std::string device;
  WeightFormat weight_format = WeightFormat::kFp16;
  WeightFormat head_format = WeightFormat::kFp16;
  KvFormat cache_format = KvFormat::kFp16;
  int query_heads = 0;
  int kv_heads = 0;
  int64_t weight_bytes = 0;
  uint32_t weights_checksum = 0;  // Of samples of the whole checkpoint.
  int64_t workspace_bytes = 0;
  int64_t page_bytes = 0;  // Of a full page in the cache's format.

  // On an accelerator, these are final only once the shard has been started.
  Capacity capacity;
  int64_t cache_bytes = 0;
  int64_t host_cache_bytes = 0;
};

class Shard {
 public:
  // Plans all memory before it reads a weight, so what does not fit is refused at once. An
  // accelerator then tests its kernels, also before any weight.
  static absl::StatusOr<std::unique_ptr<Shard>> Load(
      const ServeOptions& options, const std::filesystem::path& model_folder, int rank,
      std::unique_ptr<Backend> backend, const DeviceLossHandler& on_device_loss = nullptr);

  const ModelConfig& config() const { return config_; }
  const ShardReport& report() const { return report_; }
  bool on_accelerator() const { return backend_->traits().accelerator; }
  Membership membership() const;

  // An executor that runs steps together with the other ranks of `shards`. One may exist at a time.
  // An accelerator tests the collectives and warms up, and the first time, gives what memory is
  // then left to the cache. No step allocates.
  absl::StatusOr<std::unique_ptr<StepRunner>> Start(Communicator& shards);

 private:
  Shard(ServeOptions options, std::unique_ptr<Backend> backend);

  CacheShape cache_shape() const;
  int max_tokens() const { return options_.max_total_tokens.value_or(config_.context_length); }
  int64_t CacheOverheadBytes() const;
  std::vector<int> VocabularyBoundaries() const;
  WorkLimits Limits() const;
  absl::Status ReserveWorkspace();
  absl::Status PlanCapacity(int64_t free_bytes);
  absl::Status ReserveCache();
  absl::Status WarmUp(Communicator& shards);
  std::unique_ptr<StepRunner> NewRunner(KvCache& cache, const Capacity& capacity,
                                        Communicator& shards);

  ServeOptions options_;
  std::unique_ptr<Backend> backend_;
  Allocations memory_;
  // Outlives a failed warm-up: freeing waits for the device, which may be stuck in a collective.
  std::optional<Allocations> warm_up_memory_;
  ModelConfig config_;
  ShardSlice slice_;
  ModelWeights weights_;
  std::optional<Decoder> decoder_;
  std::optional<Slots> slots_;
  std::optional<StepBuffers> buffers_;
  std::optional<KvCache> cache_;
  ShardReport report_;
  // Of the self-test. It stands, or a router's retries would go on until a race let one pass.
  absl::Status refusal_;
};

}  // namespace nybble

#endif  // NYBBLE_SHARD_SHARD_H_
