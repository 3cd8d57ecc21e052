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

// `codes[quad]` has four consecutive inputs in each lane. Returns kMultiplier times the dot
// product.
template <int kMultiplier = 1>
HWY_INLINE Ints DotQuads(const Codes (&codes)[8], const int8_t* activations) {
  if constexpr (kHasByteDot || HWY_ARCH_ARM) {
    using Operand = hwy::If<kHasByteDot, CodeTag, ActivationTag>;
    Ints sum = hn::Zero(kI32);
    HWY_UNROLL(8)
    for (int quad = 0; quad < 8; ++quad) {
      sum = hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(Operand(), codes[quad]),
                                       BroadcastQuad(activations, quad), sum);
    }
    return kMultiplier == 1 ? sum : hn::Mul(sum, hn::Set(kI32, kMultiplier));
  } else {
    // Sixteen products of at most 15 * 127 add up within 16 bits, so we widen only once.
    const hn::Repartition<int16_t, IntTag> i16;
    auto sum = hn::SatWidenMulPairwiseAdd(i16, codes[0], BroadcastQuad(activations, 0));
    HWY_UNROLL(8)
    for (int quad = 1; quad < 8; ++quad) {
      sum = hn::Add(sum,
                    hn::SatWidenMulPairwiseAdd(i16, codes[quad], BroadcastQuad(activations, quad)));
    }
    return hn::WidenMulPairwiseAdd(kI32, sum, hn::Set(i16, kMultiplier));
  }
}

// A table's 16 bytes, split as BlockCodes splits any bytes.
struct TableVectors {
  HWY_INLINE explicit TableVectors(const IntegerMatrix& matrix)
      : codes(hn::LoadDup128(CodeTag(), matrix.table_bytes().data())),
        high_nibbles(hn::ShiftRight<4>(codes)) {
    if constexpr (!kHasByteDot) codes = hn::And(codes, hn::Set(CodeTag(), 15));
  }

  Codes codes;
  Codes high_nibbles;
};

// One vector of outputs of one block, unpacked once and kept in registers for all tokens.
template <int kBits, bool kTable>
class BlockCodes {
 public:
  static constexpr int kBytes = kBits * IntegerMatrix::kLineBytes;

  // `lines` points to the vector's part of the block's first line.
  HWY_INLINE BlockCodes(const uint8_t* lines, const TableVectors& table) {
    const Codes nibble = hn::Set(CodeTag(), 15);
    HWY_UNROLL(8)
    for (int line = 0; line < kBits; ++line) {
      const Codes bytes = hn::Load(CodeTag(), lines + line * IntegerMatrix::kLineBytes);
      if constexpr (kTable) {
        LookUp(2 * line, hn::And(bytes, nibble), table);
        LookUp(2 * line + 1, hn::ShiftRight<4>(bytes), table);
      } else if constexpr (kBits == 4) {
        codes_[2 * line] = hn::And(bytes, nibble);
        codes_[2 * line + 1] = hn::ShiftRight<4>(bytes);
      } else if constexpr (kHasByteDot) {
        codes_[line] = bytes;
      } else {
        codes_[line] = hn::And(bytes, nibble);
        high_nibbles_[line] = hn::ShiftRight<4>(bytes);
      }
    }
  }

  HWY_INLINE Ints Dot(const int8_t* activations) const {
    if constexpr ((kBits == 4 && !kTable) || kHasByteDot) {
      return DotQuads(codes_, activations);
    } else {
      return hn::Add(DotQuads(codes_, activations), DotQuads<16>(high_nibbles_, activations));
    }
  }

 private:
  HWY_INLINE void LookUp(int quad, Codes indices, const TableVectors& table) {
    codes_[quad] = hn::TableLookupBytes(table.codes, indices);
    if constexpr (!kHasByteDot)
      high_nibbles_[quad] = hn::TableLookupBytes(table.high_nibbles, indices);
  }

  Codes codes_[8];
  Codes high_nibbles_[8];  // Only for bytes without a byte dot product.
};

}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // NYBBLE_KERNELS_CPU_BLOCK_DOT_INL_H_
