#include "kernels/cuda/libraries.h"

#include "gmock/gmock.h"

namespace nybble::cuda {
namespace {

// Neither needs a driver for this.
TEST(LibrariesTest, TheRealOnesLoadAndHaveEveryFunction) {
  EXPECT_THAT(LoadCublas().value().cublasLtGetStatusString(CUBLAS_STATUS_SUCCESS),
              testing::HasSubstr("success"));
  EXPECT_STREQ(LoadNccl().value().ncclGetErrorString(ncclSuccess), "no error");
  EXPECT_GE(NcclVersion().value(), NCCL_VERSION(2, 27, 3));
}

}  // namespace
}  // namespace nybble::cuda
