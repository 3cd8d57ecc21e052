// Decides how a shard's slice of stored matrices becomes matrices that the kernels take.
#ifndef NYBBLE_SHARD_LOAD_MATRIX_LAYOUT_H_
#define NYBBLE_SHARD_LOAD_MATRIX_LAYOUT_H_

#include <memory>
#include <optional>
#include <vector>

#include "common/model/weight_precision.h"
#include "shard/load/weights.h"

namespace nybble::load {

struct LayoutRequest {
  std::vector<MatrixPart> parts;
  Selection inputs;
  WeightPrecision precision = WeightPrecision::kFloat16;  // For parts that are stored as floats.
  // fp16 or bf16, if `precision` is 16 bits. By default, bf16 only for parts that are stored so.
  std::optional<Dtype> dtype;
  bool always_gathers = false;  // Gather the inputs even if they are in order.
};

// Stacks neighbouring parts (such as Q, K and V) into one matrix if they agree in format and
// groups, so that one kernel computes them. Kernels need each group to be a run of whole blocks of
// 32 inputs. Where a checkpoint's groups are not, as with act-order, the matrix gathers its inputs
// by group and pads each group.
std::vector<MatrixWeights> LayOutMatrices(const LayoutRequest& request);

// Makes one linear's matrices the next member of a bank's. Returns false if they are laid out in
// another way than the earlier members.
bool AddMember(std::vector<MatrixWeights> member, std::vector<MatrixWeights>& bank);

// The order of inputs in which each of the matrix's groups is one run. Null if they already are.
std::shared_ptr<const std::vector<int32_t>> InputsByGroup(const StoredMatrix& matrix);

}  // namespace nybble::load

#endif  // NYBBLE_SHARD_LOAD_MATRIX_LAYOUT_H_
