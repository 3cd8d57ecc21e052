// Linears with 16-bit weights, computed in fp32.
#include "kernels/cpu/linear_work.h"
#include "kernels/cpu/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/half_linear.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/store_sums-inl.h"
#include "kernels/cpu/strip_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileOutputs = 2 * kLanes;
constexpr int kPanelRows = 8 * kStripRows;
constexpr int kPrefetchWeights = 4096;

// The products are summed on top of the bias.
template <FloatType kType>
void MultiplyTile(const LinearWork& work, const Tensor& in, const Panel& panel, int tile) {
  const int first_output = tile * kTileOutputs;
  alignas(64) float sums[kPanelRows * kTileOutputs];
  for (int i = 0; i < kTileOutputs; i += kLanes) {
    const Floats bias = LoadBias(work, work.Bias(panel.member), first_output + i);
    for (int row = 0; row < panel.rows; ++row) hn::Store(bias, kF32, sums + row * kTileOutputs + i);
  }
  const Half* weights = static_cast<const HalfMatrix&>(work.matrix()).Tile(panel.member, tile);
  Multiply<kTallStripRows>({.left = in.FloatRow(panel.first),
                            .left_stride = in.stride,
                            .depth = in.cols,
                            .out = sums,
                            .out_stride = kTileOutputs},
                           panel.rows,
                           HalfLines<kType>{weights, kTileOutputs, weights + kPrefetchWeights},
                           kTileOutputs);
  StoreSums<kTileOutputs>(work, panel, first_output, sums, 1, /*bias=*/nullptr);
}

void HalfLinearSimd(const LinearWork& work, const Context& context) {
  const auto& matrix = static_cast<const HalfMatrix&>(work.matrix());
  const auto multiply = matrix.spec().format == WeightFormat::kBf16
                            ? MultiplyTile<FloatType::kBf16>
                            : MultiplyTile<FloatType::kFp16>;
  const Tensor in = work.InputsByPlace(context);
  work.ForEachTile(work.CutPanels(kPanelRows, context),
                   {DivideUp(work.outputs(), kTileOutputs), sizeof(Half) * kTileOutputs * in.cols,
                    matrix.Tile(0, 0)},
                   context, [&](const Panel& panel, int tile) { multiply(work, in, panel, tile); });
}

int HalfTileOutputsSimd() { return kTileOutputs; }

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(HalfLinearSimd);
HWY_EXPORT(HalfTileOutputsSimd);

void HalfLinear(const LinearWork& work, const Context& context) {
  HWY_DYNAMIC_DISPATCH(HalfLinearSimd)(work, context);
}

int HalfTileOutputs() { return HWY_DYNAMIC_DISPATCH(HalfTileOutputsSimd)(); }

}  // namespace nybble::cpu
#endif  // HWY_ONCE
