// Rewrites a JSON schema in the part of the language that XGrammar really enforces.
//
// XGrammar passes over much in silence: the keywords beside $ref, enum or anyOf, an allOf of
// several parts, a required name without a schema, lengths beside a pattern, and more. The
// rewritten schema has none of those. Every value that it allows is valid under the original,
// though not the reverse: it keeps the declared order of properties, for one, and adds none unless
// the schema invites them.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_WRITER_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_WRITER_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "router/text/grammar/constraint.h"

namespace nybble::grammar {

inline constexpr int kMaxSchemaDepth = 128;  // Of subschemas, through references too.

// How a value is written.
enum class Notation {
  kJson,
  kXmlArguments,  // An object, with a pair of tags around each member.
  kXmlValue,      // One such member: a bare string, or else JSON.
  kGemma,         // Like JSON, but with bare names, and strings between markers.
};

// An error's message continues the name of the client's field. `bytes` is the schema's size as
// text.
absl::StatusOr<Json> RewriteSchema(const Json& schema, size_t bytes, Notation notation,
                                   Strictness strictness);

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_WRITER_H_
