// Builds the nodes of XGrammar's structural tags, which it calls formats.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_TAGS_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_TAGS_H_

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/json.h"
#include "router/text/parsers/chat_format.h"

namespace nybble::parsers::tags {

// Null stands for no text at all in a sequence, and for an alternative that does not exist in a
// choice. A sequence or choice of nothing else is null itself.
using Tag = Json;

Tag Literal(std::string_view text);
Tag Regex(std::string_view pattern);
Tag Matching(Pattern pattern);
Tag MatchingAny(std::span<const Pattern> patterns);

// Any text that contains none of `excluded`.
Tag AnyText(std::span<const std::string> excluded);

// The start of any text, up to its first character that rules out all of `prefixes`. These are
// ASCII.
Tag StartUnlike(const std::vector<std::string>& prefixes);

Tag Sequence(std::vector<Tag> parts);
Tag Choice(std::vector<Tag> alternatives);
Tag Optional(Tag content);
Tag Repeated(Tag content);  // Any number of times.

// These move their arguments, which a list in braces would copy.
template <typename... Tags>
std::vector<Tag> ListOf(Tags... tags) {
  std::vector<Tag> list;
  (list.push_back(std::move(tags)), ...);
  return list;
}

template <typename... Tags>
Tag Then(Tags... parts) {
  return Sequence(ListOf(std::move(parts)...));
}

template <typename... Tags>
Tag Either(Tags... alternatives) {
  return Choice(ListOf(std::move(alternatives)...));
}

}  // namespace nybble::parsers::tags

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_TAGS_H_
