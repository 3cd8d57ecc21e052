// Checks /dev/shm before NCCL finds it too small and says only "unhandled system error".
#ifndef NYBBLE_SHARD_COMM_NCCL_MEMORY_H_
#define NYBBLE_SHARD_COMM_NCCL_MEMORY_H_

#include <cstdint>

#include "absl/status/status.h"

namespace nybble {

// In /dev/shm. 0 if there is none.
int64_t FreeSharedMemory();

absl::Status CheckNcclSharedMemory(int shards_on_host, int64_t free_bytes);

}  // namespace nybble

#endif  // NYBBLE_SHARD_COMM_NCCL_MEMORY_H_
