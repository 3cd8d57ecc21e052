// Turns the text, ids or chat of a request into the tokens that the model is given.

#ifndef NYBBLE_ROUTER_API_PROMPT_H_
#define NYBBLE_ROUTER_API_PROMPT_H_

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/api/events.h"
#include "router/api/request.h"
#include "router/api/request_limits.h"
#include "router/chat/chat_template.h"
#include "router/text/tokenizer.h"

namespace nybble {

inline constexpr size_t kMaxInputBytes = size_t{8} << 20;  // About two million tokens of English.
inline constexpr size_t kMaxTokenizeTokens = size_t{1} << 20;

// Bytes of text, or ids.
size_t PromptSize(const Prompt& prompt);

// The checks that need no tokenizing, and so are quick whatever the prompt's size.
absl::Status PrecheckPrompt(const RawRequest& request, const RequestLimits& limits,
                            const Tokenizer& tokenizer);

// Consumes the request's prompt, which has been prechecked. Takes time in proportion to it, and
// a factor of log n more to truncate a chat.
absl::StatusOr<std::vector<TokenId>> MakePrompt(RawRequest& request, const RequestLimits& limits,
                                                const Tokenizer& tokenizer,
                                                const ChatTemplate& chat_template);

absl::StatusOr<int> MakeMaxNewTokens(const RawParameters& raw, const FieldNames& names,
                                     int prompt_length, const RequestLimits& limits);

absl::StatusOr<Tokenized> TokenizePrompt(TokenizeRequest request, const RequestLimits& limits,
                                         const Tokenizer& tokenizer,
                                         const ChatTemplate& chat_template);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_PROMPT_H_
