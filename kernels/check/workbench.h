// Puts values on a back end and reads them back, touching its memory only through copies.
#ifndef NYBBLE_KERNELS_CHECK_WORKBENCH_H_
#define NYBBLE_KERNELS_CHECK_WORKBENCH_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend/allocations.h"
#include "kernels/backend/backend.h"
#include "kernels/check/random_data.h"

namespace nybble::kernel_checks {

// What it allocates lives as long as it does. After a failure nothing more is enqueued, reads give
// zeros, and status() holds the cause.
class Workbench {
 public:
  explicit Workbench(Backend& backend) : backend_(backend), memory_(backend) {}

  Backend& backend() { return backend_; }
  Allocations& memory() { return memory_; }
  absl::Status status() const { return status_.ok() ? memory_.status() : status_; }

  // Filled with NaN, padding too, so that a kernel that skips an output or reads the padding fails.
  Tensor NewTensor(int rows, int cols);
  Tensor NewTensor(const Values& values, int cols);
  // The same in the back end's linear_input_type, with the padding that the type has.
  Tensor NewLinearInput(int rows, int cols);
  Tensor NewLinearInput(const Values& values, int cols);

  const Matrix* NewMatrix(const RandomMatrix& source);
  // All of its weights are zero. Null after a failure.
  Matrix* NewEmptyMatrix(const MatrixSpec& spec);

  // All are kNoMember, and not yet grouped.
  Choices NewChoices(int rows, int per_row, int member_count);
  // These are grouped.
  Choices NewChoices(const std::vector<int32_t>& members, int per_row, int member_count);

  // Overwrites one row. In fp16, rows take different scales, so that a kernel that mixes them up
  // fails.
  void WriteRow(const Tensor& tensor, int row, std::span<const float> values);

  template <typename T>
  void Write(std::span<const T> values, void* destination) {
    if (status().ok()) backend_.Upload(std::as_bytes(values), destination);
  }

  void Run(const Op& op) {
    if (status().ok()) backend_.Run(op);
  }

  // Waits for all that has been enqueued, and returns whether all is well.
  bool Finish();

  // [rows][cols], with any row scales applied.
  Values Read(const Tensor& tensor);

  template <typename T>
  std::vector<T> Read(DeviceSpan<T> span) {
    const std::span<T> host = memory_.NewHostSpan<T>(span.size);
    if (status().ok()) backend_.Download(span.data, std::as_writable_bytes(host));
    return Finish() ? std::vector<T>(host.begin(), host.end()) : std::vector<T>(span.size);
  }

 private:
  Backend& backend_;
  Allocations memory_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
  absl::Status status_;
};

}  // namespace nybble::kernel_checks

#endif  // NYBBLE_KERNELS_CHECK_WORKBENCH_H_
