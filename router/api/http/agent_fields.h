// What the readers of the Messages and Responses APIs have in common.

#ifndef NYBBLE_ROUTER_API_HTTP_AGENT_FIELDS_H_
#define NYBBLE_ROUTER_API_HTTP_AGENT_FIELDS_H_

#include <string>
#include <string_view>

#include "common/base/json_cursor.h"
#include "router/api/http/request_fields.h"
#include "router/engine/request.h"
#include "router/engine/server_info.h"

namespace nybble::http_api {

// Reads the shared fields, the template's variables and a budget for reasoning. The prompt is a
// chat without messages. `max_tokens` is the route's name for its limit, which is taken as an upper
// bound: agents send one that suits their makers' models, whatever room the context has left.
engine::RawRequest ReadAgentRequest(const JsonCursor& body, std::string_view max_tokens,
                                    RequestFields& fields, const engine::ServerInfo& info);

// `format` has a `type` of "text", "json_object" or "json_schema", and with the last a `schema`.
void ReadOutputFormat(const JsonCursor& format, engine::RawParameters& raw);

// Fails unless `field` is off.
void RefuseField(const JsonCursor& field, std::string_view reason);

// Fails for `object`, whose `type` is one that Nybble does not have.
void RefuseType(const JsonCursor& object, std::string_view reason);

inline std::string TypeOf(const JsonCursor& object, std::string_view fallback = "") {
  return object["type"].Or(std::string(fallback));
}

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_AGENT_FIELDS_H_
