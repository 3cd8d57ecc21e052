// Finds the tokens that frame turns although the tokenizer does not call them special.
#ifndef NYBBLE_ROUTER_TEXT_CHAT_TURN_MARKERS_H_
#define NYBBLE_ROUTER_TEXT_CHAT_TURN_MARKERS_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/token_id.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::chat {

struct TurnMarkers {
  std::vector<TokenId> ids;  // Sorted. In a client's text, their names are text.
  // The names of those that lie within a turn, such as "<think>" and "<tool_response>". Clients
  // send these back, so they are tokens in what a speaker says, though not in a tool's result.
  std::vector<std::string> tags;
};

// DeepSeek's "<｜User｜>" is such a token. An added token counts if it looks like markup, and the
// template's `source` spells it, or it names a speaker, or it is a tag of reasoning or tools.
TurnMarkers FindTurnMarkers(std::string_view source, const text::Tokenizer& tokenizer);

}  // namespace nybble::chat

#endif  // NYBBLE_ROUTER_TEXT_CHAT_TURN_MARKERS_H_
