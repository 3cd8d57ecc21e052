// The output of a generation, as any transport sends it.
#ifndef NYBBLE_ROUTER_API_EVENTS_H_
#define NYBBLE_ROUTER_API_EVENTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/step.h"

namespace nybble {

// proto/nybble/v1/generation.proto documents the fields of these types.

enum class FinishReason { kLength, kEosToken, kStopSequence };

// As TGI spells it.
constexpr std::string_view FinishReasonName(FinishReason reason) {
  switch (reason) {
    case FinishReason::kLength:
      return "length";
    case FinishReason::kEosToken:
      return "eos_token";
    case FinishReason::kStopSequence:
      return "stop_sequence";
  }
  return "";
}

struct TextToken {
  TokenId id = 0;
  std::string text;
  std::optional<float> logprob;
  bool special = false;
};

struct GenerationSummary {
  FinishReason finish_reason = FinishReason::kLength;
  std::string generated_text;
  int generated_tokens = 0;
  int input_length = 0;
  std::optional<uint64_t> seed;
  std::vector<TextToken> prefill;
};

// One generated token. Events wait in memory for a slow reader, so they are kept small.
struct TokenEvent {
  int index = 0;
  std::string text;
  TextToken token;
  std::vector<TokenLogprob> top;               // DescribeAlternative gives their text.
  std::unique_ptr<GenerationSummary> summary;  // With the last token only.
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_EVENTS_H_
