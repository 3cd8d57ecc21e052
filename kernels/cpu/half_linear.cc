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
constexpr int kPanelRows = 8 * kStripRows;  // The activations that stay in L2 while weights stream.
constexpr int kTaskBytes = 64 << 10;
constexpr int kPrefetchWeights = 1024;

template <FloatType kType>
void MultiplyTile(const LinearOp& op, const HalfMatrix& matrix, int tile, int first_row, int rows) {
  const int first_output = tile * kTileOutputs;
  const int outputs = std::min(kTileOutputs, op.out.cols - first_output);
  for (int row = first_row; row < first_row + rows; ++row) {
    float* out = op.out.FloatRow(row) + first_output;
    std::fill_n(out, kTileOutputs, 0.0F);
    if (op.bias.data != nullptr) std::copy_n(op.bias.data + first_output, outputs, out);
  }
  const Half* weights = matrix.Tile(tile);
  Multiply({.left = op.in.FloatRow(first_row),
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
  const int tiles = DivideUp(op.out.cols, kTileOutputs);
  const int tiles_per_task = DivideUp(kTaskBytes, 2 * kTileOutputs * op.in.cols);
  const int tasks_per_panel = DivideUp(tiles, tiles_per_task);
  const int panels = DivideUp(op.in.rows, kPanelRows);
  context.pool.ParallelFor(panels * tasks_per_panel, [&](int task, int /*thread*/) {
    const int first_row = task / tasks_per_panel * kPanelRows;
    const int first_tile = task % tasks_per_panel * tiles_per_task;
    for (int tile = first_tile; tile < std::min(first_tile + tiles_per_task, tiles); ++tile) {
      multiply(op, matrix, tile, first_row, std::min(kPanelRows, op.in.rows - first_row));
    }
  });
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
