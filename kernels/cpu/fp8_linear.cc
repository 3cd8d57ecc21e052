// Linears with FP8 weights, computed in fp32.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fp8_linear.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/strip_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileOutputs = Fp8Matrix::kTileOutputs;
constexpr int kPanelRows = 8 * kStripRows;
constexpr int kTaskBytes = 64 << 10;
constexpr int kPrefetchBytes = 4096;

struct Fp8Lines {
  static constexpr int kLinesPerStep = 1;

  // With the sign on top and the other 7 bits one lower, a code is an fp16 of its Fp8Value.
  HWY_INLINE Floats Load(int step, int /*line*/, int col) const {
    const hn::Rebind<int16_t, FloatTag> i16;
    const auto codes = hn::LoadU(hn::Rebind<int8_t, FloatTag>(), data + step * stride + col);
    const auto bits = hn::And(hn::ShiftLeft<7>(hn::PromoteTo(i16, codes)), hn::Set(i16, ~0x4000));
    return hn::Mul(hn::PromoteTo(kF32, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits)),
                   hn::Load(kF32, scales + col));
  }

  const int8_t* data;
  size_t stride;
  const int8_t* upcoming;
  const float* scales;
};

void MultiplyTile(const LinearOp& op, const Fp8Matrix& matrix, int tile, int first_row, int rows) {
  const MatrixSpec& spec = matrix.spec();
  StartSums(op, tile * kTileOutputs, kTileOutputs, first_row, rows);
  for (int input = 0; input < spec.inputs;) {
    const int group = spec.GroupOf(input);
    const int end = std::min((group + 1) * spec.group_size - spec.group_offset, spec.inputs);
    alignas(64) float scales[kTileOutputs];
    for (int col = 0; col < kTileOutputs; col += kLanes) {
      hn::Store(LoadHalves(matrix.TileScales(tile, group) + col), kF32, scales + col);
    }
    const auto* codes = reinterpret_cast<const int8_t*>(matrix.TileCodes(tile, input));
    MultiplyUnpackingOnce({.left = op.in.FloatRow(first_row) + input,
                           .left_stride = op.in.stride,
                           .depth = end - input,
                           .out = op.out.FloatRow(first_row) + tile * kTileOutputs,
                           .out_stride = op.out.stride},
                          rows, Fp8Lines{codes, kTileOutputs, codes + kPrefetchBytes, scales},
                          kTileOutputs);
    input = end;
  }
}

void Fp8LinearSimd(const LinearOp& op, const Context& context) {
  const auto& matrix = static_cast<const Fp8Matrix&>(*op.matrix);
  context.ForEachTile(
      {op.in.rows, kPanelRows, DivideUp(op.out.cols, kTileOutputs),
       DivideUp(kTaskBytes, kTileOutputs * op.in.cols)},
      [&](int tile, int first_row, int rows) { MultiplyTile(op, matrix, tile, first_row, rows); });
}

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(Fp8LinearSimd);

void Fp8Linear(const LinearOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(Fp8LinearSimd)(op, context);
}

}  // namespace nybble::cpu
#endif  // HWY_ONCE
