// The operations of attention: RoPE, writing to the KV cache, and reading it.

#ifndef NYBBLE_KERNELS_OPS_ATTENTION_H_
#define NYBBLE_KERNELS_OPS_ATTENTION_H_

#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <span>

#include "common/model/layer_kinds.h"
#include "kernels/formats/device_memory.h"
#include "kernels/formats/kv_layout.h"
#include "kernels/ops/rows.h"

namespace nybble::inline ops {

// The attention heads of one shard. A shard's first and last KV heads may serve fewer query heads
// than the others, so kernels take ranges and not a ratio.
struct HeadSlice {
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  // [kv_heads + 1]: KV head h serves query heads [first_query[h], first_query[h + 1]).
  DeviceSpan<const int32_t> first_query;
};

// The cosines and sines of RoPE at each row's position, times `scale`. They are computed once a
// step, for all the layers with these frequencies. RoPE turns the first `rotary` channels of a
// head, which is an even number up to the head size.
struct RotationsOp {
  DeviceSpan<const TokenRef> rows;
  DeviceSpan<const float> frequencies;  // [rotary / 2], in radians per position.
  Tensor out;                           // fp32 [rows][rotary]: the cosines, then the sines.
  float scale = 1;
};

// An RMS norm of each query head and each key head, in place.
struct HeadNormOp {
  // How many of the heads of `qkv`, from the first, are normalized.
  constexpr int NormalizedHeads() const {
    return heads.query_heads + (queries_only ? 0 : heads.kv_heads * (norms_values ? 2 : 1));
  }
  // Null for a value head.
  constexpr const float* WeightOf(int head) const {
    if (head < heads.query_heads) return query_weight.data;
    return head < heads.query_heads + heads.kv_heads ? key_weight.data : nullptr;
  }

  HeadSlice heads;
  Tensor qkv;  // As in WriteKvOp.
  float epsilon = 0;
  DeviceSpan<const float> query_weight;  // [head_size]
  DeviceSpan<const float> key_weight;    // [head_size]
  bool queries_only = false;             // `qkv` has no keys and no values.
  bool norms_values = false;             // Each value head is normalized too, without a weight.
};

// Rotates the queries in place, writes the rotated keys and the values to their open pages, and
// seals the pages that this fills. Cached numbers saturate at kLargestCached.
struct WriteKvOp {
  constexpr int RotatedPairs() const { return rotations.data == nullptr ? 0 : rotations.cols / 2; }

  DeviceSpan<const TokenRef> rows;
  HeadSlice heads;
  Tensor qkv;  // fp32 [rows][queries, keys, values], each [heads][head_size]
  // Optional: the output of a RotationsOp, whose `cols` is `rotary`. Channel i turns with channel
  // i + rotary / 2, and the channels from `rotary` on stay as they are.
  Tensor rotations;
  KvView cache;

  // Unless it is 0, queries are multiplied by
  // 1 + query_growth * ln(1 + floor(position / query_growth_length)).
  float query_growth = 0;
  int query_growth_length = 0;

  // For a layer that reads another layer's keys and values: `qkv` holds only queries, and the cache
  // is not touched. `heads` is the same as in that other layer.
  bool queries_only = false;
};

// Causal attention of each row over its sequence. A score is query . key times `score_scale`, and
// is then capped, biased by ALiBi and masked, in that order.
//
// With a window, a page that lies wholly before the window of a sequence's first row is not
// touched, and nor are its entries in the page tables.
struct AttendOp {
  DeviceSpan<const TokenRef> rows;
  HeadSlice heads;
  Tensor qkv;  // Only the queries are read, and it need not have more.
  KvView cache;
  Tensor out;      // [rows][query_heads][head_size]
  int window = 0;  // If not 0, a query sees this many positions, its own included.
  // Optional, [query_heads]: ALiBi. A scaled score loses slope * the key's distance from the query.
  DeviceSpan<const float> slopes;

  std::optional<float> score_scale;  // By default, 1 / sqrt(head_size).
  float score_cap = 0;               // Unless it is 0, a score becomes cap * tanh(score / cap).
  int kind = 0;                      // The index of this layer's outline in Backend::PlanAttention.
  // Optional, [query_heads]: a score that joins each softmax as it is, and has no value to add.
  DeviceSpan<const float> sinks;
};

// What the tuned kernels multiply a query by, so that its scores are in units of log2.
inline float QueryScale(const AttendOp& op) {
  return static_cast<float>(op.score_scale ? std::numbers::log2e * *op.score_scale
                                           : std::numbers::log2e / std::sqrt(op.heads.head_size));
}

// The floats of a partial result, which is attention over only some of the positions: the output
// before its division by the sum of weights, then the largest score in units of log2, then that
// sum, then padding. Partial results of one query can be merged.
constexpr int PartialFloats(int head_size) { return head_size + 4; }

// What the host knows of the AttendOps of one kind of layer in a step. A back end may divide their
// work from this, once for all those layers.
struct AttentionOutline {
  std::span<const TokenRef> rows;
  std::span<const int32_t> first_query;  // As in HeadSlice.
  int head_size = 0;
  int window = 0;  // As in AttendOp.
};

}  // namespace nybble::inline ops

#endif  // NYBBLE_KERNELS_OPS_ATTENTION_H_
