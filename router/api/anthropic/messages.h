// Reads the conversation of a request to Anthropic's routes.

#ifndef NYBBLE_ROUTER_API_ANTHROPIC_MESSAGES_H_
#define NYBBLE_ROUTER_API_ANTHROPIC_MESSAGES_H_

#include "common/base/json_cursor.h"
#include "router/api/anthropic/toolbox.h"
#include "router/text/chat/chat.h"

namespace nybble::anthropic {

// Reads `system` and `messages` into `chat`, along with any effort that a system message sets. A
// last message of the assistant is continued. Errors are recorded in `body`.
void ReadMessages(const JsonCursor& body, Toolbox& toolbox, chat::Chat& chat);

}  // namespace nybble::anthropic

#endif  // NYBBLE_ROUTER_API_ANTHROPIC_MESSAGES_H_
