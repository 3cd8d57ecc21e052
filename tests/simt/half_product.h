// The arithmetic of the cuBLASLt double, fast enough for a real model's shapes.
#ifndef NYBBLE_TESTS_SIMT_HALF_PRODUCT_H_
#define NYBBLE_TESTS_SIMT_HALF_PRODUCT_H_

#include <cstddef>
#include <cstdint>
#include <vector>

namespace simt {

// `count` vectors of fp16 numbers, whose starts are `stride` numbers apart.
struct HalfVectors {
  const uint16_t* data = nullptr;
  size_t count = 0;
  size_t stride = 0;
};

// Returns [b.count][a.count] dot products in fp32, of vectors with `length` numbers.
std::vector<float> DotProducts(HalfVectors a, HalfVectors b, size_t length);

}  // namespace simt

#endif  // NYBBLE_TESTS_SIMT_HALF_PRODUCT_H_
