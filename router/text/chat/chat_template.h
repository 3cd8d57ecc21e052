// Turns a conversation into a prompt, as transformers' apply_chat_template does.
#ifndef NYBBLE_ROUTER_TEXT_CHAT_CHAT_TEMPLATE_H_
#define NYBBLE_ROUTER_TEXT_CHAT_CHAT_TEMPLATE_H_

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/text/chat/chat.h"
#include "router/text/chat/history.h"
#include "router/text/chat/model_format.h"
#include "router/text/chat/turn_markers.h"
#include "router/text/jinja/template.h"

namespace nybble::chat {

// By variable, such as "bos_token".
using SpecialTokens = std::map<std::string, std::string>;

// NOT_FOUND, with the cause unless that is empty.
absl::Status NoChatTemplate(std::string_view cause);

// Immutable, so any number of threads may share one.
class ChatTemplate {
 public:
  // These refuse every conversation: the model has no template, or its files cannot be used.
  ChatTemplate() : template_(NoChatTemplate("")) {}
  explicit ChatTemplate(absl::Status problem) : template_(std::move(problem)) {}

  ChatTemplate(jinja::Template parsed, SpecialTokens special_tokens, TurnMarkers turn_markers = {},
               ModelFormat model_format = {});

  const ModelFormat& model_format() const { return model_format_; }
  const SpecialTokens& special_tokens() const { return special_tokens_; }

  std::string source() const { return template_.ok() ? template_->source() : ""; }

  // OK, or why every conversation is refused.
  const absl::Status& status() const { return template_.status(); }

  // Refuses a chat that offers tools to a model which cannot call them.
  absl::Status CheckTakesTools(const Chat& chat) const;

  // `chat` has at least one message. Errors may quote the conversation.
  absl::StatusOr<jinja::Text> Render(Chat chat) const;

  // Lets only the template write control tokens in `prompt`, which must outlive the result.
  text::TokenGuard GuardFor(const jinja::Text& prompt) const {
    return {.authored = prompt.authored(), .markers = turn_markers_.ids};
  }

 private:
  Omissions FindOmissions() const;

  absl::StatusOr<jinja::Template> template_;
  SpecialTokens special_tokens_;
  TurnMarkers turn_markers_;
  ModelFormat model_format_;
  Omissions omissions_;
};

}  // namespace nybble::chat

#endif  // NYBBLE_ROUTER_TEXT_CHAT_CHAT_TEMPLATE_H_
