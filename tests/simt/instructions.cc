#include "tests/simt/instructions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "tests/simt/fragments.h"
#include "tests/simt/grid.h"
#include "tests/simt/machine.h"

namespace simt {
namespace {

const std::array<float, 1 << 16> kHalfValues = [] {
  std::array<float, 1 << 16> values = {};
  for (size_t bits = 0; bits < values.size(); ++bits) {
    values[bits] = static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(bits)));
  }
  return values;
}();

float Element(const uint32_t* registers, int element) {
  return kHalfValues[registers[element / 2] >> element % 2 * 16 & 0xFFFF];
}

struct MmaOperands {
  float* sums;
  const uint32_t* a;
  uint32_t b[2];
};

template <int kDepth>
void MmaInWarp(void* const (&operands)[kLanes]) {
  float a[16][kDepth];
  float b[kDepth][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& ours = *static_cast<const MmaOperands*>(operands[lane]);
    for (int i = 0; i < kDepth / 2; ++i)
      a[PlaceInA(lane, i).row][PlaceInA(lane, i).col] = Element(ours.a, i);
    for (int i = 0; i < kDepth / 4; ++i)
      b[PlaceInB(lane, i).row][PlaceInB(lane, i).col] = Element(ours.b, i);
  }
  float product[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      for (int col = 0; col < 8; ++col) product[row][col] += a[row][k] * b[k][col];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* sums = static_cast<const MmaOperands*>(operands[lane])->sums;
    for (int i = 0; i < 4; ++i) sums[i] += product[PlaceInC(lane, i).row][PlaceInC(lane, i).col];
  }
}

void TransposeInWarp(void* const (&operands)[kLanes]) {
  uint32_t matrix[8][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 2; ++i) {
      const auto [row, col] = PlaceInC(lane, i);
      matrix[col][row] = *static_cast<uint32_t*>(operands[lane]) >> 16 * i & 0xFFFF;
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto [row, col] = PlaceInC(lane, 0);
    *static_cast<uint32_t*>(operands[lane]) = matrix[row][col] | matrix[row][col + 1] << 16;
  }
}

struct ShuffleOperands {
  uint64_t value;
  int source_lane;
  uint64_t result;
};

void ShuffleInWarp(void* const (&operands)[kLanes]) {
  for (void* lane : operands) {
    auto& ours = *static_cast<ShuffleOperands*>(lane);
    ours.result = static_cast<ShuffleOperands*>(operands[ours.source_lane % kLanes])->value;
  }
}

void AnyInWarp(void* const (&operands)[kLanes]) {
  const bool any =
      std::ranges::any_of(operands, [](void* vote) { return *static_cast<bool*>(vote); });
  for (void* vote : operands) *static_cast<bool*>(vote) = any;
}

}  // namespace

int Generation() { return TheMachine().Generation(); }

void Mma(int depth, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  MmaOperands operands{sums, a, {b0, b1}};
  RunInWarp(depth == 16 ? MmaInWarp<16> : MmaInWarp<8>, &operands);
}

uint32_t Transpose8x8(uint32_t pair) {
  RunInWarp(TransposeInWarp, &pair);
  return pair;
}

uint64_t Shuffle(uint64_t value, int source_lane) {
  ShuffleOperands operands{value, source_lane, 0};
  RunInWarp(ShuffleInWarp, &operands);
  return operands.result;
}

bool Any(bool vote) {
  RunInWarp(AnyInWarp, &vote);
  return vote;
}

uint32_t Permute(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const uint32_t byte = bytes >> (selector & 7) * 8 & 0xFF;
    // A selector's top bit asks for the byte's sign in all 8 bits.
    result |= ((selector & 8) == 0 ? byte : (byte >> 7) * 0xFF) << 8 * i;
  }
  return result;
}

float ToFloat(uint16_t half) { return kHalfValues[half]; }

uint16_t ToHalf(double value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

uint32_t MultiplyAdd(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result = 0;
  for (int i = 0; i < 2; ++i) {
    result |= uint32_t{ToHalf(double{Element(&a, i)} * Element(&b, i) + Element(&c, i))} << 16 * i;
  }
  return result;
}

}  // namespace simt
