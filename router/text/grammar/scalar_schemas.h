// The schemas of numbers and strings that XGrammar really enforces. See schema_writer.h.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_SCALAR_SCHEMAS_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_SCALAR_SCHEMAS_H_

#include <optional>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "router/text/grammar/conjunction.h"
#include "router/text/grammar/pattern.h"
#include "router/text/grammar/schema_context.h"

namespace nybble::grammar {

// Both give nothing if no value is valid.

std::optional<Json> WriteNumberSchema(const Conjunction& schema, SchemaContext& context);

// kPlain is for a string that stands between a chat format's markers, which all begin with "<".
std::optional<Json> WriteStringSchema(const Conjunction& schema, Spelling spelling,
                                      SchemaContext& context);

// The value of `pattern` for a JSON string that matches `regex`, which `node` has under `keyword`.
// Gives nothing if that cannot be enforced.
std::optional<std::string> WriteJsonPattern(std::string_view regex, const SchemaNode& node,
                                            std::string_view keyword, SchemaContext& context);
std::optional<std::string> WriteJsonPattern(const Pattern& pattern);

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_SCALAR_SCHEMAS_H_
