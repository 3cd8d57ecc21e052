#include "shard/device.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/log/log.h"
#include "common/host_resources.h"
#include "kernels/cpu/cpu_backend.h"

namespace nybble {

int ThreadsOfShard(const ServeOptions& options, int rank) {
  const int total = options.threads.value_or(AvailableCores());
  return std::max(total * (rank + 1) / options.num_shard - total * rank / options.num_shard, 1);
}

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const ServeOptions& options, int rank) {
  if (options.device == Device::kCuda) {
    return absl::UnimplementedError(
        "--device cuda: this build has no CUDA back end; use --device cpu");
  }
  std::error_code ignored;
  if (options.device == Device::kAuto && rank == 0 &&
      std::filesystem::exists("/dev/nvidiactl", ignored)) {
    LOG(WARNING) << "This machine has an NVIDIA GPU, but this build has no CUDA back end: serving "
                    "on the CPU";
  }
  return CreateCpuBackend(
      {.threads = ThreadsOfShard(options, rank), .shards_on_host = options.num_shard});
}

}  // namespace nybble
