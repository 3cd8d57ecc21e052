// The kernels around a bank's products: they make the choices, group them, and combine their
// results.

#ifndef NYBBLE_KERNELS_CUDA_CHOICE_KERNELS_H_
#define NYBBLE_KERNELS_CUDA_CHOICE_KERNELS_H_

#include <cstdint>

#include "kernels/cuda/groups.h"
#include "kernels/cuda/kernel.h"
#include "kernels/ops/banks.h"

namespace nybble::cuda {

// One block, with a thread for each member or more.
struct GroupArgs {
  Choices choices;
  Groups groups;
};

Kernel<GroupArgs> GroupKernel();

// One block per row, with a thread for each expert or more.
struct RouteArgs {
  RouteOp op;
  // Optional. The last block to finish then does the work of the GroupKernel.
  Groups groups;
  uint32_t* arrivals = nullptr;  // [1], zero between launches.
};

Kernel<RouteArgs> RouteKernel();

// The grid is [rows][pieces of kCombineColumns].
inline constexpr int kCombineColumns = 512;
Kernel<CombineOp> CombineKernel();

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_CHOICE_KERNELS_H_
