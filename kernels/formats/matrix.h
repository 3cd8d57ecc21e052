// Weight matrices: the forms in which a loader supplies them, and a back end's handle to one.
#ifndef NYBBLE_KERNELS_FORMATS_MATRIX_H_
#define NYBBLE_KERNELS_FORMATS_MATRIX_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "common/base/rounding.h"
#include "common/model/weight_precision.h"
#include "kernels/formats/float_types.h"

namespace nybble::inline formats {

// A quantized weight is scale * CodeValue(code), with a scale for each group of consecutive inputs
// of one output. In the integer formats that is scale * (code - zero), with a zero for each group.
// Scales are fp16, except in MXFP4, whose scale is a power of two for every 32 inputs, in one byte.
enum class WeightFormat { kFp16, kBf16, kInt8, kInt4, kFp8, kNf4, kFp4, kMxfp4 };

constexpr WeightFormat FormatOf(WeightPrecision precision) {
  using enum WeightFormat;
  constexpr std::array kFormats = {kFp16, kInt8, kInt4, kNf4, kFp4, kFp8, kMxfp4};
  return kFormats[static_cast<int>(precision)];
}

constexpr bool IsQuantized(WeightFormat format) {
  return format != WeightFormat::kFp16 && format != WeightFormat::kBf16;
}

constexpr bool HasZeroPoints(WeightFormat format) {
  return format == WeightFormat::kInt8 || format == WeightFormat::kInt4;
}

constexpr bool HasTable(WeightFormat format) {
  return format == WeightFormat::kNf4 || format == WeightFormat::kFp4 ||
         format == WeightFormat::kMxfp4;
}

constexpr int BitsPerWeight(WeightFormat format) {
  if (!IsQuantized(format)) return 16;
  return format == WeightFormat::kInt8 || format == WeightFormat::kFp8 ? 8 : 4;
}

// For a format that is not quantized.
constexpr FloatType HalfType(WeightFormat format) {
  return format == WeightFormat::kBf16 ? FloatType::kBf16 : FloatType::kFp16;
}

constexpr std::string_view WeightFormatName(WeightFormat format) {
  constexpr std::array kNames = {"fp16", "bf16", "int8", "int4", "fp8", "nf4", "fp4", "mxfp4"};
  return kNames[static_cast<int>(format)];
}

// One shard's slice of a matrix, [outputs][inputs], or of a bank of such matrices.
struct MatrixSpec {
  WeightFormat format = WeightFormat::kFp16;
  int outputs = 0;
  int inputs = 0;

  // Groups are defined on the unsplit matrix, so a slice may start inside one: `group_offset` of
  // the first group's inputs belong to other shards.
  int group_size = 0;  // A multiple of 32. Unused by 16-bit formats.
  int group_offset = 0;

  int members = 1;  // Of a bank (kernels/ops/banks.h).

  int GroupCount() const { return DivideUp(group_offset + inputs, group_size); }
  int GroupOf(int input) const { return (group_offset + input) / group_size; }

  bool operator==(const MatrixSpec&) const = default;
};

// The weights of one output, in host memory.
struct MatrixRow {
  std::span<const Half> halves;  // [inputs], for 16-bit formats.

  std::span<const uint8_t> codes;      // [inputs], one to a byte, for quantized formats.
  std::span<const Half> scales;        // [groups], fp16. MXFP4 has `exponents` instead.
  std::span<const uint8_t> zeros;      // [groups], for integer formats.
  std::span<const uint8_t> exponents;  // [groups], as Mxfp4Scale takes them.
};

// A matrix in a back end's own layout. Only the back end that made it can use it.
class Matrix {
 public:
  explicit Matrix(const MatrixSpec& spec) : spec_(spec) {}
  virtual ~Matrix() = default;

  const MatrixSpec& spec() const { return spec_; }

  // Repacks consecutive rows of one member, losing nothing. `first_output` is a multiple of
  // kRowBlock, and so is the row count unless the rows are the last. Threads may write different
  // blocks at once.
  virtual void WriteRows(int member, int first_output, std::span<const MatrixRow> rows) = 0;

  static constexpr int kRowBlock = 128;

 private:
  MatrixSpec spec_;
};

}  // namespace nybble::inline formats

#endif  // NYBBLE_KERNELS_FORMATS_MATRIX_H_
