// The kernels that work on each row of a step by itself.
#ifndef NYBBLE_KERNELS_CUDA_ROW_KERNELS_H_
#define NYBBLE_KERNELS_CUDA_ROW_KERNELS_H_

#include "kernels/cuda/kernel.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/rows.h"
#include "kernels/ops/sampling.h"

namespace nybble::cuda {

// One block per row, of any whole number of warps up to the kernel's threads.
Kernel<NormOp> NormKernel();
Kernel<HeadNormOp> HeadNormKernel();
Kernel<GatherOp> GatherKernel();
Kernel<ActivateOp> ActivateKernel();
Kernel<AddOp> AddKernel();
Kernel<RotationsOp> RotationsKernel();
Kernel<SelectRowsOp> SelectRowsKernel();

// The same. Beyond the kernel's own shared memory, it needs a float for each head that it norms.
Kernel<GateOp> GateKernel();

// A row of logits is long, so the grid is [rows][pieces of kCapColumns].
inline constexpr int kCapColumns = 2048;
Kernel<CapOp> CapKernel();

// These two convert between an fp32 tensor and bf16 values, rounding to nearest even.
struct Bf16Args {
  Tensor floats;
  Half* halves = nullptr;  // [rows][Bf16Stride(cols)], with zeros for padding.
};

// A thread converts 4 values at a time.
constexpr int Bf16Stride(int cols) { return RoundUp(cols, 4); }

Kernel<Bf16Args> NarrowToBf16Kernel();
Kernel<Bf16Args> WidenBf16Kernel();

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
