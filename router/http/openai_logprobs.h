// Writes log-probabilities in the two shapes that OpenAI's routes have.
#ifndef NYBBLE_ROUTER_HTTP_OPENAI_LOGPROBS_H_
#define NYBBLE_ROUTER_HTTP_OPENAI_LOGPROBS_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "common/step.h"
#include "router/api/events.h"
#include "router/json/writer.h"
#include "router/text/tokenizer.h"

namespace nybble {

// A view of one token of a choice.
struct ScoredPosition {
  const TextToken* token;
  std::span<const TokenLogprob> top;
  size_t offset = 0;  // In characters of the choice's text.
};

// Appends the tokens of a prompt, whose text is `text`.
void AppendPositions(const PromptEcho& echo, std::string_view text,
                     std::vector<ScoredPosition>& positions);

void WriteChatLogprobs(std::span<const ScoredPosition> positions, const Tokenizer& tokenizer,
                       JsonWriter& json);
void WriteCompletionLogprobs(std::span<const ScoredPosition> positions, const Tokenizer& tokenizer,
                             JsonWriter& json);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_OPENAI_LOGPROBS_H_
