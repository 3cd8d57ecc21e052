#include "shard/load/load_weights.h"

#include <limits>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"
#include "common/base/rounding.h"
#include "common/base/thread_pool.h"
#include "shard/load/row_converter.h"

namespace nybble::load {
namespace {

absl::Status LoadMatrix(MatrixWeights& weights, Backend& backend, ThreadPool& pool) {
  ABSL_ASSIGN_OR_RETURN(weights.matrix, backend.CreateMatrix(weights.spec));
  std::vector<std::optional<RowConverter>> converters(pool.thread_count());
  std::vector<absl::Status> statuses(pool.thread_count());
  const int blocks = DivideUp(weights.spec.outputs, Matrix::kRowBlock);
  pool.ParallelFor(weights.spec.members * blocks, [&](int task, int thread) {
    std::optional<RowConverter>& converter = converters[thread];
    if (!converter || converter->member() != task / blocks)
      converter.emplace(weights, task / blocks);
    statuses[thread].Update(converter->Load(task % blocks * Matrix::kRowBlock));
  });
  for (const absl::Status& status : statuses) ABSL_RETURN_IF_ERROR(status);
  for (MatrixSource& member : weights.members) member.parts.clear();
  return absl::OkStatus();
}

std::vector<int32_t> GatherOf(const MatrixWeights& weights) {
  std::vector<int32_t> columns;
  for (const MatrixSource& member : weights.members) {
    columns.insert(columns.end(), member.gather.begin(), member.gather.end());
  }
  return columns;
}

absl::Status LoadVector(VectorWeights& vector, Allocations& memory) {
  std::vector<float> values;
  for (const auto& [tensor, elements] : vector.parts) {
    for (int i = 0; i < elements.size(); ++i) values.push_back(tensor.FloatAt(0, elements[i]));
    ABSL_RETURN_IF_ERROR(CheckRange(tensor.name, std::span(values).last(elements.size()),
                                    std::numeric_limits<float>::max()));
  }
  if (vector.adds_one) {
    for (float& value : values) value += 1;
  }
  for (float& value : values) value *= vector.factor;
  vector.values = memory.NewCopy(values);
  vector.parts.clear();
  return memory.status();
}

}  // namespace

int64_t WeightBytes(ModelWeights& weights, const Backend& backend) {
  int64_t bytes = 0;
  for (const MatrixWeights* matrix : weights.Matrices()) {
    bytes += backend.MatrixBytes(matrix->spec) +
             matrix->members.size() * matrix->members.front().gather.size() * sizeof(int32_t);
  }
  for (const VectorWeights* vector : weights.Vectors()) {
    for (const VectorPart& part : vector->parts) bytes += part.elements.size() * sizeof(float);
  }
  return bytes;
}

absl::Status LoadWeights(ModelWeights& weights, Backend& backend, Allocations& memory, int threads,
                         Progress* progress) {
  for (VectorWeights* vector : weights.Vectors()) ABSL_RETURN_IF_ERROR(LoadVector(*vector, memory));
  ThreadPool pool(threads);
  int64_t bytes = 0;
  for (MatrixWeights* matrix : weights.Matrices()) {
    ABSL_RETURN_IF_ERROR(LoadMatrix(*matrix, backend, pool));
    matrix->loaded_gather = memory.NewCopy(GatherOf(*matrix));
    bytes += backend.MatrixBytes(matrix->spec);
    if (progress != nullptr) progress->Update(bytes);
  }
  return memory.status();
}

}  // namespace nybble::load
