// The kernels that work on each row of a step by itself.
#ifndef NYBBLE_KERNELS_CUDA_ROW_KERNELS_H_
#define NYBBLE_KERNELS_CUDA_ROW_KERNELS_H_

#include "kernels/cuda/kernel.h"
#include "kernels/ops.h"

namespace nybble::cuda {

// One block per row, of any whole number of warps up to the kernel's threads.
Kernel<NormOp> NormKernel();
Kernel<HeadNormOp> HeadNormKernel();
Kernel<GatherOp> GatherKernel();
Kernel<ActivateOp> ActivateKernel();
Kernel<AddOp> AddKernel();
Kernel<RotationsOp> RotationsKernel();
Kernel<SelectRowsOp> SelectRowsKernel();

// One block.
Kernel<AppendOp> AppendKernel();

// Any number of blocks, of at least two warps.
struct SampleArgs {
  SampleOp op;
  float* scratch = nullptr;  // [blocks][vocabulary]
};

Kernel<SampleArgs> SampleKernel();

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_ROW_KERNELS_H_
