// The grammar of a Python call's arguments, for which XGrammar has no style of its own.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_KEYWORD_ARGUMENTS_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_KEYWORD_ARGUMENTS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "router/text/grammar/constraint.h"
#include "router/text/parsers/tags.h"

namespace nybble::parsers {

// `as_json` is what FormatOfSchema made of the arguments' schema. Values stay JSON, which Python
// reads alike, except that an argument itself may be True, False or None. An error begins with
// `field`.
absl::StatusOr<tags::Tag> KeywordArgumentsTag(const tags::Tag& as_json,
                                              grammar::Strictness strictness,
                                              std::string_view field);

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_KEYWORD_ARGUMENTS_H_
