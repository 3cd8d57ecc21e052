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
#include "kernels/check/workbench.h"
#include "tests/kernels/targets.h"

namespace nybble {

inline constexpr int kLongestContext = 32'768;

// Room for any test whose heads have up to 128 channels.
inline constexpr WorkLimits kUsualLimits = {.rows = 1200,
                                            .linear_inputs = 4096,
                                            .query_heads = 71,
                                            .head_size = 128,
                                            .context_length = kLongestContext,
                                            .vocab_size = 152'000,
                                            .host_threads = 2,
                                            .choices = 2400,
                                            .members = kMaxMembers,
                                            .bank_inputs = 2048};

// A GPU's scratch memory grows with rows * heads * head size, and clearing it takes time.
inline constexpr WorkLimits kLargeHeadLimits = {.rows = 256,
                                                .linear_inputs = 32,
                                                .query_heads = 24,
                                                .head_size = kMaxHeadSize,
                                                .context_length = 1024,
                                                .vocab_size = 32,
                                                .host_threads = 2};

// A base of its own, so that the back end outlives the workbench's memory.
struct OwnedBackend {
  std::unique_ptr<Backend> owned_backend;
};

// A workbench with its own back end, which has reserved for `limits`. A failure of it fails the
// test.
class TestDevice : private OwnedBackend, public kernel_checks::Workbench {
 public:
  explicit TestDevice(std::unique_ptr<Backend> backend, const WorkLimits& limits = kUsualLimits);
  ~TestDevice() { EXPECT_EQ(status(), absl::OkStatus()); }
};

class KernelTest : public testing::TestWithParam<Target> {
 protected:
  KernelTest();
  ~KernelTest() override;

  static bool OnGpu() { return GetParam().kind != Target::Kind::kCpu; }
  // The relative error of rounding an operand: fp16's on a GPU, and none on the CPU.
  static float Rounding() { return OnGpu() ? 0x1p-11F : 0; }

  static TestDevice Reference();
  static TestDevice Tuned(int threads = 3, const WorkLimits& limits = kUsualLimits);

  // Runs `compute(TestDevice&)` on both and compares each value.
  template <typename Compute>
  static void ExpectSameValues(Compute compute, float tolerance, float relative = 0) {
    TestDevice reference = Reference();
    TestDevice tuned = Tuned();
    ExpectNear(compute(tuned), compute(reference), tolerance, relative);
  }

  static void ExpectNear(const kernel_checks::Values& actual, const kernel_checks::Values& expected,
                         float tolerance, float relative = 0);
};

#define NYBBLE_KERNEL_SUITE(suite)                                \
  class suite : public KernelTest {};                             \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(suite);           \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(Targets()), \
                           [](const auto& test) { return test.param.name; })

}  // namespace nybble

#endif  // NYBBLE_TESTS_KERNELS_HARNESS_H_
