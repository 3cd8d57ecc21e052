#include "shard/gpu.h"

#include <utility>

#include "absl/log/log.h"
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
  const std::string warning = FitNcclToSharedMemory(place.shards, SharedMemorySize());
  LOG_IF(WARNING, place.index == 0 && !warning.empty()) << warning;
  ABSL_ASSIGN_OR_RETURN(CudaDevice device,
                        OpenCudaDevice({.ordinal = place.index,
                                        .step_deadline = absl::Seconds(options.timeouts.step),
                                        .memory_fraction = options.cuda_memory_fraction}));
  return OpenedDevice{std::move(device.backend), CreateNcclRendezvous(*device.stream)};
}

}  // namespace nybble
