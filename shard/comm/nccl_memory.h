// Checks /dev/shm before NCCL finds it too small and says only "unhandled system error".
#ifndef NYBBLE_SHARD_COMM_NCCL_MEMORY_H_
#define NYBBLE_SHARD_COMM_NCCL_MEMORY_H_

#include <cstdint>
#include <string>

namespace nybble {

// The size of /dev/shm, on which a host's shards agree whenever they ask. 0 if there is none.
int64_t SharedMemorySize();

// If it is too small, tells NCCL to do without, and returns a warning. Otherwise empty.
std::string FitNcclToSharedMemory(int shards_on_host, int64_t bytes);

}  // namespace nybble

#endif  // NYBBLE_SHARD_COMM_NCCL_MEMORY_H_
