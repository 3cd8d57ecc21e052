// The GPU's instructions in plain C++, by the definitions of the PTX manual.
#ifndef NYBBLE_TESTS_SIMT_INSTRUCTIONS_H_
#define NYBBLE_TESTS_SIMT_INSTRUCTIONS_H_

#include <cstdint>

namespace simt {

int Generation();

// `depth` is 8 or 16.
void Mma(int depth, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
uint32_t Transpose8x8(uint32_t pair);
uint64_t Shuffle(uint64_t value, int source_lane);
bool Any(bool vote);

uint32_t Permute(uint32_t low, uint32_t high, uint32_t selector);

float ToFloat(uint16_t half);
uint16_t ToHalf(double value);
// a * b + c on each half, rounded once.
uint32_t MultiplyAdd(uint32_t a, uint32_t b, uint32_t c);

}  // namespace simt

#endif  // NYBBLE_TESTS_SIMT_INSTRUCTIONS_H_
