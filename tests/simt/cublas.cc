// A double of cuBLASLt's product of column-major fp16 matrices.
#include <cublasLt.h>

#include <cstring>
#include <set>
#include <tuple>
#include <vector>

#include "tests/simt/allocations.h"
#include "tests/simt/half_product.h"
#include "tests/simt/instructions.h"
#include "tests/simt/machine.h"
#include "tests/simt/stream.h"

namespace {

struct Layout {
  size_t ElementBytes() const { return type == CUDA_R_32F ? 4 : 2; }

  // With the alignment that the choice of algorithm assumes.
  bool Fits(const void* data, int gpu) const {
    return stride >= rows && reinterpret_cast<uintptr_t>(data) % 256 == 0 &&
           stride * ElementBytes() % 16 == 0 &&
           simt::Find(data, ((cols - 1) * stride + rows) * ElementBytes(), gpu) != nullptr;
  }

  cudaDataType type;
  size_t rows;
  size_t cols;
  size_t stride;
};

Layout LayoutOf(cublasLtMatrixLayout_t opaque) {
  Layout layout = {};
  std::memcpy(&layout, opaque, sizeof(layout));
  return layout;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are cuBLASLt's names.
struct cublasLtContext {
  // An algorithm's first word is the rows that it was chosen for. Each algorithm is a kernel, here
  // for each shape of weights too, which is loaded on its first use.
  std::set<std::tuple<uint64_t, size_t, size_t>> loaded;
};

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "an invalid call"; }

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t opaque, size_t /*size*/,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t stride) {
  const Layout layout = {type, rows, cols, static_cast<size_t>(stride)};
  std::memcpy(opaque, &layout, sizeof(layout));
  return CUBLAS_STATUS_SUCCESS;
}

// The first word of a description says whether A is transposed.
cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t product, size_t /*size*/,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  product->data[0] = CUBLAS_OP_N;
  return compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F ? CUBLAS_STATUS_SUCCESS
                                                              : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  if (attribute != CUBLASLT_MATMUL_DESC_TRANSA || bytes != 4) return CUBLAS_STATUS_NOT_SUPPORTED;
  product->data[0] = *static_cast<const cublasOperation_t*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t /*preference*/,
                                                     size_t /*size*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t /*preference*/, cublasLtMatmulPreferenceAttributes_t /*attribute*/,
    const void* /*value*/, size_t bytes) {
  return bytes == sizeof(uint64_t) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t /*preference*/, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t results[], int* found) {
  results[0].algo.data[0] = LayoutOf(b).cols;
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

// Only D = alpha * transpose(A) * B.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* /*c*/, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Layout left = LayoutOf(a_layout);
  const Layout right = LayoutOf(b_layout);
  const Layout out = LayoutOf(d_layout);
  if (product->data[0] != CUBLAS_OP_T || *static_cast<const float*>(beta) != 0 ||
      left.type != CUDA_R_16F || right.type != CUDA_R_16F || left.rows != right.rows ||
      left.cols != out.rows || right.cols != out.cols || !left.Fits(a, stream->gpu) ||
      !right.Fits(b, stream->gpu) || !out.Fits(d, stream->gpu) ||
      simt::Find(workspace, workspace_bytes, stream->gpu) == nullptr) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const uint64_t chosen_rows = algorithm->data[0];
  if (simt::TheMachine().library_is_picky != 0 && chosen_rows != out.cols)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (handle->loaded.emplace(chosen_rows, left.rows, left.cols).second)
    ++simt::TheCounts().library_kernels;

  const simt::Occasion occasion{"cublasLt", stream->gpu, stream->captured.has_value()};
  stream->Enqueue([=, wanted_factor = *static_cast<const float*>(alpha)] {
    const float factor = wanted_factor * (simt::TheMachine().fault.Strikes(occasion) ? 1.01F : 1);
    if (!occasion.in_graph) ++stream->uncaptured_library_products;
    ++stream->library_products;
    stream->last_library_rows = static_cast<int>(out.cols);
    ++simt::TheCounts().library_products;
    simt::Find(d, 1, stream->gpu)->written_by_kernel = true;
    const std::vector<float> sums =
        simt::DotProducts({static_cast<const uint16_t*>(a), left.cols, left.stride},
                          {static_cast<const uint16_t*>(b), right.cols, right.stride}, left.rows);
    for (size_t col = 0; col < out.cols; ++col) {
      for (size_t row = 0; row < out.rows; ++row) {
        const float sum = sums[col * out.rows + row];
        if (out.type == CUDA_R_32F) {
          static_cast<float*>(d)[col * out.stride + row] = factor * sum;
        } else {
          static_cast<uint16_t*>(d)[col * out.stride + row] = simt::ToHalf(factor * sum);
        }
      }
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)
