// mma: D[16][8] = A[16][depth] * B[depth][8] + C[16][8], from fp16 into fp32.
//
// Tensor cores keep the products exact and cut the sum toward zero, so a long sum drifts in a way
// that rounding to nearest would hide. Here the sum is taken in fp64, and then cut.
//
// Read as a row-major matrix, each slot is a piece of its operand:
//
//     A's slot 2h + v    [8][8] halves: rows from 8v on, and depths from 8h on
//     B's slot h         [8][8] halves, transposed: all columns, and depths from 8h on
//     C's slot 2v + p    [8][4] floats: rows from 8v on, and the columns of parity p. D's likewise.
#include <array>
#include <bit>
#include <cstdint>

#include "tests/ptx/instructions/instruction_set.h"
#include "tests/ptx/warp.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/ptx/instructions/tensor_cores.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace ptx::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<double, 8> kDoubles;
constexpr hn::Rebind<float, decltype(kDoubles)> kFloats;
constexpr hn::Rebind<hwy::float16_t, decltype(kDoubles)> kHalves;
constexpr int kWidth = hn::MaxLanes(kDoubles);

using Piece = double[8][8];

HWY_INLINE void Widen(const void* halves, Piece& piece) {
  for (int i = 0; i < 64; i += kWidth) {
    const auto narrow = hn::LoadU(kHalves, static_cast<const hwy::float16_t*>(halves) + i);
    hn::Store(hn::PromoteTo(kDoubles, hn::PromoteTo(kFloats, narrow)), kDoubles,
              &piece[i / 8][i % 8]);
  }
}

// Takes one of B's slots from [column][depth] to [depth][column].
HWY_INLINE void WidenTransposed(const Slot& slot, Piece& piece) {
  const hn::Full128<uint16_t> line;
  hn::Vec<decltype(line)> lines[8];
  for (int i = 0; i < 8; ++i) {
    lines[i] = hn::LoadU(line, reinterpret_cast<const uint16_t*>(slot.data()) + 8 * i);
  }
  // Three perfect shuffles transpose 8 by 8.
  for (int round = 0; round < 3; ++round) {
    hn::Vec<decltype(line)> shuffled[8];
    for (int i = 0; i < 4; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(line, lines[i], lines[i + 4]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(line, lines[i], lines[i + 4]);
    }
    for (int i = 0; i < 8; ++i) lines[i] = shuffled[i];
  }
  uint16_t halves[8][8];
  for (int i = 0; i < 8; ++i) hn::StoreU(lines[i], line, halves[i]);
  Widen(halves, piece);
}

// sums += a * b, for 8 rows.
template <int kPieces>
HWY_INLINE void AddProducts(const Piece (&a)[kPieces], const Piece (&b)[kPieces],
                            float (&sums)[8][8]) {
  // Without the digits that fp32 lacks, the conversion to it has nothing to round.
  const auto fp32_digits = hn::Set(kDoubles, std::bit_cast<double>(~uint64_t{0} << (52 - 23)));
  for (int col = 0; col < 8; col += kWidth) {
    hn::Vec<decltype(kDoubles)> wide[8];
    for (int row = 0; row < 8; ++row) {
      wide[row] = hn::PromoteTo(kDoubles, hn::LoadU(kFloats, &sums[row][col]));
    }
    for (int k = 0; k < 8 * kPieces; ++k) {
      const auto line = hn::Load(kDoubles, &b[k / 8][k % 8][col]);
      for (int row = 0; row < 8; ++row) {
        wide[row] = hn::MulAdd(hn::Set(kDoubles, a[k / 8][row][k % 8]), line, wide[row]);
      }
    }
    for (int row = 0; row < 8; ++row) {
      hn::StoreU(hn::DemoteTo(kFloats, hn::And(wide[row], fp32_digits)), kFloats, &sums[row][col]);
    }
  }
}

// The depth is 8 * kPieces.
template <int kPieces>
HWY_INLINE void MultiplyAdd(Warp& warp, const Step& step) {
  constexpr int kFirstOfA = 4;
  constexpr int kFirstOfB = kFirstOfA + 2 * kPieces;
  constexpr int kFirstOfC = kFirstOfB + kPieces;
  const hn::CappedTag<float, kLanes> floats;
  const auto floats_of = [&](int index) {
    return reinterpret_cast<float*>(warp.At(step, index).data());
  };

  HWY_ALIGN Piece b[kPieces];
  for (int h = 0; h < kPieces; ++h) WidenTransposed(warp.At(step, kFirstOfB + h), b[h]);
  float sums[2][8][8];
  for (int v = 0; v < 2; ++v) {
    HWY_ALIGN Piece a[kPieces];
    for (int h = 0; h < kPieces; ++h) Widen(warp.At(step, kFirstOfA + 2 * h + v).data(), a[h]);
    for (size_t i = 0; i < kLanes; i += hn::Lanes(floats)) {
      hn::StoreInterleaved2(hn::Load(floats, floats_of(kFirstOfC + 2 * v) + i),
                            hn::Load(floats, floats_of(kFirstOfC + 2 * v + 1) + i), floats,
                            sums[v][i / 4]);
    }
    AddProducts(a, b, sums[v]);
  }
  for (int v = 0; v < 2; ++v) {
    for (size_t i = 0; i < kLanes; i += hn::Lanes(floats)) {
      hn::Vec<decltype(floats)> even;
      hn::Vec<decltype(floats)> odd;
      hn::LoadInterleaved2(floats, sums[v][i / 4], even, odd);
      hn::Store(even, floats, floats_of(2 * v) + i);
      hn::Store(odd, floats, floats_of(2 * v + 1) + i);
    }
  }
}

void MultiplyAdd8(Warp& warp, const Step& step) { MultiplyAdd<1>(warp, step); }
void MultiplyAdd16(Warp& warp, const Step& step) { MultiplyAdd<2>(warp, step); }

void DefineForThisCpu(InstructionSet& set) {
  set.Define(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32",
      {MultiplyAdd8, {Output(32, 4), Input(32, 2), Input(32, 1), Input(32, 4)}, Flow::kWholeWarp});
  set.Define(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
      {MultiplyAdd16, {Output(32, 4), Input(32, 4), Input(32, 2), Input(32, 4)}, Flow::kWholeWarp});
}

}  // namespace
}  // namespace ptx::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ptx {

HWY_EXPORT(DefineForThisCpu);

void DefineTensorCoreInstructions(InstructionSet& set) {
  HWY_DYNAMIC_DISPATCH(DefineForThisCpu)(set);
}

}  // namespace ptx
#endif
