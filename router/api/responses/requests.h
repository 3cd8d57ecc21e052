// Reads the body of OpenAI's /v1/responses.

#ifndef NYBBLE_ROUTER_API_RESPONSES_REQUESTS_H_
#define NYBBLE_ROUTER_API_RESPONSES_REQUESTS_H_

#include "common/base/json_cursor.h"
#include "router/api/http/generate_call.h"
#include "router/api/http/served_model.h"

namespace nybble::responses {

// Also for its input_tokens. The call has one request. Errors are recorded in `body`.
http_api::GenerateCall ReadResponseCall(const JsonCursor& body, const http_api::ServedModel& model);

}  // namespace nybble::responses

#endif  // NYBBLE_ROUTER_API_RESPONSES_REQUESTS_H_
