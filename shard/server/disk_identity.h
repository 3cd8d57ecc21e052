// Tells a shard's pages from those of any other model, setting or program.

#ifndef NYBBLE_SHARD_SERVER_DISK_IDENTITY_H_
#define NYBBLE_SHARD_SERVER_DISK_IDENTITY_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "shard/blocks/shard_plan.h"
#include "shard/load/adapter.h"
#include "shard/load/checkpoint/checkpoint.h"

namespace nybble::shard {

// A hash of this program, the model's config and RoPE, the format of each matrix, the adapters,
// this shard's place, and `settings`. It also covers every byte of one in `shard_count` of the
// checkpoint's tensors, so the identities of a whole group cover the whole checkpoint.
absl::StatusOr<std::string> DiskIdentity(const blocks::ShardPlan& plan,
                                         const load::Checkpoint& checkpoint,
                                         std::span<const load::Adapter> adapters,
                                         std::string settings);

}  // namespace nybble::shard

#endif  // NYBBLE_SHARD_SERVER_DISK_IDENTITY_H_
