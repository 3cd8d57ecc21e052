// Reads the bodies of OpenAI's routes.
#ifndef NYBBLE_ROUTER_HTTP_OPENAI_REQUESTS_H_
#define NYBBLE_ROUTER_HTTP_OPENAI_REQUESTS_H_

#include "router/api/request.h"
#include "router/http/generate_call.h"
#include "router/http/served_model.h"
#include "router/json/request_field.h"

namespace nybble {

// Errors are recorded in `body`.
GenerateCall ReadChatCall(const RequestField& body, const ServedModel& model);
GenerateCall ReadCompletionCall(const RequestField& body, const ServedModel& model);

// For /chat_tokenize, which takes the body of a chat completion.
TokenizeRequest ReadChat(const RequestField& body);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_OPENAI_REQUESTS_H_
