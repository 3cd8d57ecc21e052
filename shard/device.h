// Chooses a shard's device and its share of the host's threads.
#ifndef NYBBLE_SHARD_DEVICE_H_
#define NYBBLE_SHARD_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "common/options.h"
#include "kernels/backend.h"

namespace nybble {

// At least one, even when there are more shards than threads.
int ThreadsOfShard(const ServeOptions& options, int rank);

// Never falls back from a device that the user named.
absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const ServeOptions& options, int rank);

}  // namespace nybble

#endif  // NYBBLE_SHARD_DEVICE_H_
