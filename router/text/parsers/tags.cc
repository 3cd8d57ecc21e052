#include "router/text/parsers/tags.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace nybble::parsers::tags {
namespace {

// Enough for what models write between their markers, and too little to spend tokens on.
constexpr std::string_view kLittleSpace = R"([ \n]{0,2})";

Tag Node(std::string_view type, std::string_view key, Json value) {
  Tag node = Json::object();
  node["type"] = type;
  node[key] = std::move(value);
  return node;
}

Tag Group(std::string_view type, std::vector<Tag> members) {
  std::erase_if(members, [](const Tag& member) { return member.is_null(); });
  if (members.empty()) return nullptr;
  if (members.size() == 1) return std::move(members.front());
  return Node(type, "elements", Json(std::move(members)));
}

std::string Escaped(char byte) { return absl::StrFormat("\\x%02x", byte); }

std::string RegexUnlike(const std::vector<std::string>& prefixes) {
  std::map<char, std::vector<std::string>> rests;
  for (const std::string& prefix : prefixes) rests[prefix[0]].push_back(prefix.substr(1));
  std::string others;
  std::string followed;
  for (const auto& [first, of_first] : rests) {
    others += Escaped(first);
    if (std::ranges::count(of_first, "") > 0) continue;
    absl::StrAppend(&followed, "|", Escaped(first), RegexUnlike(of_first));
  }
  return absl::StrCat("([^", others, "]", followed, ")");
}

}  // namespace

Tag Literal(std::string_view text) {
  return text.empty() ? Tag() : Node("const_string", "value", text);
}

Tag Regex(std::string_view pattern) { return Node("regex", "pattern", pattern); }

Tag Matching(Pattern pattern) {
  std::vector<Tag> parts;
  while (!pattern.empty()) {
    const size_t fixed = std::min(pattern.find_first_of(" \n#"), pattern.size());
    if (fixed > 0) {
      parts.push_back(Literal(pattern.substr(0, fixed)));
    } else {
      parts.push_back(Regex(pattern[0] == '#' ? "[0-9A-Za-z]" : kLittleSpace));
    }
    pattern.remove_prefix(std::max<size_t>(fixed, 1));
  }
  return Sequence(std::move(parts));
}

Tag MatchingAny(std::span<const Pattern> patterns) {
  std::vector<Tag> alternatives;
  for (const Pattern pattern : patterns) alternatives.push_back(Matching(pattern));
  return Choice(std::move(alternatives));
}

Tag AnyText(std::span<const std::string> excluded) {
  // One that contains another adds nothing, and XGrammar's search goes wrong where they overlap.
  Json shortest = Json::array();
  for (const std::string& text : excluded) {
    const auto is_part = [&](const std::string& other) {
      return other != text && absl::StrContains(text, other);
    };
    if (std::ranges::any_of(excluded, is_part)) continue;
    if (std::find(shortest.begin(), shortest.end(), text) == shortest.end())
      shortest.push_back(text);
  }
  return Node("any_text", "excludes", std::move(shortest));
}

Tag StartUnlike(const std::vector<std::string>& prefixes) { return Regex(RegexUnlike(prefixes)); }

Tag Sequence(std::vector<Tag> parts) { return Group("sequence", std::move(parts)); }
Tag Choice(std::vector<Tag> alternatives) { return Group("or", std::move(alternatives)); }

Tag Optional(Tag content) {
  return content.is_null() ? Tag() : Node("optional", "content", std::move(content));
}

Tag Repeated(Tag content) { return Node("star", "content", std::move(content)); }

}  // namespace nybble::parsers::tags
