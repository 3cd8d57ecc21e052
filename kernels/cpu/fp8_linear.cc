// Linears with FP8 weights, computed in fp32.
#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fp8_linear.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/store_sums-inl.h"
#include "kernels/cpu/strip_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileOutputs = Fp8Matrix::kTileOutputs;
constexpr int kPanelRows = 8 * kStripRows;
constexpr int kPrefetchBytes = 4096;

struct Fp8Lines {
  static constexpr int kLinesPerStep = 1;

  // With the sign on top and the other 7 bits one lower, a code is an fp16 of its Fp8Value.
  HWY_INLINE Floats Load(int step, int /*line*/, int col) const {
    const hn::Rebind<int16_t, FloatTag> i16;
    const auto codes = hn::LoadU(hn::Rebind<int8_t, FloatTag>(), data + step * stride + col);
    const auto bits = hn::And(hn::ShiftLeft<7>(hn::PromoteTo(i16, codes)), hn::Set(i16, ~0x4000));
    return hn::PromoteTo(kF32, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
  }

  const int8_t* data;
  size_t stride;
  const int8_t* upcoming;
};

// A group is scaled as a sum, since scaling each weight would take the multipliers' time.
void MultiplyTile(const LinearOp& op, const Fp8Matrix& matrix, int tile, int first_row, int rows) {
  const MatrixSpec& spec = matrix.spec();
  const int size = rows * kTileOutputs;
  alignas(64) float group_sums[kPanelRows * kTileOutputs];
  alignas(64) float sums[kPanelRows * kTileOutputs];
  std::fill_n(group_sums, size, 0.0F);
  std::fill_n(sums, size, 0.0F);
  for (int input = 0; input < spec.inputs;) {
    const int group = spec.GroupOf(input);
    const int end = std::min((group + 1) * spec.group_size - spec.group_offset, spec.inputs);
    const auto* codes = reinterpret_cast<const int8_t*>(matrix.TileCodes(tile, input));
    const Product product = {.left = op.in.FloatRow(first_row) + input,
                             .left_stride = op.in.stride,
                             .depth = end - input,
                             .out = group_sums,
                             .out_stride = kTileOutputs};
    const Fp8Lines lines = {codes, kTileOutputs, codes + kPrefetchBytes};
    // A tall strip shares its unpacking widely enough, and spares the trip through L1.
    if constexpr (kTallStripRows > kStripRows) {
      Multiply<kTallStripRows>(product, rows, lines, kTileOutputs);
    } else {
      MultiplyUnpackingOnce(product, rows, lines, kTileOutputs);
    }
    for (int col = 0; col < kTileOutputs; col += kLanes) {
      const Floats scales = LoadHalves(matrix.TileScales(tile, group) + col);
      for (int i = col; i < size; i += kTileOutputs) {
        const Floats sum =
            hn::MulAdd(hn::Load(kF32, group_sums + i), scales, hn::Load(kF32, sums + i));
        hn::Store(sum, kF32, sums + i);
        hn::Store(hn::Zero(kF32), kF32, group_sums + i);
      }
    }
    input = end;
  }
  StoreSums(op, sums, 1, tile * kTileOutputs, first_row, rows);
}

void Fp8LinearSimd(const LinearOp& op, const Context& context) {
  const auto& matrix = static_cast<const Fp8Matrix&>(*op.matrix);
  context.ForEachTile(
      {op.in.rows, kPanelRows, DivideUp(op.out.cols, kTileOutputs),
       size_t{kTileOutputs} * op.in.cols, matrix.TileCodes(0, 0)},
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
