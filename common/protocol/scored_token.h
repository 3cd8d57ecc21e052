// A token with its log-probability, as the shards report it.

#ifndef NYBBLE_COMMON_PROTOCOL_SCORED_TOKEN_H_
#define NYBBLE_COMMON_PROTOCOL_SCORED_TOKEN_H_

#include <vector>

#include "common/base/token_id.h"

namespace nybble::inline protocol {

inline constexpr int kMaxTopTokens = 20;  // Alternatives that one row can report.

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
  // In a step that embeds: the row's final hidden state, in place of the rest.
  std::vector<float> hidden;

  bool operator==(const ScoredToken&) const = default;
};

}  // namespace nybble::inline protocol

#endif  // NYBBLE_COMMON_PROTOCOL_SCORED_TOKEN_H_
