// Reads the conversation of a request to the Responses API.

#ifndef NYBBLE_ROUTER_API_RESPONSES_INPUT_H_
#define NYBBLE_ROUTER_API_RESPONSES_INPUT_H_

#include "common/base/json_cursor.h"
#include "router/api/http/conversation.h"
#include "router/api/responses/toolbox.h"

namespace nybble::responses {

// `input` is the user's text or a list of items. Errors are recorded in its document.
void ReadInput(const JsonCursor& input, http_api::Conversation& conversation, Toolbox& toolbox);

}  // namespace nybble::responses

#endif  // NYBBLE_ROUTER_API_RESPONSES_INPUT_H_
