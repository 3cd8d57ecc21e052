// The one tensor-core product that linears and attention are made of.
//
// A patch is 32 lines deep and 32 columns wide: inputs by outputs of a weight matrix, channels by
// tokens of keys, or tokens by channels of values. It multiplies 8 vectors of 32 numbers:
//
//     sums[column][vector] += sum over lines of patch[line][column] * vectors[vector][line]
//
// The patch is the instruction's large operand, so a batch of 8 wastes nothing. Lane 4g + t holds
//
//     of the patch      lines 8t to 8t + 7 of columns 4g to 4g + 3
//     of the vectors    lines 8t to 8t + 7 of vector g
//     of the sums       columns 4g to 4g + 3 of vectors 2t and 2t + 1
//
// This is not the instruction's own numbering. A sum does not care about the order of its terms, so
// we choose the one in which every lane's share is adjacent in memory.
#ifndef NYBBLE_KERNELS_CUDA_PATCH_CUH_
#define NYBBLE_KERNELS_CUDA_PATCH_CUH_

#include "kernels/cuda/thread_tools.cuh"

namespace nybble::cuda {

inline constexpr int kPatchSize = 32;
inline constexpr int kPatchVectors = 8;

NYBBLE_DEVICE int LaneLine() { return Lane() % 4 * 8; }
NYBBLE_DEVICE int LaneColumn() { return Lane() / 4 * 4; }
NYBBLE_DEVICE int LaneVector() { return Lane() / 4; }
NYBBLE_DEVICE int LaneSumVector() { return Lane() % 4 * 2; }

// A lane's 8 lines, in fp16. They may be in any order that the patch and the vectors share.
using Octet = Wide<Half2, 4>;

struct Patch {
  NYBBLE_DEVICE void SetColumn(int column, const Octet& lines) {
    NYBBLE_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      operands[column / 2][pair / 2].at[pair % 2 * 2 + column % 2] = lines.at[pair];
    }
  }

  Wide<Half2, 4> operands[2][2];  // [pair of columns][half of the lines]
};

struct PatchSums {
  NYBBLE_DEVICE float& At(int column, int vector) {
    return registers[column / 2][column % 2 * 2 + vector];
  }
  NYBBLE_DEVICE Floats4 OfVector(int vector) {
    return {At(0, vector), At(1, vector), At(2, vector), At(3, vector)};
  }

  float registers[2][4] = {};
};

NYBBLE_DEVICE void MultiplyPatch(const Patch& patch, const Octet& vector, PatchSums& sums) {
  NYBBLE_UNROLL
  for (int half = 0; half < 2; ++half) {
    NYBBLE_UNROLL
    for (int columns = 0; columns < 2; ++columns) {
      const Wide<Half2, 4>& a = patch.operands[columns][half];
      if (Generation() >= kAmpere) {
        Mma16x8x16(sums.registers[columns], a.at, vector.at[2 * half], vector.at[2 * half + 1]);
      } else {
        Mma16x8x8(sums.registers[columns], a.at[0], a.at[1], vector.at[2 * half]);
        Mma16x8x8(sums.registers[columns], a.at[2], a.at[3], vector.at[2 * half + 1]);
      }
    }
  }
}

// Codes become fp16 without a conversion. From 1024 on, the last bit of an fp16 number is worth 1,
// so a code put into the low bits of 1024 reads as 1024 + code. From 64 on, bit 4 is worth 1.
inline constexpr Half2 k1024s = 0x64006400;
inline constexpr Half2 k64s = 0x54005400;

// Pair i is nibbles i and i + 4 of `word`, less a number given as 1024 + it and as 64 + it.
NYBBLE_DEVICE Octet NibblesToHalves(uint32_t word, Half2 above_1024, Half2 above_64) {
  return {SubtractHalves(MaskAndFill(word, 0x000F000F, k1024s), above_1024),
          SubtractHalves(MaskAndFill(word, 0x00F000F0, k64s), above_64),
          SubtractHalves(MaskAndFill(word >> 8, 0x000F000F, k1024s), above_1024),
          SubtractHalves(MaskAndFill(word >> 8, 0x00F000F0, k64s), above_64)};
}

// 1024 + each of two bytes of `word`.
NYBBLE_DEVICE Half2 BytesAbove1024(uint32_t word, int first, int second) {
  return PickBytes(word, k1024s, 0x5050 | second << 8 | first);
}

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_PATCH_CUH_
