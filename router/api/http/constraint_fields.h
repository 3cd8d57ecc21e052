// Reads the fields by which OpenAI, TGI, vLLM, SGLang and llama.cpp ask for structured output.

#ifndef NYBBLE_ROUTER_API_HTTP_CONSTRAINT_FIELDS_H_
#define NYBBLE_ROUTER_API_HTTP_CONSTRAINT_FIELDS_H_

#include <optional>

#include "router/api/http/request_fields.h"
#include "router/text/grammar/constraint.h"

namespace nybble::http_api {

// A request may have only one of them.
std::optional<grammar::Constraint> ReadConstraint(RequestFields& fields);

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_CONSTRAINT_FIELDS_H_
