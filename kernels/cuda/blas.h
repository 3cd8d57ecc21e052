// fp16 matrix products by cuBLASLt.
#ifndef NYBBLE_KERNELS_CUDA_BLAS_H_
#define NYBBLE_KERNELS_CUDA_BLAS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/allocations.h"
#include "kernels/cuda/libraries.h"
#include "kernels/cuda/stream.h"

namespace nybble::cuda {

class Blas {
 public:
  Blas(Stream& stream, Allocations& memory);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // out = in * transpose(weights), with `out` in fp32 or fp16. Row scales are not applied.
  void Multiply(const Tensor& in, const Tensor& weights, const Tensor& out);

  // The library's choice of algorithm assumes this alignment, which part of a tensor may lack.
  static bool CanWrite(const Tensor& out) {
    return reinterpret_cast<uintptr_t>(out.data) % 256 == 0;
  }

 private:
  void Check(cublasStatus_t result);
  cublasLtMatrixLayoutOpaque_t LayoutOf(const Tensor& tensor);

  Stream& stream_;
  CublasLibrary library_ = {};
  cublasLtHandle_t handle_ = nullptr;
  DeviceSpan<std::byte> workspace_;
};

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_BLAS_H_
