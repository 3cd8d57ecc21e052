// Serves a shard to its router over gRPC.
#ifndef NYBBLE_SHARD_SERVICE_H_
#define NYBBLE_SHARD_SERVICE_H_

#include <string>

#include "absl/status/status.h"
#include "shard/comm/rendezvous.h"
#include "shard/shard.h"

namespace nybble {

// Listens on a ShardAddress until the process ends. Returns only if it cannot listen.
absl::Status ServeShard(Shard& shard, Rendezvous& rendezvous, const std::string& model_identity,
                        const std::string& address);

}  // namespace nybble

#endif  // NYBBLE_SHARD_SERVICE_H_
