// The ports of a shard. They stay open until the process ends.
#ifndef NYBBLE_SHARD_SERVERS_H_
#define NYBBLE_SHARD_SERVERS_H_

#include <functional>

#include "absl/status/statusor.h"
#include "common/options.h"
#include "shard/service.h"

namespace nybble {

// On the rank's ShardAddress: a socket for this user alone, or TLS for peers that have the secret.
// It makes a socket's folder if that is missing, and may be called again after HasLostSocket.
absl::Status ListenForRouters(const ServeOptions& options, int rank, ShardService& service);

// Whether something, such as a cleaner of /tmp, has removed the rank's socket.
bool HasLostSocket(const ServeOptions& options, int rank);

// Answers gRPC health checks, if the options ask for that. The service "" serves from now on, and
// "ready" once the returned function has been called.
absl::StatusOr<std::function<void()>> ListenForProbes(const ServeOptions& options, int rank);

}  // namespace nybble

#endif  // NYBBLE_SHARD_SERVERS_H_
