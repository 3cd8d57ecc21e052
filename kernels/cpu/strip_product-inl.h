// The floating-point inner loop of 16-bit linears and of attention: a few rows of floats times a
// strip of a packed matrix, which is unpacked in registers, once for all the rows.

// Highway includes this file once per instruction set.
#if defined(NYBBLE_KERNELS_CPU_STRIP_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NYBBLE_KERNELS_CPU_STRIP_PRODUCT_INL_H_
#undef NYBBLE_KERNELS_CPU_STRIP_PRODUCT_INL_H_
#else
#define NYBBLE_KERNELS_CPU_STRIP_PRODUCT_INL_H_
#endif

#include <cstddef>
#include <cstdint>

#include "hwy/cache_control.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {

// A right-hand side of 16-bit floats, [depth][stride].
template <FloatType kType>
struct HalfLines {
  static constexpr int kLinesPerStep = 1;

  HWY_INLINE Floats Load(int step, int /*line*/, int col) const {
    return LoadHalves<kType>(data + step * stride + col);
  }

  const Half* data;
  size_t stride;
  const Half* upcoming;  // What will be read next. It is prefetched at the same offsets.
};

// A right-hand side of codes, with consecutive lines in the fields of one word.
template <int kBits>
struct CodeLines {
  static constexpr int kLinesPerStep = 32 / kBits;

  // A field is masked where it lies, which saves a shift, so Load gives code / Weight(line). The
  // caller multiplies the left-hand side by this power of two. The top field holds the sign bit and
  // is shifted instead.
  static constexpr float Weight(int line) {
    const int field = line % kLinesPerStep;
    return field == kLinesPerStep - 1 ? 1.0F : 1.0F / static_cast<float>(1 << (kBits * field));
  }

  HWY_INLINE Floats Load(int step, int line, int col) const {
    const hn::RebindToUnsigned<IntTag> u32;
    const auto words = hn::LoadU(u32, data + step * stride + col);
    const auto field = line == kLinesPerStep - 1
                           ? hn::ShiftRight<32 - kBits>(words)
                           : hn::And(words, hn::Set(u32, ((1U << kBits) - 1) << (kBits * line)));
    return hn::ConvertTo(kF32, hn::BitCast(kI32, field));
  }

  const uint32_t* data;
  size_t stride;
  const uint32_t* upcoming;
};

// out[row][col] += sum over k of left[row][k] * right[k][col], always in order of k.
struct Product {
  const float* left;
  size_t left_stride;
  int depth;  // A multiple of the right-hand side's kLinesPerStep.
  float* out;
  size_t out_stride;
};

// Twelve sums, two columns of the right-hand side and one left value fill AVX2's 16 registers.
inline constexpr int kStripRows = 6;

template <int kRows, int kVectors, typename Lines>
HWY_NOINLINE void MultiplyStrip(const Product& product, const Lines right, int first_col) {
  const float* const left = product.left;
  const size_t left_stride = product.left_stride;
  const auto out = [&](int row, int vector) {
    return product.out + row * product.out_stride + first_col + vector * kLanes;
  };

  Floats sums[kRows * kVectors];
  HWY_UNROLL(24)
  for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i] = hn::LoadU(kF32, out(i / kVectors, i % kVectors));
  }
  const int steps = product.depth / Lines::kLinesPerStep;
  for (int step = 0; step < steps; ++step) {
    HWY_UNROLL(4)
    for (int col = 0; col < kVectors * kLanes; col += 64 / sizeof(*right.data)) {
      hwy::Prefetch(right.upcoming + step * right.stride + first_col + col);
    }
    HWY_UNROLL(16)
    for (int line = 0; line < Lines::kLinesPerStep; ++line) {
      const float* left_column = left + step * Lines::kLinesPerStep + line;
      Floats columns[kVectors];
      HWY_UNROLL(4)
      for (int vector = 0; vector < kVectors; ++vector) {
        columns[vector] = right.Load(step, line, first_col + vector * kLanes);
      }
      HWY_UNROLL(24)
      for (int i = 0; i < kRows * kVectors; ++i) {
        const Floats value = hn::Set(kF32, left_column[i / kVectors * left_stride]);
        sums[i] = hn::MulAdd(value, columns[i % kVectors], sums[i]);
      }
    }
  }
  HWY_UNROLL(24)
  for (int i = 0; i < kRows * kVectors; ++i) {
    hn::StoreU(sums[i], kF32, out(i / kVectors, i % kVectors));
  }
}

// `cols` is a multiple of two vectors.
template <int kRows, typename Lines>
HWY_INLINE void MultiplyRows(const Product& product, const Lines& right, int cols) {
  int col = 0;
  if constexpr (kRows <= 3) {
    // Few rows need a wider strip to hide the latency of the multiply-add.
    for (; col + 4 * kLanes <= cols; col += 4 * kLanes) {
      MultiplyStrip<kRows, 4>(product, right, col);
    }
  }
  for (; col < cols; col += 2 * kLanes) MultiplyStrip<kRows, 2>(product, right, col);
}

template <int kRows = kStripRows, typename Lines>
HWY_INLINE void Multiply(Product product, int rows, const Lines& right, int cols) {
  for (; rows >= kRows; rows -= kRows) {
    MultiplyRows<kRows>(product, right, cols);
    product.left += kRows * product.left_stride;
    product.out += kRows * product.out_stride;
  }
  if constexpr (kRows > 1) Multiply<kRows - 1>(product, rows, right, cols);
}

}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // NYBBLE_KERNELS_CPU_STRIP_PRODUCT_INL_H_
