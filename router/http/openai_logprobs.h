// Writes log-probabilities in the two shapes that OpenAI's routes have.
#ifndef NYBBLE_ROUTER_HTTP_OPENAI_LOGPROBS_H_
#define NYBBLE_ROUTER_HTTP_OPENAI_LOGPROBS_H_

#include <cstddef>
#include <span>

#include "common/step.h"
#include "router/api/events.h"
#include "router/json/writer.h"
#include "router/text/tokenizer.h"

namespace nybble {

// A view of one token of a choice.
struct ScoredPosition {
  const TextToken* token;
  std::span<const TokenLogprob> top;
  size_t offset = 0;  // In characters of the prompt as it was sent, plus the output.
};

void WriteChatLogprobs(std::span<const ScoredPosition> positions, const Tokenizer& tokenizer,
                       JsonWriter& json);
void WriteCompletionLogprobs(std::span<const ScoredPosition> positions, const Tokenizer& tokenizer,
                             JsonWriter& json);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_OPENAI_LOGPROBS_H_
