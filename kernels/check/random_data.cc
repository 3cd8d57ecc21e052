#include "kernels/check/random_data.h"

#include <cmath>
#include <random>

namespace nybble::kernel_checks {

Values RandomValues(size_t count, int seed, float deviation) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  Values values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Values ExactlyRepresentable(int rows, const MatrixSpec& spec) {
  std::mt19937 random(rows);
  Values values;
  for (int row = 0; row < rows; ++row) {
    for (int input = 0; input < spec.inputs; ++input) {
      const int at = spec.group_offset + input;
      const int steps = input == 0 || at % 32 == 0 ? 127 : static_cast<int>(random() % 255) - 127;
      values.push_back(std::ldexp(steps, -6 - (row + at / 32) % 3));
    }
  }
  return values;
}

RandomMatrix::RandomMatrix(const MatrixSpec& spec, int seed) : spec(spec) {
  const size_t rows = size_t{1} * spec.members * spec.outputs;
  const size_t weights = rows * spec.inputs;
  if (!IsQuantized(spec.format)) {
    halves.resize(weights);
    ToHalves(HalfType(spec.format), RandomValues(weights, seed), halves.data());
    return;
  }
  const int levels = 1 << BitsPerWeight(spec.format);
  std::mt19937 random(seed);
  while (codes.size() < weights) {
    const uint8_t code = random() % levels;
    if (spec.format != WeightFormat::kFp8 || code % 128 != 127) codes.push_back(code);  // Not NaN.
  }
  if (spec.format == WeightFormat::kMxfp4) {
    exponents.resize(rows * spec.GroupCount());
    for (uint8_t& exponent : exponents) exponent = 126 - random() % 4;  // Weights reach 3.
    return;
  }
  for (const float scale : RandomValues(rows * spec.GroupCount(), seed)) {
    halves.push_back(FloatToFp16(HasZeroPoints(spec.format) ? 2 * scale / levels : scale));
    if (HasZeroPoints(spec.format)) zeros.push_back(random() % levels);
  }
}

std::vector<MatrixRow> RandomMatrix::Rows() const {
  std::vector<MatrixRow> rows;
  const size_t count = size_t{1} * spec.members * spec.outputs;
  for (size_t row = 0; row < count; ++row) {
    const auto part = [&](const auto& all) {
      const size_t size = all.size() / count;
      return std::span(all).subspan(row * size, size);
    };
    rows.push_back(IsQuantized(spec.format)
                       ? MatrixRow{{}, part(codes), part(halves), part(zeros), part(exponents)}
                       : MatrixRow{.halves = part(halves)});
  }
  return rows;
}

}  // namespace nybble::kernel_checks
