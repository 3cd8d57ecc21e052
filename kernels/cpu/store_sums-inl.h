// The last stage of the linears, which all sum a tile in L1.

// Highway includes this file once per instruction set.
#if defined(NYBBLE_KERNELS_CPU_STORE_SUMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NYBBLE_KERNELS_CPU_STORE_SUMS_INL_H_
#undef NYBBLE_KERNELS_CPU_STORE_SUMS_INL_H_
#else
#define NYBBLE_KERNELS_CPU_STORE_SUMS_INL_H_
#endif

#include "kernels/cpu/linear_work.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {

// The biases of a vector of outputs, where `bias` may be null.
HWY_INLINE Floats LoadBias(const LinearWork& work, const float* bias, int output) {
  return bias == nullptr ? hn::Zero(kF32) : LoadUpTo(work.outputs() - output, bias + output);
}

// Writes or adds sums * factor + bias to a tile of the panel's outputs. `sums` is [rows][kWidth].
template <int kWidth>
HWY_INLINE void StoreSums(const LinearWork& work, const Panel& panel, int first_output,
                          const float* sums, float factor, const float* bias) {
  Floats biases[kWidth / kLanes];
  HWY_UNROLL(8)
  for (int i = 0; i < kWidth; i += kLanes)
    biases[i / kLanes] = LoadBias(work, bias, first_output + i);
  const bool accumulates = work.accumulates();
  for (int row = 0; row < panel.rows; ++row, sums += kWidth) {
    float* out = work.Output(panel.first + row) + first_output;
    HWY_UNROLL(8)
    for (int i = 0; i < kWidth; i += kLanes) {
      Floats value =
          hn::MulAdd(hn::Load(kF32, sums + i), hn::Set(kF32, factor), biases[i / kLanes]);
      if (accumulates) value = hn::Add(value, hn::LoadU(kF32, out + i));
      hn::StoreU(value, kF32, out + i);
    }
  }
}

}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // NYBBLE_KERNELS_CPU_STORE_SUMS_INL_H_
