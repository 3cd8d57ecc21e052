// Runs a kernel on the reference back end and on a tuned one, once per instruction set.
#ifndef NYBBLE_TESTS_KERNELS_HARNESS_H_
#define NYBBLE_TESTS_KERNELS_HARNESS_H_

#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/allocations.h"
#include "kernels/backend.h"

namespace nybble {

using Values = std::vector<float>;

Values RandomValues(size_t count, int seed, float deviation = 1);

// A matrix with random codes, scales and zeros, independent of our quantizer.
struct RandomMatrix {
  RandomMatrix(const MatrixSpec& spec, int seed);

  MatrixSpec spec;
  std::vector<Half> halves;  // The weights or the scales.
  std::vector<uint8_t> codes;
  std::vector<uint8_t> zeros;
};

// A back end with synchronous copies. It touches device memory only through Upload and Download.
class TestDevice {
 public:
  explicit TestDevice(std::unique_ptr<Backend> backend);

  Backend& backend() { return *backend_; }
  Allocations& memory() { return memory_; }

  // Filled with NaN, padding too, so that a kernel that relies on the padding fails.
  Tensor NewTensor(int rows, int cols);
  Tensor NewTensor(const Values& values, int cols);
  const Matrix* NewMatrix(const RandomMatrix& source);

  Values Read(const Tensor& tensor);

  template <typename T>
  std::vector<T> Read(DeviceSpan<T> span) {
    const std::span<T> host = memory_.NewHostSpan<T>(span.size);
    backend_->Download(span.data, std::as_writable_bytes(host));
    EXPECT_TRUE(backend_->Wait(backend_->RecordFence()).ok());
    return {host.begin(), host.end()};
  }

 private:
  std::unique_ptr<Backend> backend_;
  Allocations memory_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
};

// The parameter is a Highway target.
class KernelTest : public testing::TestWithParam<int64_t> {
 protected:
  KernelTest();
  ~KernelTest() override;

  static TestDevice Reference();
  static TestDevice Tuned(int threads = 3);

  // Runs `compute(TestDevice&)` on both and compares each value.
  template <typename Compute>
  static void ExpectSameValues(Compute compute, float tolerance) {
    TestDevice reference = Reference();
    TestDevice tuned = Tuned();
    ExpectNear(compute(tuned), compute(reference), tolerance);
  }

  static void ExpectNear(const Values& actual, const Values& expected, float tolerance);
};

std::vector<int64_t> InstructionSets();
std::string InstructionSetLabel(const testing::TestParamInfo<int64_t>& info);

#define NYBBLE_KERNEL_SUITE(suite)    \
  class suite : public KernelTest {}; \
  INSTANTIATE_TEST_SUITE_P(Cpu, suite, testing::ValuesIn(InstructionSets()), InstructionSetLabel)

}  // namespace nybble

#endif  // NYBBLE_TESTS_KERNELS_HARNESS_H_
