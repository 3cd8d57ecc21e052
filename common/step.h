// The unit of work that the router hands to the shards, and its result.
#ifndef NYBBLE_COMMON_STEP_H_
#define NYBBLE_COMMON_STEP_H_

#include <cstdint>
#include <vector>

namespace nybble {

using TokenId = int32_t;

inline constexpr int kPageTokens = 64;
inline constexpr int kNoPage = -1;
inline constexpr TokenId kNoToken = -1;

// Limits that size the shards' buffers.
inline constexpr int kMaxTopTokens = 20;
inline constexpr int kMaxStopTokenIds = 128;  // A request's own plus the model's EOS ids.
inline constexpr int kMaxLogitBiases = 1024;
inline constexpr int kMaxBannedIds = 8192;  // In SamplingParams::banned, with its separators.

struct TokenBias {
  TokenId id = 0;
  float bias = 0;  // Added to the token's logit.
};

// The numbers that shape a choice of token. Every default switches its stage off. The struct
// travels whole from the router's table (router/api/knobs.cc) to the kernels.
struct SamplingKnobs {
  float temperature = 0;  // 0 is greedy.
  int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;  // As a share of the likeliest token's probability.
  float typical_p = 1;
  float repetition_penalty = 1;  // Over the prompt and the output.
  float frequency_penalty = 0;   // Over the output only, as is the presence penalty.
  float presence_penalty = 0;
  int32_t no_repeat_ngram_size = 0;  // Bans what would repeat so many tokens of prompt or output.

  constexpr bool HasPenalties() const {
    return repetition_penalty != 1 || frequency_penalty != 0 || presence_penalty != 0;
  }
};

// Applied in this order: penalties, biases, bans, temperature, top-k, top-p, min-p, typical-p.
struct SamplingParams {
  SamplingKnobs knobs;
  uint64_t seed = 0;  // The draw for a token depends on (seed, choice_index, position) alone.
  uint32_t choice_index = 0;
  int32_t min_new_tokens = 0;  // Until the output is this long, stop tokens cannot be sampled.
  std::vector<TokenId> stop_token_ids;
  int32_t top_n = 0;                  // Alternatives to report with each scored row.
  std::vector<TokenBias> logit_bias;  // Each id at most once.
  bool only_biased = false;           // No token outside `logit_bias` may be chosen.
  // Runs of tokens that may not be completed, each followed by kNoToken.
  std::vector<TokenId> banned;
};

// Puts a sequence into a slot, replacing whatever was there. Slots need no release.
struct Admission {
  int32_t slot = 0;
  std::vector<TokenId> tokens;  // The prompt, then any output from before a preemption.
  int32_t prompt_length = 0;
  SamplingParams sampling;
};

// Says where a sequence keeps positions [index * kPageTokens, (index + 1) * kPageTokens). It is
// sent with the first step of the sequence that needs it, and again after the page has moved.
//
// Tokens are written to the 16-bit `open_page`. With a quantized cache, the step that fills the
// page also seals it into `sealed_page`, and later steps do not read its open page. Page 0, and
// every page of an fp16 cache, is never sealed: it has kNoPage here and stays open.
//
// A full page, which may be another sequence's too, has only the one place where it is read.
struct PageAssignment {
  int32_t index = 0;
  int32_t open_page = kNoPage;
  int32_t sealed_page = kNoPage;
  int32_t host_page = kNoPage;
};

// Copies a full page between the tiers. On the device it is a sealed page, or of an fp16 cache, an
// open one.
struct PageMove {
  int32_t device_page = 0;
  int32_t host_page = 0;
  bool to_host = false;
};

// Runs positions [position, position + token_count) of a slot's history through the model.
//
// Each of the last `scored_rows` of them yields one ScoredToken, for the position after it. Where
// the history has a token there, that token is scored. At the end of the history a token is sampled
// and appended, so the next step can run it before the router has seen it.
//
// `drafts` guess what follows a single row at the end of the history. Each runs as one more row,
// within the same page and never as its last, and samples too. The history is then right up to the
// first token that differs from its draft, and the slot's next step begins with that token.
struct SequenceStep {
  int32_t slot = 0;
  int32_t position = 0;
  int32_t token_count = 0;
  int32_t scored_rows = 0;
  std::vector<PageAssignment> pages;
  std::vector<TokenId> drafts;
};

// Decodes and prefill chunks together, unpadded. A slot appears at most once in `sequences`. Steps
// run in order, so a slot or page that one step uses last may be given out again in the next.
struct Step {
  uint64_t id = 0;
  std::vector<Admission> admissions;
  std::vector<SequenceStep> sequences;
  std::vector<PageMove> moves;    // In order, before anything else.
  bool reads_host_pages = false;  // Whether any of the sequences has one.
};

struct TokenLogprob {
  TokenId id = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

// Log-probabilities are the model's own, before penalties, temperature and filters. A NaN `logprob`
// means that the row's logits were not finite; other sequences are not affected.
struct ScoredToken {
  TokenId id = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // The `top_n` likeliest, best first.

  bool operator==(const ScoredToken&) const = default;
};

struct StepResult {
  uint64_t id = 0;
  std::vector<ScoredToken> tokens;  // Every scored row and draft, in the order of Step::sequences.
};

}  // namespace nybble

#endif  // NYBBLE_COMMON_STEP_H_
