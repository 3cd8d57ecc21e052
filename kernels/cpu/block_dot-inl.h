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

// What a stored code is: an integer, or the index of a byte in a table.
enum class Coding { kInt4, kInt8, kTable, kMxfp4 };

constexpr int BitsOf(Coding coding) { return coding == Coding::kInt8 ? 8 : 4; }

// Whether a byte is multiplied as two nibbles. MXFP4's bytes are small enough to stay whole.
constexpr bool SplitsBytes(Coding coding) {
  return !kHasByteDot && (coding == Coding::kInt8 || coding == Coding::kTable);
}

// Whether a block's products need two sums. Sixteen of MXFP4's would overflow 16 bits.
constexpr bool HasTwoSums(Coding coding) { return !kHasByteDot && coding != Coding::kInt4; }

// Activations [4 * quad, 4 * quad + 4) in every lane.
HWY_INLINE hn::Vec<ActivationTag> BroadcastQuad(const int8_t* activations, int quad) {
  int32_t word = 0;
  std::memcpy(&word, activations + 4 * quad, 4);
  return hn::BitCast(ActivationTag(), hn::Set(kI32, word));
}

// A table's 16 bytes, split as Unpack splits any bytes.
struct TableVectors {
  HWY_INLINE TableVectors(const IntegerMatrix& matrix, Coding coding)
      : codes(hn::LoadDup128(CodeTag(), matrix.table_bytes().data())),
        high_nibbles(hn::ShiftRight<4>(codes)) {
    if (SplitsBytes(coding)) codes = hn::And(codes, hn::Set(CodeTag(), 15));
  }

  Codes codes;
  Codes high_nibbles;
};

// Four consecutive inputs in each lane.
struct Quad {
  Codes codes;
  Codes high_nibbles;  // Only with SplitsBytes.
};

// `lines` points to a vector's part of the block's first line.
template <Coding kCoding>
HWY_INLINE Quad Unpack(const uint8_t* lines, int quad, const TableVectors& table) {
  constexpr int kBits = BitsOf(kCoding);
  const Codes bytes = hn::Load(CodeTag(), lines + quad * kBits / 8 * IntegerMatrix::kLineBytes);
  const Codes low = hn::And(bytes, hn::Set(CodeTag(), 15));
  const Codes high = hn::ShiftRight<4>(bytes);
  if constexpr (kBits == 8) return {kHasByteDot ? bytes : low, high};
  const Codes nibbles = quad % 2 == 0 ? low : high;
  if constexpr (kCoding == Coding::kInt4) return {nibbles, nibbles};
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

// The same for Quads.
template <Coding kCoding>
class BlockDot {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would not be built for the instruction set.
  HWY_INLINE BlockDot() {}

  // `index` is the quad's place in its block.
  HWY_INLINE void Add(int index, const Quad& quad, hn::Vec<ActivationTag> activations) {
    if constexpr (SplitsBytes(kCoding)) {
      first_.Add(quad.codes, activations);
      second_.Add(quad.high_nibbles, activations);
    } else if (HasTwoSums(kCoding) && index % 2 == 1) {
      second_.Add(quad.codes, activations);
    } else {
      first_.Add(quad.codes, activations);
    }
  }

  HWY_INLINE Ints Total() const {
    constexpr int kSecondWeight = SplitsBytes(kCoding) ? 16 : 1;
    return HasTwoSums(kCoding) ? hn::Add(first_.Total(), second_.Total<kSecondWeight>())
                               : first_.Total();
  }

 private:
  QuadSum first_;
  QuadSum second_;
};

}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // NYBBLE_KERNELS_CPU_BLOCK_DOT_INL_H_
