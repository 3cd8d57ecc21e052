#include "shard/gpu.h"

namespace nybble {

int UsableGpuCount() { return 0; }

absl::StatusOr<OpenedDevice> OpenGpu(const ServeOptions& /*options*/, int /*rank*/) {
  return absl::NotFoundError("this build has no CUDA back end (NYBBLE_CUDA=on ./run adds it)");
}

}  // namespace nybble
