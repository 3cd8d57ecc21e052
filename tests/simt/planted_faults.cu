#include "kernels/cuda/thread_tools.cuh"
#include "tests/simt/planted_faults.h"

namespace nybble::cuda {
namespace {

__global__ void Reverse(const __grid_constant__ ReverseArgs args) {
  using enum Mistake;
  const auto makes = [&](Mistake mistake) { return args.mistake == mistake; };
  auto* shared = reinterpret_cast<Words4*>(SharedMemory());
  const int mirror = kReverseThreads - 1 - Thread();
  if (makes(kWritesBeforeThePriorKernelEnds)) args.out[Thread()] = 0;
  WaitForPriorKernel();
  if (makes(kReadsPastTheEnd)) args.out[Thread()] = args.in[4 * Thread() + 4];
  if (makes(kMisaligns) && Thread() == 0) Store(shared, Load<Words4>(args.in + 2));

  CopyAsync16(shared + Thread(), args.in + 4 * Thread());
  CommitCopies();
  if (makes(kSkipsTheCopyWait)) WaitForCopies<1>();
  if (!makes(kSkipsTheCopyWait)) WaitForCopies<0>();
  if (!makes(kSkipsTheBarrierAfterWriting)) __syncthreads();
  uint32_t value = shared[mirror].at[0];
  __syncthreads();
  if (Thread() == 1) value += shared[0].at[1] - args.in[1];
  if (makes(kSkipsTheBarrierBeforeWriting)) value = __shfl_sync(kAllLanes, value, Lane());
  if (!makes(kSkipsTheBarrierBeforeWriting)) __syncthreads();
  shared[Thread() + (makes(kWritesPastShared) ? 1 : 0)].at[1] = value;
  if (makes(kShufflesInHalfAWarp) && Lane() < 16) value = __shfl_sync(kAllLanes, value, 0);

  args.scratch[mirror] = value;
  if (!makes(kSkipsTheGlobalBarrier)) __syncthreads();
  args.out[mirror] = args.scratch[Thread()];
}

}  // namespace

Kernel<ReverseArgs> ReverseKernel() {
  return {KernelAddress<Reverse>(), kReverseThreads, kReverseThreads * sizeof(Words4)};
}

}  // namespace nybble::cuda
