// The weighted sum of the outputs of each row's experts.
#include <algorithm>

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/combine.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

void CombineRow(const CombineOp& op, int row) {
  const int cols = op.out.cols;
  float* out = op.out.FloatRow(row);
  if (!op.accumulates) std::fill_n(out, cols, 0.0F);
  for (int choice = row * op.choices.per_row; choice < (row + 1) * op.choices.per_row; ++choice) {
    if (op.choices.members.data[choice] == kNoMember) continue;
    const Floats weight = hn::Set(kF32, op.weights.data[choice]);
    const float* in = op.in.FloatRow(choice);
    for (int i = 0; i < cols; i += kLanes) {
      hn::StoreU(hn::MulAdd(hn::LoadU(kF32, in + i), weight, hn::LoadU(kF32, out + i)), kF32,
                 out + i);
    }
  }
}

void CombineSimd(const CombineOp& op, const Context& context) {
  context.ForEachRow(op.out.rows, op.choices.per_row * op.out.cols,
                     [&](int row) { CombineRow(op, row); });
}

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(CombineSimd);

void Combine(const CombineOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(CombineSimd)(op, context);
}

}  // namespace nybble::cpu
#endif  // HWY_ONCE
