#include "router/engine/request_size.h"

#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "router/engine/prompt.h"

namespace nybble::engine {
namespace {

template <typename Item>
size_t FlatBytes(const std::vector<Item>& items) {
  return items.size() * sizeof(Item);
}

template <typename List>
size_t NestedBytes(const std::vector<List>& lists) {
  size_t bytes = FlatBytes(lists);
  for (const List& list : lists) bytes += list.size() * sizeof(typename List::value_type);
  return bytes;
}

}  // namespace

size_t BytesOf(const Prompt& prompt) {
  const auto* ids = std::get_if<std::vector<TokenId>>(&prompt);
  return ids != nullptr ? FlatBytes(*ids) : PromptSize(prompt);
}

size_t BytesOf(const RawRequest& request) {
  const RawParameters& raw = request.parameters;
  return sizeof(request) + BytesOf(request.prompt) + request.authorization.size() +
         NestedBytes(raw.stop) + NestedBytes(raw.bad_words) + NestedBytes(raw.bad_words_ids) +
         FlatBytes(raw.logit_bias) + FlatBytes(raw.allowed_token_ids) +
         (raw.constraint ? raw.constraint->text.size() + NestedBytes(raw.constraint->choices) : 0);
}

size_t BytesOf(const TokenEvent& event) {
  // The text is also in the token, and in the summary that is being gathered.
  size_t bytes =
      sizeof(event) + 3 * (event.text.size() + event.reasoning.size()) + FlatBytes(event.top);
  for (const ToolCallPiece& piece : event.calls) {
    bytes += sizeof(piece) + 3 * (piece.name.size() + piece.arguments.size());
  }
  if (event.echo) bytes += FlatBytes(event.echo->tokens) + NestedBytes(event.echo->top);
  if (event.summary) {
    const GenerationSummary& summary = *event.summary;
    bytes += summary.generated_text.size() + summary.reasoning.size() + FlatBytes(summary.prefill);
    for (const chat::ToolCall& call : summary.tool_calls) bytes += call.arguments.size();
  }
  return bytes;
}

size_t BytesOfSequence(const ValidRequest& request) {
  constexpr size_t kPromptTokenBytes = sizeof(TokenId) + 1;  // With its share of a page's key.
  constexpr size_t kSearchBytes = 1 + sizeof(size_t);        // For each byte of a stop string.
  const SamplingParams& sampling = request.sampling;
  size_t token_bytes = kPromptTokenBytes;
  if (request.echo || request.score_prompt) token_bytes += sizeof(TextToken);
  if (request.echo && request.score_prompt) {
    token_bytes += sizeof(std::vector<TokenLogprob>) + sampling.top_n * sizeof(TokenLogprob);
  }
  return request.prompt.size() * token_bytes + kSearchBytes * NestedBytes(request.stop) +
         FlatBytes(sampling.banned) + FlatBytes(sampling.logit_bias) +
         FlatBytes(sampling.sequence_bias) + (request.cache_salt ? request.cache_salt->size() : 0);
}

int64_t ItemsOf(const TokenEvent& event) {
  int64_t items = 1 + std::ssize(event.top);
  if (event.summary) items += std::ssize(event.summary->prefill);
  if (!event.echo) return items;
  for (const auto& top : event.echo->top) items += std::ssize(top);
  return items + std::ssize(event.echo->tokens);
}

int64_t ItemsOfPrompt(const ValidRequest& request) {
  if (!request.echo && !request.score_prompt) return 0;
  const int alternatives = request.echo && request.score_prompt ? request.sampling.top_n : 0;
  return std::ssize(request.prompt) * (1 + alternatives);
}

absl::Status AnswerTooLarge(int64_t items) {
  return absl::InvalidArgumentError(absl::StrCat(
      "The answer is too large: at most ", kMaxAnswerItems,
      " tokens and alternatives are sent in one piece, and it may come to ", items,
      " or more. Stream it, or ask for fewer tokens, choices, prompts or log-probabilities"));
}

}  // namespace nybble::engine
