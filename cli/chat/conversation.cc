#include "cli/chat/conversation.h"

#include <algorithm>
#include <cstdio>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/client/printing.h"

namespace nybble::cli {

Chat Conversation::MakeChat(size_t first_turn, const std::string& question) const {
  Chat chat = opening_;
  for (size_t i = first_turn; i < turns_.size(); ++i) {
    chat.messages.push_back({"user", turns_[i].question});
    chat.messages.push_back(turns_[i].answer);
  }
  chat.messages.push_back({"user", question});
  return chat;
}

absl::Status Conversation::Ask(const std::string& question, const std::stop_token& stop) {
  // History gives way until there is room for an answer, but is never asked for more than half.
  const int total = server_.max_total_tokens;
  const int wanted_room = std::min(parameters_.max_new_tokens.value_or(total / 4), total / 2);
  const int longest = std::min(server_.max_input_tokens, total - wanted_room);
  size_t forgotten = 0;
  int length = 0;
  for (;; ++forgotten) {
    ABSL_ASSIGN_OR_RETURN(const Tokenization prompt, client_.Tokenize(MakeChat(forgotten, question),
                                                                      {}, {.stop_token = stop}));
    length = static_cast<int>(prompt.tokens.size());
    if (length <= longest || forgotten == turns_.size()) break;
  }

  Parameters parameters = parameters_;
  if (length < total && parameters.max_new_tokens > total - length)
    parameters.max_new_tokens.reset();
  Message answer{.role = "assistant"};
  const absl::StatusOr<Response> response = PrintStream(
      client_.GenerateStream(MakeChat(forgotten, question), parameters, {.stop_token = stop}),
      answer);
  if (!response.ok() && answer.content.empty()) return response.status();

  turns_.erase(turns_.begin(), turns_.begin() + static_cast<std::ptrdiff_t>(forgotten));
  turns_.push_back({question, std::move(answer)});
  if (forgotten > 0) {
    absl::FPrintF(stderr, "(To fit the context, the model no longer sees the %s.)\n",
                  forgotten == 1 ? "oldest turn" : absl::StrFormat("%d oldest turns", forgotten));
  }
  if (response.ok() && response->finish_reason == FinishReason::kLength) {
    absl::FPrintF(stderr, "(The answer was cut at %d tokens.)\n", response->generated_tokens);
  }
  return response.status();
}

}  // namespace nybble::cli
