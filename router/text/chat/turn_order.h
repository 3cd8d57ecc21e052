// Puts a chat's messages into an order of turns that its template takes.

#ifndef NYBBLE_ROUTER_TEXT_CHAT_TURN_ORDER_H_
#define NYBBLE_ROUTER_TEXT_CHAT_TURN_ORDER_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "router/text/chat/chat.h"
#include "router/text/chat/history.h"
#include "router/text/parsers/chat_format.h"

namespace nybble::chat {

// A message, with what is known of it only from the others.
struct Entry {
  ChatMessage message;
  std::vector<Json> arguments;       // Of each call.
  std::optional<size_t> answers_to;  // For a result: its call's index in the message before.
};

// Every call gets an id, and every result its call's id and name. No text moves ahead of the turn
// before its own, so a growing history keeps its cached prefix. `format` may be null. An error
// names the call whose arguments are at fault.
absl::StatusOr<std::vector<Entry>> ArrangeTurns(std::vector<ChatMessage> messages,
                                                const parsers::CallFormat* format,
                                                Omissions omissions);

}  // namespace nybble::chat

#endif  // NYBBLE_ROUTER_TEXT_CHAT_TURN_ORDER_H_
