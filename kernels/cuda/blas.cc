#include "kernels/cuda/blas.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"

namespace nybble::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;  // What NVIDIA recommends for Hopper.

}  // namespace

void Blas::Check(cublasStatus_t result) {
  if (result == CUBLAS_STATUS_SUCCESS) return;
  stream_.Fail(absl::InternalError(absl::StrCat("cuBLASLt failed on GPU ", stream_.gpu().ordinal,
                                                ": ", library_.cublasLtGetStatusString(result))));
}

// cuBLASLt is column-major, so it sees each of our tensors transposed.
cublasLtMatrixLayoutOpaque_t Blas::LayoutOf(const Tensor& tensor) {
  cublasLtMatrixLayoutOpaque_t layout = {};
  Check(library_.cublasLtMatrixLayoutInit_internal(
      &layout, sizeof(layout), tensor.type == FloatType::kFp32 ? CUDA_R_32F : CUDA_R_16F,
      tensor.cols, tensor.rows, static_cast<int64_t>(tensor.stride)));
  return layout;
}

Blas::Blas(Stream& stream, Allocations& memory)
    : stream_(stream), workspace_(memory.NewSpan<std::byte>(kWorkspaceBytes)) {
  const absl::StatusOr<CublasLibrary> library = LoadCublas();
  stream.Fail(library.status());
  stream.handle();
  if (!stream.ok()) return;
  library_ = *library;
  Check(library_.cublasLtCreate(&handle_));
}

Blas::~Blas() {
  LOG_IF(WARNING, handle_ != nullptr && library_.cublasLtDestroy(handle_) != CUBLAS_STATUS_SUCCESS)
      << "Releasing cuBLASLt failed";
}

void Blas::Multiply(const Tensor& in, const Tensor& weights, const Tensor& out) {
  if (!stream_.ok()) return;
  cublasLtMatmulDescOpaque_t product = {};
  const cublasOperation_t transposed = CUBLAS_OP_T;
  Check(library_.cublasLtMatmulDescInit_internal(&product, sizeof(product), CUBLAS_COMPUTE_32F,
                                                 CUDA_R_32F));
  Check(library_.cublasLtMatmulDescSetAttribute(&product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                                sizeof(transposed)));
  auto weights_layout = LayoutOf(weights);
  auto in_layout = LayoutOf(in);
  auto out_layout = LayoutOf(out);

  // The library remembers its answers.
  cublasLtMatmulPreferenceOpaque_t preference = {};
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  Check(library_.cublasLtMatmulPreferenceInit_internal(&preference, sizeof(preference)));
  Check(library_.cublasLtMatmulPreferenceSetAttribute(&preference,
                                                      CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                      &workspace_.size, sizeof(workspace_.size)));
  stream_.handle();
  Check(library_.cublasLtMatmulAlgoGetHeuristic(handle_, &product, &weights_layout, &in_layout,
                                                &out_layout, &out_layout, &preference, 1, &best,
                                                &found));
  if (found == 0) Check(CUBLAS_STATUS_NOT_SUPPORTED);
  if (!stream_.ok()) return;

  const float one = 1;
  const float zero = 0;
  Check(library_.cublasLtMatmul(handle_, &product, &one, weights.data, &weights_layout, in.data,
                                &in_layout, &zero, out.data, &out_layout, out.data, &out_layout,
                                &best.algo, workspace_.data, workspace_.size, stream_.handle()));
}

}  // namespace nybble::cuda
