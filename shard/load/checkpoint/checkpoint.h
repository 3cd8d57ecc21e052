// A model's tensors by name, from its files or made up at random.
#ifndef NYBBLE_SHARD_LOAD_CHECKPOINT_CHECKPOINT_H_
#define NYBBLE_SHARD_LOAD_CHECKPOINT_CHECKPOINT_H_

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/model/model_config.h"
#include "common/model/source/model_source.h"
#include "shard/load/checkpoint/stored_tensor.h"

namespace nybble::load {

inline constexpr std::string_view kFloatDtypes[] = {"F32", "F16", "BF16"};

class Checkpoint {
 public:
  using Records = std::map<std::string, TensorRecord>;

  virtual ~Checkpoint() = default;

  // Empty for random weights, which exist under any name.
  const Records& records() const { return records_; }

  // Fails, naming the tensor, unless it exists with this shape and one of these types.
  virtual absl::StatusOr<StoredTensor> Find(const std::string& name, const Shape& shape,
                                            std::span<const std::string_view> dtypes) const = 0;

 protected:
  Records records_;
};

// Fails, naming the tensor, unless the record has this shape and one of these types.
absl::StatusOr<StoredTensor> ViewOf(const std::string& name, const TensorRecord& record,
                                    const Shape& shape, std::span<const std::string_view> dtypes);

// Maps the model's files of weights, and checks their headers. Weights are read from disk only when
// used.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenCheckpoint(const source::ModelSource& model,
                                                           const ModelConfig& config);

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenWeightFiles(const std::filesystem::path& folder,
                                                            std::span<const std::string> names);

// Random weights of a 16-bit `type`, the same in every process, for benchmarks.
std::unique_ptr<Checkpoint> CreateRandomCheckpoint(FloatType type);

}  // namespace nybble::load

#endif  // NYBBLE_SHARD_LOAD_CHECKPOINT_CHECKPOINT_H_
