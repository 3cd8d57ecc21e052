#include "router/api/grpc/scoring.h"

#include <algorithm>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "router/api/grpc/responses.h"
#include "router/engine/field_checks.h"
#include "router/engine/request_size.h"
#include "router/engine/validation.h"

namespace nybble::grpc_api {
namespace {

// Each continuation gets a copy of the prompt, so this comes before any copy is made.
absl::Status CheckContinuations(const engine::Prompt& prompt, const v1::ScoreRequest& message,
                                const engine::RequestLimits& limits) {
  const int count = message.continuations_size();
  if (message.has_input_ids()) {
    return engine::InvalidField("continuations", "are text, and cannot follow `input_ids`");
  }
  ABSL_RETURN_IF_ERROR(
      engine::CheckCount("continuations", count, limits.options.max_client_batch_size));
  if (count * engine::BytesOf(prompt) > engine::kMaxPromptBytesInAll) {
    return engine::InvalidField("continuations",
                                "ask for sequences whose prompts come to more than the limit of ",
                                engine::kMaxPromptBytesInAll >> 20, " MiB");
  }
  for (int i = 0; i < count; ++i) {
    if (!message.continuations(i).empty()) continue;
    return engine::InvalidField(absl::StrCat("continuations[", i, "]"), "must not be empty");
  }
  return absl::OkStatus();
}

void Continue(engine::Prompt& prompt, const std::string& continuation) {
  if (auto* text = std::get_if<std::string>(&prompt)) {
    *text += continuation;
    return;
  }
  auto& chat = std::get<chat::Chat>(prompt);
  if (!chat.continue_final_message || chat.messages.empty()) {
    chat.messages.push_back({.role = "assistant"});
    chat.add_generation_prompt.reset();
    chat.continue_final_message = true;
  }
  chat.messages.back().content += continuation;
}

// Of the tokens from `first` on.
void WriteScore(engine::PromptEcho& echo, size_t first, bool with_alternatives,
                const text::Tokenizer& tokenizer, v1::Score& message) {
  double sum = 0;
  for (size_t i = first; i < echo.tokens.size(); ++i) {
    engine::TextToken& token = echo.tokens[i];
    const std::vector<TokenLogprob>& top = echo.top[i];
    sum += token.logprob.value_or(0);
    if (!top.empty() && (message.greedy() || !message.has_greedy())) {
      message.set_greedy(top.front().id == token.id);
    }
    if (with_alternatives) {
      WriteAlternatives(top, tokenizer, *message.add_top_tokens()->mutable_tokens());
    }
    WriteToken(std::move(token), *message.add_tokens());
  }
  message.set_logprob(sum);
}

}  // namespace

absl::StatusOr<std::vector<engine::RawRequest>> MakeScoringRequests(
    const engine::Prompt& prompt, const v1::ScoreRequest& message,
    const engine::RequestLimits& limits) {
  engine::RawRequest bare{.prompt = prompt,
                          .parameters = {.max_new_tokens = 1,
                                         .top_n_tokens = message.top_n_tokens(),
                                         .decoder_input_details = true,
                                         .cache_salt = message.cache_salt(),
                                         .user = message.user(),
                                         .adapter_id = message.adapter_id(),
                                         .echo = true}};
  ABSL_RETURN_IF_ERROR(engine::CheckParameters(bare.parameters, bare.names, limits));
  if (message.top_n_tokens() == 0 && limits.options.max_top_n_tokens > 0) {
    bare.parameters.top_n_tokens = 1;  // For Score.greedy.
  }
  std::vector<engine::RawRequest> requests;
  if (message.continuations().empty()) {
    requests.push_back(std::move(bare));
    return requests;
  }
  ABSL_RETURN_IF_ERROR(CheckContinuations(prompt, message, limits));
  for (const std::string& continuation : message.continuations()) {
    Continue(requests.emplace_back(bare).prompt, continuation);
  }
  return requests;
}

absl::Status WriteScores(std::vector<engine::ChoiceEvents> sequences,
                         std::span<const TokenId> context, bool with_alternatives,
                         const text::Tokenizer& tokenizer, v1::ScoreResponse& message) {
  for (engine::ChoiceEvents& events : sequences) {
    engine::PromptEcho& echo = *events.front().echo;
    const auto first = std::ranges::mismatch(echo.tokens, context, {}, &engine::TextToken::id).in1;
    if (first == echo.tokens.end()) {
      return engine::InvalidField(absl::StrCat("continuations[", message.scores_size(), "]"),
                                  "adds no token to the prompt");
    }
    WriteScore(echo, first - echo.tokens.begin(), with_alternatives, tokenizer,
               *message.add_scores());
  }
  return absl::OkStatus();
}

}  // namespace nybble::grpc_api
