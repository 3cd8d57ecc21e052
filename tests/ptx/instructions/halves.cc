// Arithmetic on fp16 numbers, their conversions, and their transposition.
#include <array>
#include <bit>
#include <cmath>
#include <functional>

#include "hwy/highway.h"
#include "tests/ptx/instructions/instruction_set.h"
#include "tests/ptx/warp.h"

namespace ptx {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The two fp16 numbers of each lane, the one in the low half first.
constexpr int kSlotHalves = 2 * kLanes;
using Widened = std::array<float, kSlotHalves>;

constexpr hn::CappedTag<float, kSlotHalves> kFloats;
constexpr hn::Rebind<hwy::float16_t, decltype(kFloats)> kHalves;

HWY_INLINE Widened Widen(const Slot& slot) {
  Widened values;
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(slot.data());
  for (size_t i = 0; i < kSlotHalves; i += hn::Lanes(kFloats)) {
    hn::StoreU(hn::PromoteTo(kFloats, hn::LoadU(kHalves, halves + i)), kFloats, &values[i]);
  }
  return values;
}

// Rounds to nearest even. Every NaN becomes a GPU's own, 0x7FFF.
HWY_INLINE void Narrow(const Widened& values, Slot& slot) {
  const auto nan = hn::Set(kFloats, std::bit_cast<float>(0x7FFFFFFF));
  auto* halves = reinterpret_cast<hwy::float16_t*>(slot.data());
  for (size_t i = 0; i < kSlotHalves; i += hn::Lanes(kFloats)) {
    const auto wide = hn::LoadU(kFloats, &values[i]);
    hn::StoreU(hn::DemoteTo(kHalves, hn::IfThenElse(hn::IsNaN(wide), nan, wide)), kHalves,
               halves + i);
  }
}

// fp32 has over twice the digits of fp16, so for one operation, rounding twice does no harm.
template <typename Operation>
void RunOnPairs(Warp& warp, const Step& step) {
  Widened values = Widen(warp.At(step, 1));
  const Widened others = Widen(warp.At(step, 2));
  for (int i = 0; i < kSlotHalves; ++i) values[i] = Operation()(values[i], others[i]);
  Narrow(values, warp.At(step, 0));
}

// a + b, rounded to whichever neighbour is odd if it is not exact. Rounding that to fp16 gives the
// same as rounding the exact sum.
float SumRoundedToOdd(float a, float b) {
  const float sum = a + b;
  const float b_share = sum - a;
  const float error = (a - (sum - b_share)) + (b - b_share);  // Knuth's two-sum.
  const auto bits = std::bit_cast<uint32_t>(sum);
  const uint32_t toward_zero = bits - ((bits ^ std::bit_cast<uint32_t>(error)) >> 31);
  return std::bit_cast<float>(std::abs(error) > 0 ? toward_zero | 1 : bits);
}

void MultiplyAddPairs(Warp& warp, const Step& step) {
  Widened values = Widen(warp.At(step, 1));
  const Widened factors = Widen(warp.At(step, 2));
  const Widened terms = Widen(warp.At(step, 3));
  for (int i = 0; i < kSlotHalves; ++i)
    values[i] = SumRoundedToOdd(values[i] * factors[i], terms[i]);
  Narrow(values, warp.At(step, 0));
}

// The step's slot kLow gives the low half, and its slot 1 the high half.
template <int kLow>
void ConvertToHalves(Warp& warp, const Step& step) {
  const Slot& low = warp.At(step, kLow);
  const Slot& high = warp.At(step, 1);
  Widened values;
  for (int lane = 0; lane < kLanes; ++lane) {
    values[2 * lane] = std::bit_cast<float>(low[lane]);
    values[2 * lane + 1] = std::bit_cast<float>(high[lane]);
  }
  Narrow(values, warp.At(step, 0));
}

void ConvertFromHalf(Warp& warp, const Step& step) {
  const Widened values = Widen(warp.At(step, 1));
  Slot& output = warp.At(step, 0);
  for (int lane = 0; lane < kLanes; ++lane)
    output[lane] = std::bit_cast<uint32_t>(values[2 * lane]);
}

// In the matrix instructions, the halves of a slot are an [8][8] matrix in row-major order.
void TransposeMatrix(Warp& warp, const Step& step) {
  using Matrix = std::array<std::array<uint16_t, 8>, 8>;
  const auto input = std::bit_cast<Matrix>(warp.At(step, 1));
  Matrix output;
  for (int row = 0; row < 8; ++row) {
    for (int col = 0; col < 8; ++col) output[row][col] = input[col][row];
  }
  warp.At(step, 0) = std::bit_cast<Slot>(output);
}

}  // namespace

void DefineHalfInstructions(InstructionSet& set) {
  const std::vector two_pairs = {Output(32), Input(32), Input(32)};
  set.Define("add{,.rn}.f16x2", {RunOnPairs<std::plus<>>, two_pairs});
  set.Define("sub{,.rn}.f16x2", {RunOnPairs<std::minus<>>, two_pairs});
  set.Define("mul{,.rn}.f16x2", {RunOnPairs<std::multiplies<>>, two_pairs});
  set.Define("fma.rn.f16x2", {MultiplyAddPairs, {Output(32), Input(32), Input(32), Input(32)}});

  const Parameter single = {.is_float = true};
  set.Define("cvt.rn.f16.f32", {ConvertToHalves<1>, {Output(16), single}});
  set.Define("cvt.rn.f16x2.f32", {ConvertToHalves<2>, {Output(32), single, single}});
  set.Define("cvt.f32.f16", {ConvertFromHalf, {Output(32), Input(16)}});
  set.Define("movmatrix.sync.aligned.m8n8.trans.b16",
             {TransposeMatrix, {Output(32), Input(32)}, Flow::kWholeWarp});
}

}  // namespace ptx
