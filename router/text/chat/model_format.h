// Settles in which format a model calls tools and reasons, and finds that format's tokens.

#ifndef NYBBLE_ROUTER_TEXT_CHAT_MODEL_FORMAT_H_
#define NYBBLE_ROUTER_TEXT_CHAT_MODEL_FORMAT_H_

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/token_id.h"
#include "router/text/parsers/chat_format.h"
#include "router/text/parsers/reply_spec.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::chat {

// What --chat-format and --reasoning-format ask for. Unset leaves it to the template, and null
// means none.
struct FormatOverrides {
  std::optional<const parsers::CallFormat*> calls;
  std::optional<const parsers::ReasoningFormat*> reasoning;
};

// Empty values count as "auto". An error names the flag, and lists what it takes.
absl::StatusOr<FormatOverrides> ReadFormatFlags(std::string_view chat_format,
                                                std::string_view reasoning_format);

struct ModelFormat {
  parsers::ChatFormat format;
  std::vector<parsers::Marker> markers;
  std::optional<TokenId> end_of_calls;  // CallFormat::end_token, if the tokenizer has it.
};

ModelFormat FindModelFormat(std::string_view template_source, const FormatOverrides& overrides,
                            const text::Tokenizer& tokenizer);

}  // namespace nybble::chat

#endif  // NYBBLE_ROUTER_TEXT_CHAT_MODEL_FORMAT_H_
