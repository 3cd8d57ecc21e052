// Reads the bodies of Anthropic's routes.

#ifndef NYBBLE_ROUTER_API_ANTHROPIC_REQUESTS_H_
#define NYBBLE_ROUTER_API_ANTHROPIC_REQUESTS_H_

#include "common/base/json_cursor.h"
#include "router/api/http/generate_call.h"
#include "router/api/http/served_model.h"

namespace nybble::anthropic {

// For /v1/messages and its count_tokens. The call has one request. Errors are recorded in `body`.
http_api::GenerateCall ReadMessagesCall(const JsonCursor& body, const http_api::ServedModel& model);

}  // namespace nybble::anthropic

#endif  // NYBBLE_ROUTER_API_ANTHROPIC_REQUESTS_H_
