// Random weights in the form that a quantized model's configuration describes, for benchmarks.
#include <algorithm>
#include <numeric>
#include <random>

#include "kernels/formats/code_values.h"
#include "kernels/ops/random_draw.h"
#include "shard/load/formats/readers.h"

namespace nybble::load {

std::optional<CodedMatrix> MakeRandomCodes(const Module& module, const Quantization& quantization,
                                           TensorFinder& /*finder*/) {
  CodedMatrix matrix{.format = FormatOf(quantization.precision), .group_size = module.inputs};
  if (!quantization.group_sizes.empty()) matrix.group_size = quantization.group_sizes.back();
  if (matrix.format == WeightFormat::kMxfp4) matrix.group_size = kMxfp4GroupSize;
  if (!IsQuantized(matrix.format)) return std::nullopt;
  if (quantization.act_order) {
    std::vector<int32_t> groups(module.inputs);
    for (int input = 0; input < module.inputs; ++input) groups[input] = matrix.GroupOf(input);
    // Linears with the same input have the same order, as in a real checkpoint.
    std::ranges::shuffle(groups, std::mt19937(module.inputs));
    matrix.groups = std::move(groups);
  }

  const int codes = 1 << BitsPerWeight(matrix.format);
  // No FP8 code may be a NaN.
  const int mask = matrix.format == WeightFormat::kFp8 ? codes - 2 : codes - 1;
  uint64_t seed = 0;
  for (const char letter : module.name) seed = MixBits(seed + letter);
  matrix.read_codes = ReaderByOutput([seed, mask](uint64_t output, int input) -> uint8_t {
    return MixBits(seed + (output << 32) + input) & mask;
  });
  CodedMatrix::Group group{HasZeroPoints(matrix.format) ? 0.06F / codes : 0.04F,
                           static_cast<uint8_t>(codes / 2)};
  if (matrix.format == WeightFormat::kMxfp4) group.scale = 0x1p-7F;
  matrix.read_group = [group](int /*output*/, int /*group*/) { return group; };
  return matrix;
}

}  // namespace nybble::load
