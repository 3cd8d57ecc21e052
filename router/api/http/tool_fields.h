// Reads a tool's definition, which the dialects spell alike.
#ifndef NYBBLE_ROUTER_API_HTTP_TOOL_FIELDS_H_
#define NYBBLE_ROUTER_API_HTTP_TOOL_FIELDS_H_

#include <string>
#include <string_view>

#include "common/base/json_cursor.h"
#include "router/text/chat/chat.h"

namespace nybble::http_api {

// `function` has `name`, and may have `description`, `strict` and a schema under `schema_key`.
inline chat::Tool ReadTool(const JsonCursor& function, std::string_view schema_key = "parameters") {
  const JsonCursor schema = function[schema_key];
  if (schema.is_set() && !schema.is_object()) schema.Reject("an object");
  return {.name = function["name"].Required().Or(std::string()),
          .description = function["description"].Or(std::string()),
          .parameters = schema.is_object() ? schema.json().dump() : "",
          .strict = function["strict"].Or(false)};
}

// The arguments of a call in a history, given as an object or as its JSON text.
inline std::string ReadArguments(const JsonCursor& arguments) {
  return arguments.is_object() ? arguments.json().dump() : arguments.Or(std::string());
}

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_TOOL_FIELDS_H_
