// The output of a generation, as any transport sends it.
#ifndef NYBBLE_ROUTER_ENGINE_EVENTS_H_
#define NYBBLE_ROUTER_ENGINE_EVENTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/token_id.h"
#include "common/protocol/scored_token.h"
#include "router/text/chat/chat.h"
#include "router/text/tokenizer/encoding.h"

namespace nybble::engine {

// proto/nybble/v1/generation.proto documents the fields of these types.

enum class FinishReason {
  kLength,  // Even after whole calls, since more may have been meant to follow.
  kEosToken,
  kStopSequence,
  kToolCalls,  // A chat's answer has ended by itself, after one or more calls.
};

// As TGI spells it.
constexpr std::string_view FinishReasonName(FinishReason reason) {
  switch (reason) {
    case FinishReason::kLength:
      return "length";
    case FinishReason::kEosToken:
      return "eos_token";
    case FinishReason::kStopSequence:
      return "stop_sequence";
    case FinishReason::kToolCalls:
      return "tool_calls";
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
  std::string generated_text;  // The events' `text`, joined.
  std::string reasoning;       // The events' `reasoning`, joined.
  // Only the whole calls. One that was cut short is in the events alone.
  std::vector<chat::ToolCall> tool_calls;
  std::string stop_sequence;  // With kStopSequence, the string that matched.
  int generated_tokens = 0;
  int reasoning_tokens = 0;  // Those of `generated_tokens` that are reasoning or its markers.
  int input_length = 0;
  int cached_tokens = 0;
  std::optional<uint64_t> seed;
  std::vector<TextToken> prefill;
};

struct PromptEcho {
  std::vector<TextToken> tokens;
  std::vector<std::vector<TokenLogprob>> top;  // For each token, if the prompt was scored.
};

// What one token adds to a call. A call's pieces come together, and calls come in order.
struct ToolCallPiece {
  int index = 0;          // Counts the choice's calls, from 0.
  std::string id;         // In a call's first piece, and empty in the others.
  std::string name;       // Likewise. It is whole, and that of a declared tool.
  std::string arguments;  // Those of a whole call join to a JSON object. Valid UTF-8; may be empty.
  bool ends_call = false;  // A call without such a piece was cut short, and the answer with it.
};

// One generated token. Events wait in memory for a slow reader, so they are kept small.
//
// A chat's answer is reasoning, then text, then calls, of which any may be missing. That order
// holds across a choice's events and within each. An event may add to several parts, or to none.
struct TokenEvent {
  int choice = 0;  // Counts a request's sequences, prompt by prompt.
  int index = 0;
  bool ends_request = false;  // Every choice has had its summary.
  // These two are as in the summary, and are set only in a choice's first event.
  int input_length = 0;
  int cached_tokens = 0;
  std::string reasoning;
  std::string text;  // The answer proper, without reasoning, calls and their markers.
  std::vector<ToolCallPiece> calls;
  TextToken token;                   // As the model wrote it, whichever part it belongs to.
  std::vector<TokenLogprob> top;     // DescribeAlternative gives their text.
  std::unique_ptr<PromptEcho> echo;  // With a choice's first token only, if asked for.
  std::unique_ptr<GenerationSummary> summary;  // With a choice's last token only.
};

struct Tokenized {
  std::string text;  // For a chat, what the template made.
  std::vector<TextToken> tokens;
  std::vector<text::ByteSpan> spans;  // In `text`, if asked for.
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_EVENTS_H_
