// A kernel that can be told to make each mistake that the emulator must catch.
#ifndef NYBBLE_TESTS_SIMT_PLANTED_FAULTS_H_
#define NYBBLE_TESTS_SIMT_PLANTED_FAULTS_H_

#include <cstdint>

#include "kernels/cuda/kernel.h"

namespace nybble::cuda {

enum class Mistake {
  kNone,
  kReadsPastTheEnd,
  kWritesPastShared,
  kMisaligns,
  kSkipsTheCopyWait,
  kSkipsTheBarrierAfterWriting,
  kSkipsTheBarrierBeforeWriting,
  kSkipsTheGlobalBarrier,
  kShufflesInHalfAWarp,
  kWritesBeforeThePriorKernelEnds,
};

inline constexpr int kReverseThreads = 64;

struct ReverseArgs {
  Mistake mistake = Mistake::kNone;
  const uint32_t* in = nullptr;  // [kReverseThreads][4]
  uint32_t* scratch = nullptr;   // [kReverseThreads]
  uint32_t* out = nullptr;       // [kReverseThreads]
};

// out[i] = in[kReverseThreads - 1 - i][0], by a roundabout way.
Kernel<ReverseArgs> ReverseKernel();

}  // namespace nybble::cuda

#endif  // NYBBLE_TESTS_SIMT_PLANTED_FAULTS_H_
