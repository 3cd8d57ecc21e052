// The integer inner loop: 32 weight codes of each output in a vector, times 32 int8 activations.
//
// The sums are exact, so every instruction set gives the same ones.

// Highway includes this file once per instruction set.
#if defined(NYBBLE_KERNELS_CPU_BLOCK_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NYBBLE_KERNELS_CPU_BLOCK_DOT_INL_H_
#undef NYBBLE_KERNELS_CPU_BLOCK_DOT_INL_H_
#else
#define NYBBLE_KERNELS_CPU_BLOCK_DOT_INL_H_
#endif

#include <cstdint>
#include <cstring>

#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {

using CodeTag = hn::Repartition<uint8_t, IntTag>;
using ActivationTag = hn::Repartition<int8_t, IntTag>;
using Codes = hn::Vec<CodeTag>;

// VNNI multiplies whole bytes into 32 bits. Without it, x86 goes through 16 bits, which only
// nibbles fit; Arm has a signed dot product, which nibbles fit too.
inline constexpr bool kHasByteDot = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

// Activations [4 * quad, 4 * quad + 4) in every lane.
HWY_INLINE hn::Vec<ActivationTag> BroadcastQuad(const int8_t* activations, int quad) {
  int32_t word = 0;
  std::memcpy(&word, activations + 4 * quad, 4);
  return hn::BitCast(ActivationTag(), hn::Set(kI32, word));
}

// A table's 16 bytes, split as Unpack splits any bytes.
struct TableVectors {
  HWY_INLINE explicit TableVectors(const IntegerMatrix& matrix)
      : codes(hn::LoadDup128(CodeTag(), matrix.table_bytes().data())),
        high_nibbles(hn::ShiftRight<4>(codes)) {
    if constexpr (!kHasByteDot) codes = hn::And(codes, hn::Set(CodeTag(), 15));
  }

  Codes codes;
  Codes high_nibbles;
};

// Four consecutive inputs in each lane.
struct Quad {
  Codes codes;
  Codes high_nibbles;  // Only for bytes without a byte dot product.
};

// `lines` points to a vector's part of the block's first line.
template <int kBits, bool kTable>
HWY_INLINE Quad Unpack(const uint8_t* lines, int quad, const TableVectors& table) {
  const Codes bytes = hn::Load(CodeTag(), lines + quad * kBits / 8 * IntegerMatrix::kLineBytes);
  const Codes low = hn::And(bytes, hn::Set(CodeTag(), 15));
  const Codes high = hn::ShiftRight<4>(bytes);
  if constexpr (kBits == 8) return {kHasByteDot ? bytes : low, high};
  const Codes nibbles = quad % 2 == 0 ? low : high;
  if constexpr (!kTable) return {nibbles, nibbles};
  return {hn::TableLookupBytes(table.codes, nibbles),
          hn::TableLookupBytes(table.high_nibbles, nibbles)};
}

// The sum of a block's products in each lane.
class QuadSum {
 public:
  HWY_INLINE QuadSum() : sum_(hn::Zero(SumTag())) {}

  HWY_INLINE void Add(Codes codes, hn::Vec<ActivationTag> activations) {
    sum_ = Added(sum_, codes, activations);
  }

  template <int kMultiplier = 1>
  HWY_INLINE Ints Total() const {
    return Widened<kMultiplier>(sum_);
  }

 private:
  // Sixteen products of at most 15 * 127 add up within 16 bits, so we widen only once.
  using ShortTag = hn::Repartition<int16_t, IntTag>;
  using Shorts = hn::Vec<ShortTag>;
  using SumTag = hwy::If<kHasByteDot || HWY_ARCH_ARM, IntTag, ShortTag>;

  HWY_INLINE static Ints Added(Ints sum, Codes codes, hn::Vec<ActivationTag> activations) {
    using Operand = hwy::If<kHasByteDot, CodeTag, ActivationTag>;
    return hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(Operand(), codes), activations, sum);
  }
  HWY_INLINE static Shorts Added(Shorts sum, Codes codes, hn::Vec<ActivationTag> activations) {
    sum = hn::Add(sum, hn::SatWidenMulPairwiseAdd(ShortTag(), codes, activations));
#if HWY_ARCH_X86
    asm volatile("" : "+v"(sum.raw));  // Or GCC puts off the additions, and spills every product.
#endif
    return sum;
  }

  template <int kMultiplier>
  HWY_INLINE static Ints Widened(Ints sum) {
    return kMultiplier == 1 ? sum : hn::Mul(sum, hn::Set(kI32, kMultiplier));
  }
  template <int kMultiplier>
  HWY_INLINE static Ints Widened(Shorts sum) {
    return hn::WidenMulPairwiseAdd(kI32, sum, hn::Set(ShortTag(), kMultiplier));
  }

  hn::Vec<SumTag> sum_;
};

// The same for a Quad, whose bytes are in two nibbles if kSplit.
template <bool kSplit>
class BlockDot {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would not be built for the instruction set.
  HWY_INLINE BlockDot() {}

  HWY_INLINE void Add(const Quad& quad, hn::Vec<ActivationTag> activations) {
    low_.Add(quad.codes, activations);
    if constexpr (kSplit) high_.Add(quad.high_nibbles, activations);
  }

  HWY_INLINE Ints Total() const {
    return kSplit ? hn::Add(low_.Total(), high_.Total<16>()) : low_.Total();
  }

 private:
  QuadSum low_;
  QuadSum high_;
};

}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // NYBBLE_KERNELS_CPU_BLOCK_DOT_INL_H_
