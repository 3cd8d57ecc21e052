// A tool that an answer may call, with its schema turned into a grammar.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_TOOL_SPEC_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_TOOL_SPEC_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "router/text/grammar/constraint.h"
#include "router/text/parsers/chat_format.h"
#include "router/text/parsers/tags.h"

namespace nybble::parsers {

struct ToolSpec {
  std::string name;
  tags::Tag arguments;
  // Only for the XML notations, whose parser needs it: the schema as it is enforced. That has no
  // references above or at the level of the arguments, and no other combination than anyOf.
  Json schema;
};

// `schema` is an object. An error begins with `field`, the schema's place in the request.
absl::StatusOr<ToolSpec> MakeToolSpec(std::string name, Json schema, Notation notation,
                                      grammar::Strictness strictness, std::string_view field);

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_TOOL_SPEC_H_
