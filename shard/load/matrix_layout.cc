#include "shard/load/matrix_layout.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "kernels/formats/quantize_weights.h"

namespace nybble::load {
namespace {

constexpr int kBlockInputs = 32;  // Kernels change scale only at multiples of this.

std::vector<int32_t> Identity(int size) {
  std::vector<int32_t> indices(size);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

bool CanStack(const StoredMatrix& a, const StoredMatrix& b) {
  if (!a.coded || !b.coded) return !a.coded && !b.coded;
  return a.coded->format == b.coded->format && a.coded->group_size == b.coded->group_size &&
         a.coded->groups == b.coded->groups;
}

// Whether each of the groups that `spec` describes lies within one of the checkpoint's.
bool KeepsGroups(const MatrixSpec& spec, const Selection& inputs, const CodedMatrix& coded) {
  if (spec.group_size % kBlockInputs != 0) return false;
  for (int i = 1; i < inputs.size(); ++i) {
    if (coded.GroupOf(inputs[i]) != coded.GroupOf(inputs[i - 1]) &&
        spec.GroupOf(i) == spec.GroupOf(i - 1)) {
      return false;
    }
  }
  return true;
}

// Reorders the matrix's inputs so that each of the checkpoint's groups is one run, padded to whole
// blocks. `source.gather` records the order, which is applied to the activations at run time.
void GatherByGroup(const CodedMatrix& coded, MatrixSource& source, MatrixSpec& spec) {
  std::map<int, std::vector<int32_t>> members;
  for (int i = 0; i < source.inputs.size(); ++i) {
    members[coded.GroupOf(source.inputs[i])].push_back(i);
  }
  // With act-order, a shard's slice of the inputs may hold only part of each group. A scale for
  // each block then wastes less than padding every group to its full size.
  const bool whole = std::all_of(members.begin(), std::prev(members.end()), [&](const auto& group) {
    return std::ssize(group.second) == coded.group_size;
  });
  for (const auto& [group, inputs] : members) {
    source.gather.insert(source.gather.end(), inputs.begin(), inputs.end());
    source.gather.resize(RoundUp(source.gather.size(), kBlockInputs), kPadding);
  }
  spec.inputs = static_cast<int>(source.gather.size());
  spec.group_size = whole ? RoundUp(coded.group_size, kBlockInputs) : kBlockInputs;
  spec.group_offset = 0;
}

// Chooses the format, groups and input order of a matrix for `stored`. It has no outputs yet.
MatrixWeights EmptyMatrixLike(const StoredMatrix& stored, const LayoutRequest& request) {
  MatrixWeights matrix{.members = {{.inputs = request.inputs}},
                       .spec = {.inputs = request.inputs.size()}};
  MatrixSpec& spec = matrix.spec;
  MatrixSource& source = matrix.members.front();
  if (!stored.coded) {
    spec.format = FormatOf(request.precision);
    const bool bf16 =
        request.dtype ? request.dtype == Dtype::kBfloat16 : stored.floats.type == FloatType::kBf16;
    if (!IsQuantized(spec.format) && bf16) spec.format = WeightFormat::kBf16;
    spec.group_size = DefaultGroupSize(spec.format);
    spec.group_offset = request.inputs.range.begin % spec.group_size;
    if (request.always_gathers) source.gather = Identity(spec.inputs);
    return matrix;
  }

  const CodedMatrix& coded = *stored.coded;
  spec.format = coded.format;
  if (coded.group_size >= stored.module.inputs) {
    spec.group_size = RoundUp(spec.inputs, kBlockInputs);
  } else {
    spec.group_size = coded.group_size;
    spec.group_offset = request.inputs.range.begin % spec.group_size;
  }
  if (request.always_gathers || !KeepsGroups(spec, request.inputs, coded)) {
    GatherByGroup(coded, source, spec);
  }
  return matrix;
}

}  // namespace

std::vector<MatrixWeights> LayOutMatrices(const LayoutRequest& request) {
  std::vector<MatrixWeights> matrices;
  for (const MatrixPart& part : request.parts) {
    if (matrices.empty() ||
        !CanStack(*matrices.back().members.front().parts.back().stored, *part.stored)) {
      matrices.push_back(EmptyMatrixLike(*part.stored, request));
    }
    matrices.back().members.front().parts.push_back(part);
    matrices.back().spec.outputs += part.outputs.size();
  }
  return matrices;
}

bool AddMember(std::vector<MatrixWeights> member, std::vector<MatrixWeights>& bank) {
  const auto member_spec = [](const MatrixWeights& matrix) {
    MatrixSpec spec = matrix.spec;
    spec.members = 1;
    return spec;
  };
  if (!std::ranges::equal(member, bank, {}, member_spec, member_spec)) return false;
  for (size_t i = 0; i < bank.size(); ++i) {
    std::vector<MatrixSource>& members = bank[i].members;
    const bool gathers = bank[i].gathers() || member[i].gathers();
    members.push_back(std::move(member[i].members.front()));
    ++bank[i].spec.members;
    // With act-order, a member's inputs can still happen to be in order.
    for (MatrixSource& source : members) {
      if (!gathers || !source.gather.empty()) continue;
      source.gather = Identity(source.inputs.size());
    }
  }
  return true;
}

std::shared_ptr<const std::vector<int32_t>> InputsByGroup(const StoredMatrix& matrix) {
  if (!matrix.coded || matrix.coded->groups.empty()) return nullptr;
  std::vector<int32_t> order = Identity(matrix.module.inputs);
  std::ranges::stable_sort(order, {}, [&](int32_t input) { return matrix.coded->groups[input]; });
  return std::make_shared<const std::vector<int32_t>>(std::move(order));
}

}  // namespace nybble::load
