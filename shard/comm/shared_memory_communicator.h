// Collectives between the CPU shards of one host.
#ifndef NYBBLE_SHARD_COMM_SHARED_MEMORY_COMMUNICATOR_H_
#define NYBBLE_SHARD_COMM_SHARED_MEMORY_COMMUNICATOR_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "shard/comm/communicator.h"
#include "shard/comm/local_group.h"

namespace nybble {

// Rank 0, with a group from LocalGroup::Listen. Waits for the other ranks.
absl::StatusOr<std::unique_ptr<Communicator>> LeadSharedMemoryGroup(LocalGroup group,
                                                                    int shard_count);

absl::StatusOr<std::unique_ptr<Communicator>> JoinSharedMemoryGroup(const std::string& address,
                                                                    int rank, int shard_count);

}  // namespace nybble

#endif  // NYBBLE_SHARD_COMM_SHARED_MEMORY_COMMUNICATOR_H_
