// Writes the responses of Anthropic's /v1/messages.

#ifndef NYBBLE_ROUTER_API_ANTHROPIC_ANSWERS_H_
#define NYBBLE_ROUTER_API_ANTHROPIC_ANSWERS_H_

#include <memory>
#include <optional>
#include <string>

#include "router/api/http/generate_call.h"

namespace nybble::anthropic {

// An answer that is cut before `max_tokens` has filled the context.
std::unique_ptr<http_api::AnswerFormat> MakeMessageFormat(std::optional<int> max_tokens,
                                                          std::string model_name);

}  // namespace nybble::anthropic

#endif  // NYBBLE_ROUTER_API_ANTHROPIC_ANSWERS_H_
