// Copies to the GPU through pinned memory, so that the host never waits for the stream.
#ifndef NYBBLE_KERNELS_CUDA_UPLOAD_RING_H_
#define NYBBLE_KERNELS_CUDA_UPLOAD_RING_H_

#include <array>
#include <cstddef>
#include <span>

#include "kernels/cuda/stream.h"

namespace nybble::cuda {

// The pinned memory is a ring of segments. Only uploading more than the ring holds, before the GPU
// has got to any of it, makes the host wait.
class UploadRing {
 public:
  explicit UploadRing(Stream& stream);

  // `source` may be reused as soon as this returns.
  void Upload(std::span<const std::byte> source, void* destination);

 private:
  static constexpr size_t kSegmentBytes = 4 << 20;

  Stream& stream_;
  Buffer pinned_;
  std::array<Backend::Fence, 8> emptied_ = {};  // By segment.
  size_t segment_ = 0;
  size_t used_ = 0;
};

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_UPLOAD_RING_H_
