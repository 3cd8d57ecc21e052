// The kernels of layers that keep a state for each sequence. A block takes a part of one run's
// state, and no other block touches that part, so a run may store to the state that it starts from.

#ifndef NYBBLE_KERNELS_CUDA_RECURRENCE_KERNELS_H_
#define NYBBLE_KERNELS_CUDA_RECURRENCE_KERNELS_H_

#include "kernels/cuda/kernel.h"
#include "kernels/ops/recurrence.h"

namespace nybble::cuda {

inline constexpr int kConvolveThreads = 256;

// The grid is [pieces of block_channels][runs]. A block cuts a long run into as many stretches of
// rows as it has threads for each channel.
struct ConvolveArgs {
  ConvolveOp op;
  int block_channels = 0;  // Whole warps, and a divisor of kConvolveThreads.
};

Kernel<ConvolveArgs> ConvolveKernel();

// The grid is [pieces of a value head, of kDeltaColumns][value heads][runs].
inline constexpr int kDeltaColumns = 32;
Kernel<DeltaRuleOp> DeltaRuleKernel(int key_size);

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_RECURRENCE_KERNELS_H_
