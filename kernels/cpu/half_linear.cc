// Linears with 16-bit weights, computed in fp32.
#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/half_linear.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/strip_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileOutputs = 2 * kLanes;
constexpr int kPanelRows = 8 * kStripRows;
constexpr int kPrefetchWeights = 4096;

// The products are summed in `op.out`, on top of the bias.
void StartSums(const LinearOp& op, int first_output, int first_row, int rows) {
  const int outputs = std::min(kTileOutputs, op.out.cols - first_output);
  for (int row = first_row; row < first_row + rows; ++row) {
    float* out = op.out.FloatRow(row) + first_output;
    std::fill_n(out, kTileOutputs, 0.0F);
    if (op.bias.data != nullptr) std::copy_n(op.bias.data + first_output, outputs, out);
  }
}

template <FloatType kType>
void MultiplyTile(const LinearOp& op, const HalfMatrix& matrix, int tile, int first_row, int rows) {
  const int first_output = tile * kTileOutputs;
  StartSums(op, first_output, first_row, rows);
  const Half* weights = matrix.Tile(tile);
  Multiply<kTallStripRows>(
      {.left = op.in.FloatRow(first_row),
       .left_stride = op.in.stride,
       .depth = op.in.cols,
       .out = op.out.FloatRow(first_row) + first_output,
       .out_stride = op.out.stride},
      rows, HalfLines<kType>{weights, kTileOutputs, weights + kPrefetchWeights}, kTileOutputs);
}

void HalfLinearSimd(const LinearOp& op, const Context& context) {
  const auto& matrix = static_cast<const HalfMatrix&>(*op.matrix);
  const auto multiply = matrix.spec().format == WeightFormat::kBf16
                            ? MultiplyTile<FloatType::kBf16>
                            : MultiplyTile<FloatType::kFp16>;
  context.ForEachTile(
      {op.in.rows, kPanelRows, DivideUp(op.out.cols, kTileOutputs),
       sizeof(Half) * kTileOutputs * op.in.cols, matrix.Tile(0)},
      [&](int tile, int first_row, int rows) { multiply(op, matrix, tile, first_row, rows); });
}

int HalfTileOutputsSimd() { return kTileOutputs; }

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(HalfLinearSimd);
HWY_EXPORT(HalfTileOutputsSimd);

void HalfLinear(const LinearOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(HalfLinearSimd)(op, context);
}

int HalfTileOutputs() { return HWY_DYNAMIC_DISPATCH(HalfTileOutputsSimd)(); }

}  // namespace nybble::cpu
#endif  // HWY_ONCE
