// Where weights come from.
#ifndef NYBBLE_SHARD_CHECKPOINT_CHECKPOINT_H_
#define NYBBLE_SHARD_CHECKPOINT_CHECKPOINT_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/float_types.h"

namespace nybble {

// A view of a matrix, or of a vector as one row. It is valid while its checkpoint lives.
struct StoredTensor {
  std::string name;
  FloatType type = FloatType::kFp32;
  const std::byte* data = nullptr;
  size_t row_stride = 0;  // In elements.
  size_t col_stride = 1;

  StoredTensor Transposed() const { return {name, type, data, col_stride, row_stride}; }

  // Reads columns [first_col, first_col + out.size()) of a row.
  void Read(int row, int first_col, std::span<float> out) const;
};

class Checkpoint {
 public:
  using Shape = std::vector<int64_t>;

  virtual ~Checkpoint() = default;

  // Of every stored tensor. Empty for random weights, which exist under any name.
  virtual std::vector<std::string> TensorNames() const = 0;

  // Fails, naming the tensor, unless it exists with this shape and holds floats.
  virtual absl::StatusOr<StoredTensor> Find(const std::string& name, const Shape& shape) const = 0;
};

// Maps model.safetensors, or the files that model.safetensors.index.json lists, and checks their
// headers. Weights are read from disk only when used.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const std::filesystem::path& folder);

// Random weights of a 16-bit `type`, the same in every process, for benchmarks.
std::unique_ptr<Checkpoint> CreateRandomCheckpoint(FloatType type);

}  // namespace nybble

#endif  // NYBBLE_SHARD_CHECKPOINT_CHECKPOINT_H_
