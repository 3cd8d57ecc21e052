#include "tests/kernels/products.h"

#include <cmath>

#include "kernels/formats/code_values.h"

namespace nybble {

std::vector<WeightFormat> WeightFormats(bool on_gpu) {
  using enum WeightFormat;
  std::vector formats = {kFp16, kInt8, kInt4, kNf4, kFp4, kFp8, kMxfp4};
  if (!on_gpu) formats.push_back(kBf16);
  return formats;
}

MatrixSpec WithValidGroups(MatrixSpec spec) {
  if (spec.format != WeightFormat::kMxfp4) return spec;
  spec.group_size = kMxfp4GroupSize;
  spec.group_offset %= kMxfp4GroupSize;
  return spec;
}

// A GPU rounds quantized weights to fp16, and the CPU rounds a table's entries to steps of at most
// 1/120. Both hold MXFP4 exactly.
ProductTolerance::ProductTolerance(const kernel_checks::RandomMatrix& matrix, float rounding)
    : inputs_(matrix.spec.inputs), errors_(inputs_ * matrix.spec.members * matrix.spec.outputs) {
  const MatrixSpec& spec = matrix.spec;
  if (spec.format == WeightFormat::kMxfp4) return;
  for (size_t i = 0; i < matrix.codes.size(); ++i) {
    const size_t group = i / spec.inputs * spec.GroupCount() + spec.GroupOf(i % spec.inputs);
    const float value =
        CodeValue(spec.format, matrix.codes[i], matrix.zeros.empty() ? 0 : matrix.zeros[group]);
    float error = rounding * std::abs(value);
    if (HasTable(spec.format)) error = rounding == 0 ? 0.5F / 120 : 2 * error;
    errors_[i] = error * std::abs(Fp16ToFloat(matrix.halves[group])) + rounding * 0x1p-14F;
  }
}

// Each of a sum's terms is near 1, and the sum is rounded to 24 bits. The weights' errors add up as
// a random walk, whose deviation is at most their root sum of squares over the root of 3.
double ProductTolerance::Of(size_t row, const float* in) const {
  float squares = 0;
  for (size_t input = 0; input < inputs_; ++input) {
    const float error = errors_[row * inputs_ + input] * in[input];
    squares += error * error;
  }
  return 1e-6 * (inputs_ + 8) + 6 * std::sqrt(squares / 3);
}

}  // namespace nybble
