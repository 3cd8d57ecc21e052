// cuBLASLt and NCCL, loaded when first needed. Linking them would cost every process, on the CPU
// too, 90 MB and a tenth of a second.
#ifndef NYBBLE_KERNELS_CUDA_LIBRARIES_H_
#define NYBBLE_KERNELS_CUDA_LIBRARIES_H_

#include <cublasLt.h>
#include <nccl.h>

#include "absl/status/statusor.h"

// The header's inline Init functions call the _internal ones.
#define NYBBLE_CUBLAS_FUNCTIONS(EACH)         \
  EACH(cublasLtCreate)                        \
  EACH(cublasLtDestroy)                       \
  EACH(cublasLtGetStatusString)               \
  EACH(cublasLtMatmul)                        \
  EACH(cublasLtMatmulAlgoGetHeuristic)        \
  EACH(cublasLtMatmulDescInit_internal)       \
  EACH(cublasLtMatmulDescSetAttribute)        \
  EACH(cublasLtMatmulPreferenceInit_internal) \
  EACH(cublasLtMatmulPreferenceSetAttribute)  \
  EACH(cublasLtMatrixLayoutInit_internal)

#define NYBBLE_NCCL_FUNCTIONS(EACH) \
  EACH(ncclAllGather)               \
  EACH(ncclAllReduce)               \
  EACH(ncclBroadcast)               \
  EACH(ncclCommAbort)               \
  EACH(ncclCommGetAsyncError)       \
  EACH(ncclCommInitRankConfig)      \
  EACH(ncclGetErrorString)          \
  EACH(ncclGetLastError)            \
  EACH(ncclGetUniqueId)

namespace nybble::cuda {

#define NYBBLE_POINTER_TO(name) decltype(&::name) name;

struct CublasLibrary {
  NYBBLE_CUBLAS_FUNCTIONS(NYBBLE_POINTER_TO)
};

struct NcclLibrary {
  NYBBLE_NCCL_FUNCTIONS(NYBBLE_POINTER_TO)
};

#undef NYBBLE_POINTER_TO

absl::StatusOr<CublasLibrary> LoadCublas();
absl::StatusOr<NcclLibrary> LoadNccl();

// 22703 is 2.27.3. It also works for a release that is too old to have all of our functions.
absl::StatusOr<int> NcclVersion();

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_LIBRARIES_H_
