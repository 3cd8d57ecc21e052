// Turns a conversation into a prompt, as transformers' apply_chat_template does.
#ifndef NYBBLE_ROUTER_CHAT_CHAT_TEMPLATE_H_
#define NYBBLE_ROUTER_CHAT_CHAT_TEMPLATE_H_

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/chat/chat.h"
#include "router/chat/jinja/template.h"

namespace nybble {

// By variable, such as "bos_token".
using SpecialTokens = std::map<std::string, std::string>;

// Immutable, so any number of threads may share one.
class ChatTemplate {
 public:
  // For a model that has none, which gives NOT_FOUND, or whose files cannot be read.
  ChatTemplate();
  explicit ChatTemplate(absl::Status problem) : template_(std::move(problem)) {}

  ChatTemplate(jinja::Template parsed, SpecialTokens special_tokens)
      : template_(std::move(parsed)), special_tokens_(std::move(special_tokens)) {}

  // OK, or why every conversation is refused.
  const absl::Status& status() const { return template_.status(); }

  // `chat` has at least one message. Errors may quote the conversation.
  absl::StatusOr<std::string> Render(Chat chat) const;

 private:
  absl::StatusOr<jinja::Template> template_;
  SpecialTokens special_tokens_;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_CHAT_CHAT_TEMPLATE_H_
