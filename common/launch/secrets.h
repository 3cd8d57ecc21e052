// Settles the secrets among a server's options. No error quotes one.
#ifndef NYBBLE_COMMON_LAUNCH_SECRETS_H_
#define NYBBLE_COMMON_LAUNCH_SECRETS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/launch/options.h"

namespace nybble::launch {

// Fills `secret.value` from the file, if there is one. `flag` is the one that gives it directly.
absl::Status ReadSecret(std::string_view flag, SecretOption& secret);

// Fills `options.api_keys`. The key of --api-key is named "default". --api-keys-file has a line
// NAME=KEY for each further one, and may have empty lines and comments.
absl::Status ReadApiKeys(ServeOptions& options);

// An empty variable is usually unset. But one that would guard the ports is empty because a secret
// went missing on its way, so this refuses it unless another setting gives the same guard.
absl::Status RefuseEmptyGuards(const ServeOptions& options);

// The same as ReadSecret for the shards' secret, which --shard-addresses requires.
absl::Status ReadShardSecret(ServeOptions& options);

std::string RandomSecret();

}  // namespace nybble::launch

#endif  // NYBBLE_COMMON_LAUNCH_SECRETS_H_
