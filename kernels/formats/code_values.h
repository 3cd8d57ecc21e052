// What the codes of the table and FP8 weight formats stand for, before their scale.
#ifndef NYBBLE_KERNELS_FORMATS_CODE_VALUES_H_
#define NYBBLE_KERNELS_FORMATS_CODE_VALUES_H_

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/formats/matrix.h"

namespace nybble::inline formats {

using CodeTable = std::array<float, 16>;

// The tables of bitsandbytes. NF4 is from QLoRA (Dettmers et al.). This FP4 is not E2M1.
inline constexpr CodeTable kNf4Table = {-1.0F,         -0.696192801F, -0.525073051F, -0.394917488F,
                                        -0.284441382F, -0.18477343F,  -0.091050036F, 0.0F,
                                        0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
                                        0.440709829F,  0.562617004F,  0.722956836F,  1.0F};
inline constexpr CodeTable kFp4Table = {
    0.0F, 0.0625F / 12,  8.0F / 12,  1.0F,  4.0F / 12,  0.5F,  2.0F / 12,  0.25F,
    0.0F, -0.0625F / 12, -8.0F / 12, -1.0F, -4.0F / 12, -0.5F, -2.0F / 12, -0.25F};

// E2M1, from the Open Compute Project's Microscaling Formats.
inline constexpr CodeTable kMxfp4Table = {0.0F, 0.5F,  1.0F,  1.5F,  2.0F,  3.0F,  4.0F,  6.0F,
                                          0.0F, -0.5F, -1.0F, -1.5F, -2.0F, -3.0F, -4.0F, -6.0F};
inline constexpr int kMxfp4GroupSize = 32;
inline constexpr uint8_t kLargestMxfp4Exponent = 127 + 13;  // Every weight then fits fp16.

// 2^(exponent - 127), or 0 for exponent 0.
constexpr float Mxfp4Scale(uint8_t exponent) {
  return std::bit_cast<float>(uint32_t{exponent} << 23);
}

constexpr const CodeTable& TableOf(WeightFormat format) {
  if (format == WeightFormat::kMxfp4) return kMxfp4Table;
  return format == WeightFormat::kNf4 ? kNf4Table : kFp4Table;
}

// The code of a weight of 0 in a format without zero points.
constexpr uint8_t CodeOfZero(WeightFormat format) { return format == WeightFormat::kNf4 ? 7 : 0; }

inline constexpr float kFp8Divisor = 256;

constexpr bool IsFp8Nan(uint8_t code) { return (code & 0x7F) == 0x7F; }

// E4M3's value over kFp8Divisor, which keeps the scales of real checkpoints within fp16's normal
// range. The two codes that mean NaN must not occur.
constexpr float Fp8Value(uint8_t code) {
  const int exponent = code >> 3 & 15;
  const int steps = exponent == 0 ? code & 7 : (8 + (code & 7)) << (exponent - 1);
  return static_cast<float>(code >> 7 == 0 ? steps : -steps) * 0x1p-17F;
}

// For any quantized format.
constexpr float CodeValue(WeightFormat format, uint8_t code, uint8_t zero) {
  if (HasZeroPoints(format)) return static_cast<float>(code - zero);
  return format == WeightFormat::kFp8 ? Fp8Value(code) : TableOf(format)[code];
}

}  // namespace nybble::inline formats

#endif  // NYBBLE_KERNELS_FORMATS_CODE_VALUES_H_
