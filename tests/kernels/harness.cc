#include "tests/kernels/harness.h"

#include <algorithm>
#include <cmath>

#include "absl/log/check.h"
#include "hwy/targets.h"
#include "kernels/reference/reference_backend.h"

namespace nybble {

TestDevice::TestDevice(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), memory_(*backend_) {
  CHECK_OK(backend_->Reserve({.rows = 1200,
                              .linear_inputs = 4096,
                              .query_heads = 71,
                              .head_size = backend_->traits().accelerator ? 128 : kMaxHeadSize,
                              .context_length = kLongestContext,
                              .vocab_size = 152'000,
                              .host_threads = 2}));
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

Tensor TestDevice::NewLinearInput(int rows, int cols) {
  return NewLinearInput(Values(size_t{1} * rows * cols, NAN), cols);
}

Tensor TestDevice::NewLinearInput(const Values& values, int cols) {
  if (backend_->traits().linear_input_type == FloatType::kFp32) return NewTensor(values, cols);
  const Tensor tensor = memory_.NewLinearInput(static_cast<int>(values.size() / cols), cols);
  std::vector<Half> halves(tensor.rows * tensor.stride);
  Values scales;
  for (int row = 0; row < tensor.rows; ++row) {
    // Rows take different scales, so that a kernel that mixes them up fails.
    scales.push_back(std::isnan(values[row * cols]) ? NAN : std::ldexp(1.0F, -(row % 3)));
    for (int col = 0; col < cols; ++col) {
      halves[row * tensor.stride + col] = FloatToFp16(values[row * cols + col] / scales.back());
    }
  }
  backend_->Upload(std::as_bytes(std::span(halves)), tensor.data);
  backend_->Upload(std::as_bytes(std::span(scales)), tensor.row_scales);
  return tensor;
}

const Matrix* TestDevice::NewMatrix(const RandomMatrix& source) {
  const MatrixSpec& spec = source.spec;
  const std::vector<MatrixRow> rows = source.Rows();
  Matrix& matrix = *matrices_.emplace_back(backend_->CreateMatrix(spec).value());
  for (int first = 0; first < spec.outputs; first += Matrix::kRowBlock) {
    matrix.WriteRows(
        first, std::span(rows).subspan(first, std::min(Matrix::kRowBlock, spec.outputs - first)));
  }
  return &matrix;
}

Values TestDevice::Read(const Tensor& tensor) {
  Values padded(tensor.rows * tensor.stride);
  const DeviceSpan<std::byte> stored{static_cast<std::byte*>(tensor.data),
                                     padded.size() * SizeOf(tensor.type)};
  ToFloats(tensor.type, Read(stored).data(), padded);
  if (tensor.row_scales != nullptr) {
    const Values scales = Read(DeviceSpan<float>{tensor.row_scales, size_t{1} * tensor.rows});
    for (size_t i = 0; i < padded.size(); ++i) padded[i] *= scales[i / tensor.stride];
  }
  Values values;
  for (int row = 0; row < tensor.rows; ++row) {
    std::copy_n(&padded[row * tensor.stride], tensor.cols, std::back_inserter(values));
  }
  return values;
}

KernelTest::KernelTest() { hwy::SetSupportedTargetsForTest(OnGpu() ? 0 : GetParam().code); }
KernelTest::~KernelTest() { hwy::SetSupportedTargetsForTest(0); }

TestDevice KernelTest::Reference() { return TestDevice(CreateReferenceBackend()); }
TestDevice KernelTest::Tuned(int threads) {
  return TestDevice(CreateBackendFor(GetParam(), threads));
}

void KernelTest::ExpectNear(const Values& actual, const Values& expected, float tolerance,
                            float relative) {
  ASSERT_EQ(actual.size(), expected.size());
  ASSERT_FALSE(actual.empty());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], tolerance + relative * std::abs(expected[i]))
        << "at element " << i;
  }
}

}  // namespace nybble
