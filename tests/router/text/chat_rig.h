// A chat's way through the engine, with a given text in place of a model's answer.

#ifndef NYBBLE_TESTS_ROUTER_TEXT_CHAT_RIG_H_
#define NYBBLE_TESTS_ROUTER_TEXT_CHAT_RIG_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "router/engine/events.h"
#include "router/engine/request.h"
#include "router/text/chat/chat_template.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble {

// Its tokens are the bytes and every format's markers, which are special where some published
// tokenizer has them so.
class ChatRig {
 public:
  // The last two are the values of --chat-format and --reasoning-format.
  explicit ChatRig(std::string_view template_source, std::string_view chat_format = "",
                   std::string_view reasoning_format = "");

  const chat::ChatTemplate& chat_template() const { return template_; }
  std::string Render(chat::Chat chat) const;

  absl::StatusOr<engine::ValidRequest> Validate(chat::Chat chat,
                                                engine::RawParameters parameters = {}) const;

  static const text::Tokenizer& tokenizer();
  static std::vector<TokenId> Encode(std::string_view text);

  // What a client gets if the model writes `answer` and then EOS. Checks that the events join to
  // the summary, and keep their order.
  static engine::GenerationSummary Decode(const engine::ValidRequest& request,
                                          std::string_view answer);

  // Whether the request's grammar allows `answer` and then EOS.
  static bool Allows(const engine::ValidRequest& request, std::string_view answer);

 private:
  chat::ChatTemplate template_;
};

}  // namespace nybble

#endif  // NYBBLE_TESTS_ROUTER_TEXT_CHAT_RIG_H_
