// The operations that choose tokens from logits.

#ifndef NYBBLE_KERNELS_OPS_SAMPLING_H_
#define NYBBLE_KERNELS_OPS_SAMPLING_H_

#include <array>
#include <cstdint>

#include "common/base/token_id.h"
#include "common/protocol/sampling.h"
#include "common/protocol/scored_token.h"
#include "common/protocol/token_mask.h"
#include "kernels/formats/device_memory.h"
#include "kernels/ops/rows.h"

namespace nybble::inline ops {

// SamplingParams in a fixed size, as kernels read it. Its long lists lie in SampleOp's tables.
struct SlotSampling {
  // Whether anything changes the logits after a history of `length` tokens.
  constexpr bool AdjustsLogits(int length) const {
    return knobs.HasPenalties() || bias_count > 0 || knobs.no_repeat_ngram_size > 0 ||
           knobs.no_prompt_ngram_size > 0 || banned_count > 0 || sequence_bias_count > 0 ||
           BansStopTokens(length);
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
  int32_t bias_count = 0;  // The entries of `logit_bias`, first in the slot's SampleOp::biases.
  int32_t only_biased = 0;
  int32_t banned_count = 0;         // In the slot's row of SampleOp::banned.
  int32_t sequence_bias_count = 0;  // The entries of `sequence_bias`, which follow `logit_bias`.
};

struct RowScore {
  float logprob = 0;
  std::array<TokenLogprob, kMaxTopTokens> top = {};
};

inline constexpr int32_t kNoMask = -1;

// Chooses or looks up the token after each row, and scores it. Of equal logits, the lower id ranks
// first. A row whose logits are not finite gives id 0 and a NaN log-probability.
//
// A token outside the row's mask is never chosen, even if all within it are banned. Masks do not
// change the scores.
struct SampleOp {
  // Null if the row has no mask.
  constexpr const uint32_t* MaskOf(size_t row) const {
    const bool has_mask = row < mask_of_row.size && mask_of_row.data[row] != kNoMask;
    return has_mask ? masks.Row(mask_of_row.data[row]) : nullptr;
  }

  DeviceSpan<const ScoredRow> scored;
  Tensor logits;  // fp32 [scored][vocabulary]
  DeviceSpan<const SlotSampling> slots;
  DeviceTable<const TokenBias> biases;
  DeviceTable<const TokenId> banned;
  DeviceTable<const TokenId> history;
  DeviceSpan<TokenId> ids;                // [scored]
  DeviceSpan<RowScore> scores;            // [scored]
  DeviceSpan<const int32_t> mask_of_row;  // A row of `masks`, or kNoMask. It may end early.
  DeviceTable<const uint32_t> masks;
};

// history[slot][position + 1] = ids[i], for the rows that sample.
struct AppendOp {
  DeviceSpan<const ScoredRow> scored;
  DeviceSpan<const TokenId> ids;
  DeviceTable<TokenId> history;
};

}  // namespace nybble::inline ops

#endif  // NYBBLE_KERNELS_OPS_SAMPLING_H_
