// Finds a shard's weights in a checkpoint, without reading them.
#ifndef NYBBLE_SHARD_MODEL_LOCATE_WEIGHTS_H_
#define NYBBLE_SHARD_MODEL_LOCATE_WEIGHTS_H_

#include "absl/status/statusor.h"
#include "common/model_config.h"
#include "common/options.h"
#include "shard/checkpoint/checkpoint.h"
#include "shard/model/partition.h"
#include "shard/model/weights.h"

namespace nybble {

struct Precisions {
  WeightPrecision layers = WeightPrecision::kFloat16;
  WeightPrecision head = WeightPrecision::kFloat16;  // And the token embedding.
  bool keeps_bf16 = true;                            // If not, 16 bits always means fp16.
};

// Fails if a tensor is missing or has the wrong shape, or if the checkpoint has one that the model
// would not use.
absl::StatusOr<ModelWeights> LocateWeights(const Checkpoint& checkpoint, const ModelConfig& config,
                                           const ShardSlice& slice, Precisions precisions);

}  // namespace nybble

#endif  // NYBBLE_SHARD_MODEL_LOCATE_WEIGHTS_H_
