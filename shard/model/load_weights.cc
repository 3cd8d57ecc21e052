#include "shard/model/load_weights.h"

#include <algorithm>
#include <limits>
#include <span>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/rounding.h"
#include "common/thread_pool.h"
#include "kernels/quantize_weights.h"

namespace nybble {
namespace {

constexpr float kFiniteMax = std::numeric_limits<float>::max();

absl::Status CheckRange(const StoredTensor& tensor, std::span<const float> values, float largest) {
  if (AllWithin(values, largest)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      "the tensor ", tensor.name,
      AllWithin(values, kFiniteMax) ? " has a weight too large for fp16; serve a bf16 copy of the "
                                      "checkpoint on the CPU, without --quantize"
                                    : " holds NaN or infinity; download or save the model again"));
}

// Converts blocks of rows to the form that a back end takes. Each thread has one.
class BlockConverter {
 public:
  absl::Status Load(const LinearWeights& linear, int first_output) {
    const MatrixSpec& spec = linear.spec;
    // A group that the slice cuts is read whole, so that every shard finds the same scale for it.
    Range cols = linear.inputs;
    if (IsQuantized(spec.format)) {
      cols = {cols.begin - spec.group_offset,
              std::min(RoundUp(cols.end, spec.group_size), linear.unsplit_inputs)};
    }
    floats_.resize(cols.size());
    rows_.resize(std::min(Matrix::kRowBlock, spec.outputs - first_output));
    storage_.resize(Matrix::kRowBlock);

    auto part = linear.parts.begin();
    int row_in_part = first_output;
    for (size_t i = 0; i < rows_.size(); ++i, ++row_in_part) {
      for (; row_in_part >= part->range.size(); ++part) row_in_part -= part->range.size();
      part->tensor.Read(part->range.begin + row_in_part, cols.begin, floats_);
      ABSL_RETURN_IF_ERROR(CheckRange(part->tensor, floats_,
                                      spec.format == WeightFormat::kBf16 ? kFiniteMax : kFp16Max));
      rows_[i] = Convert(spec, storage_[i]);
    }
    linear.matrix->WriteRows(first_output, rows_);
    return absl::OkStatus();
  }

 private:
  struct RowStorage {
    std::vector<Half> halves;  // The weights or the scales.
    std::vector<uint8_t> codes;
    std::vector<uint8_t> zeros;
  };

  MatrixRow Convert(const MatrixSpec& spec, RowStorage& row) const {
    if (!IsQuantized(spec.format)) {
      row.halves.resize(floats_.size());
      ToHalves(HalfType(spec.format), floats_, row.halves.data());
      return {.halves = row.halves};
    }
    row.codes.resize(floats_.size());
    row.halves.resize(spec.GroupCount());
    row.zeros.resize(HasZeroPoints(spec.format) ? spec.GroupCount() : 0);
    QuantizeWeights(floats_, spec.format, spec.group_size,
                    {row.codes.data(), row.halves.data(), row.zeros.data()});
    return {.codes = std::span(row.codes).subspan(spec.group_offset, spec.inputs),
            .scales = row.halves,
            .zeros = row.zeros};
  }

  std::vector<float> floats_;
  std::vector<RowStorage> storage_;
  std::vector<MatrixRow> rows_;
};

absl::Status LoadLinear(LinearWeights& linear, Backend& backend, ThreadPool& pool,
                        std::span<BlockConverter> converters) {
  ABSL_ASSIGN_OR_RETURN(linear.matrix, backend.CreateMatrix(linear.spec));
  std::vector<absl::Status> statuses(converters.size());
  pool.ParallelFor(DivideUp(linear.spec.outputs, Matrix::kRowBlock), [&](int block, int thread) {
    statuses[thread].Update(converters[thread].Load(linear, block * Matrix::kRowBlock));
  });
  for (const absl::Status& status : statuses) ABSL_RETURN_IF_ERROR(status);
  linear.parts.clear();
  return absl::OkStatus();
}

absl::Status LoadVector(VectorWeights& vector, Allocations& memory) {
  std::vector<float> values;
  for (const auto& [tensor, range] : vector.parts) {
    values.resize(values.size() + range.size());
    const std::span<float> part = std::span(values).last(range.size());
    tensor.Read(0, range.begin, part);
    ABSL_RETURN_IF_ERROR(CheckRange(tensor, part, kFiniteMax));
  }
  vector.values = memory.NewCopy(values);
  vector.parts.clear();
  return memory.status();
}

}  // namespace

int64_t WeightBytes(ModelWeights& weights, const Backend& backend) {
  int64_t bytes = 0;
  for (const LinearWeights* linear : weights.Linears()) bytes += backend.MatrixBytes(linear->spec);
  for (const VectorWeights* vector : weights.Vectors()) {
    for (const TensorPart& part : vector->parts) bytes += part.range.size() * sizeof(float);
  }
  return bytes;
}

absl::Status LoadWeights(ModelWeights& weights, Backend& backend, Allocations& memory,
                         int threads) {
  for (VectorWeights* vector : weights.Vectors()) ABSL_RETURN_IF_ERROR(LoadVector(*vector, memory));
  ThreadPool pool(threads);
  std::vector<BlockConverter> converters(threads);
  for (LinearWeights* linear : weights.Linears()) {
    ABSL_RETURN_IF_ERROR(LoadLinear(*linear, backend, pool, converters));
  }
  return absl::OkStatus();
}

}  // namespace nybble
