// Reads the conversation of a chat completion: its messages, tools and reasoning.

#ifndef NYBBLE_ROUTER_API_OPENAI_CHAT_FIELDS_H_
#define NYBBLE_ROUTER_API_OPENAI_CHAT_FIELDS_H_

#include "router/api/http/request_fields.h"
#include "router/text/chat/chat.h"

namespace nybble::openai {

struct ChatFields {
  chat::Chat chat;
  bool shows_reasoning = true;
};

// Errors are recorded in the document.
ChatFields ReadChatFields(http_api::RequestFields& fields);

}  // namespace nybble::openai

#endif  // NYBBLE_ROUTER_API_OPENAI_CHAT_FIELDS_H_
