// How `nybble serve` and the programs that it starts talk to each other.
#ifndef NYBBLE_COMMON_PROGRAM_LAUNCHER_LINK_H_
#define NYBBLE_COMMON_PROGRAM_LAUNCHER_LINK_H_

#include "absl/status/status.h"

namespace nybble {

// Hidden flags. The first two name the model that the launcher resolved, so that an update of the
// cache cannot give the processes different ones. The last is the pipe for SendError.
inline constexpr char kModelFolderFlag[] = "--model-folder";
inline constexpr char kModelCommitFlag[] = "--model-commit";
inline constexpr char kErrorPipeFlag[] = "--error-pipe";

// Makes the router print its gRPC address once it is ready, for `nybble chat`.
inline constexpr char kPrintAddressFlag[] = "--print-address";

// Alone, it makes nybble-shard print the number of GPUs. The launcher itself stays clear of CUDA.
inline constexpr char kCountGpusFlag[] = "--count-gpus";

// Returns whether the launcher got it.
bool SendError(int pipe, const absl::Status& status);

// Reads from a pipe that does not block. OK if nothing was sent.
absl::Status ReceiveError(int pipe);

}  // namespace nybble

#endif  // NYBBLE_COMMON_PROGRAM_LAUNCHER_LINK_H_
