#include "shard/gpu.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/shard_places.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/gpus.h"
#include "shard/comm/nccl_communicator.h"
#include "shard/comm/nccl_memory.h"

namespace nybble {

int UsableGpuCount() { return cuda::CountGpus().value_or(0); }

absl::StatusOr<OpenedDevice> OpenGpu(const ServeOptions& options, int rank) {
  ABSL_ASSIGN_OR_RETURN(const int gpus, cuda::CountGpus());
  const HostPlace place = PlaceOnHost(options, rank);
  if (place.shards > gpus) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d shards on this host need a GPU each, and it shows %d; use --num-shard %d, or check "
        "CUDA_VISIBLE_DEVICES",
        place.shards, gpus, gpus));
  }
  ABSL_RETURN_IF_ERROR(CheckNcclSharedMemory(place.shards, FreeSharedMemory()));
  ABSL_ASSIGN_OR_RETURN(CudaDevice device,
                        OpenCudaDevice({.ordinal = place.index,
                                        .step_deadline = absl::Seconds(options.step_timeout),
                                        .memory_fraction = options.cuda_memory_fraction}));
  return OpenedDevice{std::move(device.backend), CreateNcclRendezvous(*device.stream)};
}

}  // namespace nybble
