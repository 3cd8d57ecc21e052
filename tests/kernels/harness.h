// Runs a kernel on the reference back end and on a tuned one, once per target.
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
#include "tests/kernels/random_data.h"
#include "tests/kernels/targets.h"

namespace nybble {

inline constexpr int kLongestContext = 32'768;

// A back end with synchronous copies. It touches device memory only through Upload and Download.
class TestDevice {
 public:
  explicit TestDevice(std::unique_ptr<Backend> backend);

  Backend& backend() { return *backend_; }
  Allocations& memory() { return memory_; }

  // Filled with NaN, padding too, so that a kernel that relies on the padding fails.
  Tensor NewTensor(int rows, int cols);
  Tensor NewTensor(const Values& values, int cols);
  // The same in the back end's linear_input_type, with the padding that the type has.
  Tensor NewLinearInput(int rows, int cols);
  Tensor NewLinearInput(const Values& values, int cols);
  const Matrix* NewMatrix(const RandomMatrix& source);

  Values Read(const Tensor& tensor);

  template <typename T>
  std::vector<T> Read(DeviceSpan<T> span) {
    const std::span<T> host = memory_.NewHostSpan<T>(span.size);
    backend_->Download(span.data, std::as_writable_bytes(host));
    EXPECT_EQ(backend_->Wait(backend_->RecordFence()), absl::OkStatus());
    return {host.begin(), host.end()};
  }

 private:
  std::unique_ptr<Backend> backend_;
  Allocations memory_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
};

class KernelTest : public testing::TestWithParam<Target> {
 protected:
  KernelTest();
  ~KernelTest() override;

  static bool OnGpu() { return GetParam().kind != Target::Kind::kCpu; }
  // The relative error of rounding an operand: fp16's on a GPU, and none on the CPU.
  static float Rounding() { return OnGpu() ? 0x1p-11F : 0; }

  static TestDevice Reference();
  static TestDevice Tuned(int threads = 3);

  // Runs `compute(TestDevice&)` on both and compares each value.
  template <typename Compute>
  static void ExpectSameValues(Compute compute, float tolerance, float relative = 0) {
    TestDevice reference = Reference();
    TestDevice tuned = Tuned();
    ExpectNear(compute(tuned), compute(reference), tolerance, relative);
  }

  static void ExpectNear(const Values& actual, const Values& expected, float tolerance,
                         float relative = 0);
};

#define NYBBLE_KERNEL_SUITE(suite)                                \
  class suite : public KernelTest {};                             \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(suite);           \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(Targets()), \
                           [](const auto& test) { return test.param.name; })

}  // namespace nybble

#endif  // NYBBLE_TESTS_KERNELS_HARNESS_H_
