// The arguments of each back-end operation.
//
// Shapes and addresses are host values. Whatever differs between two steps of one shape (tokens,
// positions, page tables, sampling parameters) is in device buffers, so that a step can be captured
// once and replayed.
#ifndef NYBBLE_KERNELS_OPS_H_
#define NYBBLE_KERNELS_OPS_H_

#include <array>
#include <cstdint>
#include <span>

#include "common/layer_kinds.h"
#include "common/step.h"
#include "kernels/device_memory.h"
#include "kernels/kv_layout.h"
#include "kernels/matrix.h"

namespace nybble {

// One row of a step. The rows of a sequence are adjacent and in order of position.
struct TokenRef {
  int32_t slot = 0;
  int32_t position = 0;
};

// The attention heads of one shard. A shard's first and last KV heads may serve fewer query heads
// than the others, so kernels take ranges and not a ratio.
struct HeadSlice {
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  // [kv_heads + 1]: KV head h serves query heads [first_query[h], first_query[h + 1]).
  DeviceSpan<const int32_t> first_query;
};

// Rows [first_id, first_id + outputs) of an embedding table.
struct TableSlice {
  const Matrix* matrix = nullptr;
  int first_id = 0;
};

// out = tokens[history[slot][position]] + positions[position]. An id outside a slice gives zeros,
// so the sum over all shards is the embedding.
struct EmbedOp {
  DeviceSpan<const TokenRef> rows;
  DeviceTable<const TokenId> history;
  TableSlice tokens;
  TableSlice positions;  // Optional.
  Tensor out;
};

// residual += addend; out = norm(residual) * weight + bias
struct NormOp {
  Tensor residual;
  Tensor addend;  // Optional.
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  DeviceSpan<const float> weight;
  DeviceSpan<const float> bias;  // Optional.
  Tensor out;
};

// out = in * transpose(matrix) + bias. With a quantized matrix, a back end may round `in` to 8 bits
// in blocks of 32 values of one row. `in` has the back end's linear_input_type, as have the outputs
// of NormOp, ActivateOp and AttendOp.
struct LinearOp {
  Tensor in;
  const Matrix* matrix = nullptr;
  DeviceSpan<const float> bias;  // Optional.
  Tensor out;
};

inline constexpr int32_t kPadding = -1;

// out[i] = in[columns[i]] / divisors[columns[i]], or 0 for kPadding. Both are inputs of linears.
struct GatherOp {
  Tensor in;
  DeviceSpan<const int32_t> columns;
  DeviceSpan<const float> divisors;  // Optional.
  Tensor out;
};

// out = activation(in), or if `in` is twice as wide, activation(left half) * right half.
struct ActivateOp {
  Tensor in;
  Activation activation = Activation::kSilu;
  Tensor out;
};

// sum += addend
struct AddOp {
  Tensor sum;
  Tensor addend;
};

// The rotation of each row's position, computed once a step for all layers.
struct RotationsOp {
  DeviceSpan<const TokenRef> rows;
  DeviceSpan<const float> frequencies;  // [head_size / 2]
  Tensor out;                           // fp32 [rows][cosines, sines]
  float scale = 1;
};

// An RMS norm of each query and key head, in place.
struct HeadNormOp {
  HeadSlice heads;
  Tensor qkv;
  float epsilon = 0;
  DeviceSpan<const float> query_weight;  // [head_size]
  DeviceSpan<const float> key_weight;
};

// Rotates the queries in place, writes the rotated keys and the values to their open pages, and
// seals the pages that this fills. Numbers saturate at kLargestCached.
struct WriteKvOp {
  DeviceSpan<const TokenRef> rows;
  HeadSlice heads;
  Tensor qkv;        // [rows][queries, keys, values], each [heads][head_size]
  Tensor rotations;  // Optional.
  KvView cache;
};

// Causal attention of each row over its sequence, with scores scaled by 1 / sqrt(head_size).
struct AttendOp {
  DeviceSpan<const TokenRef> rows;
  HeadSlice heads;
  Tensor qkv;
  KvView cache;
  Tensor out;      // [rows][query_heads][head_size]
  int window = 0;  // If not 0, a query sees this many positions, its own included.
  // Optional, [query_heads]: ALiBi. A scaled score loses slope * the key's distance from the query.
  DeviceSpan<const float> slopes;
};

// Attention over some of the positions gives the unnormalized output, then the peak score in units
// of log2, and the sum of weights. Such results merge.
constexpr int PartialFloats(int head_size) { return head_size + 4; }

// A step's rows as the host knows them, from which a back end may plan the AttendOps that follow.
struct AttentionOutline {
  std::span<const TokenRef> rows;
  std::span<const int32_t> first_query;  // As in HeadSlice.
  int head_size = 0;
  int window = 0;  // The widest of any layer.
};

// A row of a step whose logits are needed.
struct ScoredRow {
  int32_t row = 0;
  TokenRef token;
  int32_t samples =
      0;  // 1 at the end of the history and of its drafts, 0 where the next token is known.
};

// out[i] = in[scored[i].row]. The tensors do not overlap.
struct SelectRowsOp {
  DeviceSpan<const ScoredRow> scored;
  Tensor in;
  Tensor out;
};

// SamplingParams in a fixed size.
struct SlotSampling {
  // Whether anything changes the logits after a history of `length` tokens.
  constexpr bool AdjustsLogits(int length) const {
    return knobs.HasPenalties() || bias_count > 0 || knobs.no_repeat_ngram_size > 0 ||
           banned_count > 0 || BansStopTokens(length);
  }
  constexpr bool BansStopTokens(int length) const {
    return length - prompt_length < min_new_tokens;
  }

  SamplingKnobs knobs;
  uint32_t choice_index = 0;
  uint64_t seed = 0;
  int32_t prompt_length = 0;
  int32_t min_new_tokens = 0;
  int32_t top_n = 0;  // At most the size of the vocabulary.
  int32_t stop_count = 0;
  std::array<TokenId, kMaxStopTokenIds> stop_token_ids = {};
  int32_t bias_count = 0;  // In the slot's row of SampleOp::biases.
  int32_t only_biased = 0;
  int32_t banned_count = 0;  // In its row of SampleOp::banned.
};

struct RowScore {
  float logprob = 0;
  std::array<TokenLogprob, kMaxTopTokens> top = {};
};

// Chooses or looks up the token after each row, and scores it. Of equal logits, the lower id ranks
// first. A row whose logits are not finite gives id 0 and a NaN log-probability.
struct SampleOp {
  DeviceSpan<const ScoredRow> scored;
  Tensor logits;  // fp32 [scored][vocabulary]
  DeviceSpan<const SlotSampling> slots;
  DeviceTable<const TokenBias> biases;
  DeviceTable<const TokenId> banned;
  DeviceTable<const TokenId> history;
  DeviceSpan<TokenId> ids;      // [scored]
  DeviceSpan<RowScore> scores;  // [scored]
};

// history[slot][position + 1] = ids[i], for the rows that sample.
struct AppendOp {
  DeviceSpan<const ScoredRow> scored;
  DeviceSpan<const TokenId> ids;
  DeviceTable<TokenId> history;
};

}  // namespace nybble

#endif  // NYBBLE_KERNELS_OPS_H_
