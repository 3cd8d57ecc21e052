// Works out from a chat how its answer is to be held and taken apart.

#ifndef NYBBLE_ROUTER_ENGINE_REPLY_PLAN_H_
#define NYBBLE_ROUTER_ENGINE_REPLY_PLAN_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/engine/request.h"
#include "router/text/chat/chat.h"
#include "router/text/chat/chat_template.h"
#include "router/text/parsers/reply_spec.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::engine {

// The checks of a chat's tools, calls and reasoning that need neither the template nor any parsing.
absl::Status CheckToolsAndReasoning(const chat::Chat& chat);

// It takes two steps, because making the prompt consumes the chat, and only the prompt shows
// whether the template has opened the reasoning.
class ReplyPlan {
 public:
  // `request` has been prechecked, and gains the stop token that ends the format's calls. For a
  // prompt that is no chat, the plan does nothing.
  static absl::StatusOr<ReplyPlan> Begin(RawRequest& request,
                                         const chat::ChatTemplate& chat_template);

  // Sets `reply` and `grammar`, where they are needed, in a request that has its prompt and its
  // stop strings.
  absl::Status Finish(const std::optional<grammar::Constraint>& constraint,
                      const text::Tokenizer& tokenizer, ValidRequest& valid) &&;

 private:
  parsers::ReplySpec spec_;
  std::optional<int> budget_;
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_REPLY_PLAN_H_
