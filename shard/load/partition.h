// Which part of a model each shard owns.

#ifndef NYBBLE_SHARD_LOAD_PARTITION_H_
#define NYBBLE_SHARD_LOAD_PARTITION_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "common/model/model_config.h"

namespace nybble::load {

struct Range {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  Range Times(int factor) const { return {begin * factor, end * factor}; }
  Range Plus(int offset) const { return {begin + offset, end + offset}; }

  bool operator==(const Range&) const = default;
};

// The heads of one attention layer that a shard owns. A KV head whose query heads lie on several
// shards is replicated on each.
struct HeadShare {
  Range query_heads;
  Range kv_heads;
  std::vector<int32_t> first_query;  // As HeadSlice::first_query.

  bool operator==(const HeadShare&) const = default;
};

// What a shard owns of one layer's experts: the same channels of each of some experts.
struct ExpertShare {
  Range experts;
  Range channels;
};

// One shard's place among all of them. Shares are uneven where they must be.
struct ShardSlice {
  // This shard's share of an MLP's channels, of a vocabulary or of a table of positions.
  Range Of(int size) const;
  HeadShare Heads(int query_heads, int kv_heads) const;
  // Shards split every expert's `size` channels, so that each has the same work whatever a token
  // chooses. If those slices would be too narrow for the kernels, the shards form teams. A team
  // then owns some of the experts, and splits only those.
  ExpertShare Experts(int count, int size) const;
  // The KV heads of whichever shard has the most.
  int MostKvHeads(int query_heads, int kv_heads) const;

  int rank = 0;
  int shard_count = 1;
};

absl::Status CheckShardCount(const ModelConfig& config, int shard_count);

}  // namespace nybble::load

#endif  // NYBBLE_SHARD_LOAD_PARTITION_H_
