// Seeded inputs for tests and benchmarks.
#ifndef NYBBLE_TESTS_KERNELS_RANDOM_DATA_H_
#define NYBBLE_TESTS_KERNELS_RANDOM_DATA_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/matrix.h"

namespace nybble {

using Values = std::vector<float>;

Values RandomValues(size_t count, int seed, float deviation = 1);

// A matrix with random codes, scales and zeros, independent of our quantizer.
struct RandomMatrix {
  RandomMatrix(const MatrixSpec& spec, int seed);

  std::vector<MatrixRow> Rows() const;

  MatrixSpec spec;
  std::vector<Half> halves;  // The weights or the scales.
  std::vector<uint8_t> codes;
  std::vector<uint8_t> zeros;
};

}  // namespace nybble

#endif  // NYBBLE_TESTS_KERNELS_RANDOM_DATA_H_
