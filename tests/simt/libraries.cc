// Hands out the doubles in place of the real libraries.
#include "kernels/cuda/libraries.h"

#include "tests/simt/machine.h"

namespace nybble::cuda {

#define NYBBLE_DOUBLE_OF(name) ::name,

absl::StatusOr<CublasLibrary> LoadCublas() {
  return CublasLibrary{NYBBLE_CUBLAS_FUNCTIONS(NYBBLE_DOUBLE_OF)};
}

absl::StatusOr<NcclLibrary> LoadNccl() {
  return NcclLibrary{NYBBLE_NCCL_FUNCTIONS(NYBBLE_DOUBLE_OF)};
}

absl::StatusOr<int> NcclVersion() { return simt::TheMachine().nccl; }

}  // namespace nybble::cuda
