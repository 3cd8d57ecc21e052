// How host code refers to a kernel. Only the kernels' own files need the CUDA compiler.
#ifndef NYBBLE_KERNELS_CUDA_KERNEL_H_
#define NYBBLE_KERNELS_CUDA_KERNEL_H_

namespace nybble::cuda {

inline constexpr int kWarpLanes = 32;

// Compute capabilities at which the kernels change.
inline constexpr int kTuring = 75;
inline constexpr int kAmpere = 80;
inline constexpr int kHopper = 90;

// Every kernel takes one struct.
template <typename Args>
struct Kernel {
  const void* address = nullptr;
  int threads = 0;
  int shared_bytes = 0;
  int resident_blocks = 0;  // On the whole GPU at once. Set by Stream::Prepare.
};

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_KERNEL_H_
