#include "shard/load/partition.h"

#include <algorithm>
#include <variant>

#include "absl/strings/str_cat.h"
#include "common/base/rounding.h"

namespace nybble::load {
namespace {

// Kernels work in blocks of this many inputs and outputs.
constexpr int kSplitUnit = 32;

// GPUs pad a matrix to a multiple of this many inputs and outputs.
constexpr int kLeastExpertChannels = 128;

// Cuts at multiples of `unit`, unless that would leave a shard nothing.
Range Share(int size, int unit, int rank, int shard_count) {
  if (DivideUp(size, unit) < shard_count) unit = 1;
  const int64_t units = DivideUp(size, unit);
  const auto boundary = [&](int shard) {
    return std::min(static_cast<int>(units * shard / shard_count) * unit, size);
  };
  return {boundary(rank), boundary(rank + 1)};
}

}  // namespace

Range ShardSlice::Of(int size) const { return Share(size, kSplitUnit, rank, shard_count); }

HeadShare ShardSlice::Heads(int query_heads, int kv_heads) const {
  const Range queries = Share(query_heads, 1, rank, shard_count);
  const int group = query_heads / kv_heads;
  HeadShare share{queries, {queries.begin / group, DivideUp(queries.end, group)}};
  for (int head = share.kv_heads.begin; head <= share.kv_heads.end; ++head) {
    share.first_query.push_back(std::clamp(head * group - queries.begin, 0, queries.size()));
  }
  return share;
}

ExpertShare ShardSlice::Experts(int count, int size) const {
  int teams = 1;
  for (int more = 2; more <= std::min(shard_count, count); ++more) {
    if (size / (shard_count / teams) >= kLeastExpertChannels) break;
    if (shard_count % more == 0) teams = more;
  }
  const int team_size = shard_count / teams;
  return {Share(count, 1, rank / team_size, teams),
          Share(size, kSplitUnit, rank % team_size, team_size)};
}

int ShardSlice::MostKvHeads(int query_heads, int kv_heads) const {
  int most = 0;
  for (ShardSlice other{0, shard_count}; other.rank < shard_count; ++other.rank) {
    most = std::max(most, other.Heads(query_heads, kv_heads).kv_heads.size());
  }
  return most;
}

absl::Status CheckShardCount(const ModelConfig& config, int shard_count) {
  int most = std::min(config.query_heads, config.vocab_size);
  for (const LayerSpec& layer : config.layers) {
    if (layer.mlp.size > 0) most = std::min(most, layer.mlp.size);
    if (layer.experts) most = std::min(most, layer.experts->size);
    if (!layer.recurrence) continue;
    const auto* delta_net = std::get_if<DeltaNetSpec>(&*layer.recurrence);
    most = std::min(
        most, delta_net != nullptr ? delta_net->value_heads : config.hidden_size / kSplitUnit);
  }
  if (shard_count <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("a model with ", config.query_heads,
                                                 " query heads cannot be split over ", shard_count,
                                                 " shards; use --num-shard ", most, " or fewer"));
}

}  // namespace nybble::load
