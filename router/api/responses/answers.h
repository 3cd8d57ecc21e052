// Writes the responses of OpenAI's /v1/responses.

#ifndef NYBBLE_ROUTER_API_RESPONSES_ANSWERS_H_
#define NYBBLE_ROUTER_API_RESPONSES_ANSWERS_H_

#include <cstddef>
#include <memory>
#include <string>

#include "common/base/json_cursor.h"
#include "router/api/http/generate_call.h"
#include "router/api/responses/toolbox.h"

namespace nybble::responses {

// A response repeats its request's settings, and a stream does so three times. Those that would
// pass this many bytes in all, such as very long instructions, are given as their defaults.
inline constexpr size_t kMaxRepeatedBytes = size_t{64} << 10;

// Copies what it needs of `body`, the request.
std::unique_ptr<http_api::AnswerFormat> MakeResponseFormat(const JsonCursor& body,
                                                           ClientTools client_tools,
                                                           std::string model_name);

}  // namespace nybble::responses

#endif  // NYBBLE_ROUTER_API_RESPONSES_ANSWERS_H_
