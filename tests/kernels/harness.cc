#include "tests/kernels/harness.h"

#include <algorithm>
#include <cmath>

#include "absl/log/check.h"
#include "hwy/targets.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"

namespace nybble {

Values RandomValues(size_t count, int seed, float deviation) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  Values values(count);
  for (float& value : values) value = normal(random);
  return values;
}

RandomMatrix::RandomMatrix(const MatrixSpec& spec, int seed) : spec(spec) {
  const size_t weights = size_t{1} * spec.outputs * spec.inputs;
  if (!IsQuantized(spec.format)) {
    halves.resize(weights);
    ToHalves(HalfType(spec.format), RandomValues(weights, seed), halves.data());
    return;
  }
  const int levels = 1 << BitsPerWeight(spec.format);
  std::mt19937 random(seed);
  for (size_t i = 0; i < weights; ++i) codes.push_back(random() % levels);
  for (const float scale : RandomValues(size_t{1} * spec.outputs * spec.GroupCount(), seed)) {
    halves.push_back(FloatToFp16(2 * scale / levels));
    zeros.push_back(random() % levels);
  }
}

TestDevice::TestDevice(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), memory_(*backend_) {
  CHECK_OK(backend_->Reserve({.rows = 1200,
                              .linear_inputs = 4096,
                              .query_heads = 71,
                              .head_size = kMaxHeadSize,
                              .context_length = 2048,
                              .vocab_size = 5000}));
}

Tensor TestDevice::NewTensor(int rows, int cols) {
  const Tensor tensor = memory_.NewTensor(rows, cols, FloatType::kFp32);
  const Values poison(rows * tensor.stride, NAN);
  backend_->Upload(std::as_bytes(std::span(poison)), tensor.data);
  return tensor;
}

Tensor TestDevice::NewTensor(const Values& values, int cols) {
  const Tensor tensor = NewTensor(static_cast<int>(values.size() / cols), cols);
  for (int row = 0; row < tensor.rows; ++row) {
    backend_->Upload(std::as_bytes(std::span(values).subspan(row * cols, cols)),
                     tensor.Rows(row, 1).data);
  }
  return tensor;
}

const Matrix* TestDevice::NewMatrix(const RandomMatrix& source) {
  const MatrixSpec& spec = source.spec;
  std::vector<MatrixRow> rows;
  for (size_t output = 0; output < static_cast<size_t>(spec.outputs); ++output) {
    const auto part = [&](const auto& all) {
      const size_t size = all.size() / spec.outputs;
      return std::span(all).subspan(output * size, size);
    };
    rows.push_back(IsQuantized(spec.format)
                       ? MatrixRow{{}, part(source.codes), part(source.halves), part(source.zeros)}
                       : MatrixRow{.halves = part(source.halves)});
  }
  Matrix& matrix = *matrices_.emplace_back(backend_->CreateMatrix(spec).value());
  for (int first = 0; first < spec.outputs; first += Matrix::kRowBlock) {
    matrix.WriteRows(
        first, std::span(rows).subspan(first, std::min(Matrix::kRowBlock, spec.outputs - first)));
  }
  return &matrix;
}

Values TestDevice::Read(const Tensor& tensor) {
  const Values padded =
      Read(DeviceSpan<float>{static_cast<float*>(tensor.data), tensor.rows * tensor.stride});
  Values values;
  for (int row = 0; row < tensor.rows; ++row) {
    std::copy_n(&padded[row * tensor.stride], tensor.cols, std::back_inserter(values));
  }
  return values;
}

KernelTest::KernelTest() { hwy::SetSupportedTargetsForTest(GetParam()); }
KernelTest::~KernelTest() { hwy::SetSupportedTargetsForTest(0); }

TestDevice KernelTest::Reference() { return TestDevice(CreateReferenceBackend()); }
TestDevice KernelTest::Tuned(int threads) { return TestDevice(CreateCpuBackend({threads})); }

void KernelTest::ExpectNear(const Values& actual, const Values& expected, float tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  ASSERT_FALSE(actual.empty());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], tolerance) << "at element " << i;
  }
}

std::vector<int64_t> InstructionSets() { return hwy::SupportedAndGeneratedTargets(); }

std::string InstructionSetLabel(const testing::TestParamInfo<int64_t>& info) {
  return hwy::TargetName(info.param);
}

}  // namespace nybble
