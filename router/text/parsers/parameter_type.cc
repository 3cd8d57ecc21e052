#include "router/text/parsers/parameter_type.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "router/text/parsers/scanning.h"
#include "router/text/parsers/value_reader.h"

namespace nybble::parsers {
namespace {

// `json` is a valid value.
int KindOf(std::string_view json) {
  switch (json[0]) {
    case '"':
      return ParameterType::kString;
    case '[':
      return ParameterType::kList;
    case '{':
      return ParameterType::kObject;
    case 'n':
      return ParameterType::kNull;
    case 't':
    case 'f':
      return ParameterType::kBoolean;
    default:
      return json.find_first_of(".eE") == std::string_view::npos ? ParameterType::kInteger
                                                                 : ParameterType::kFraction;
  }
}

int KindsNamed(const Json& type) {
  constexpr std::pair<const char*, int> kNames[] = {
      {"string", ParameterType::kString},
      {"integer", ParameterType::kInteger},
      {"number", ParameterType::kInteger | ParameterType::kFraction},
      {"boolean", ParameterType::kBoolean},
      {"null", ParameterType::kNull},
      {"array", ParameterType::kList},
      {"object", ParameterType::kObject}};
  for (const auto& [name, kinds] : kNames) {
    if (type == name) return kinds;
  }
  return ParameterType::kAny;
}

}  // namespace

const Json& MemberOf(const Json& object, std::string_view key) {
  static const Json& none = *new Json;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

std::vector<const Json*> Alternatives(const Json& schema, const Json& definitions) {
  std::vector<const Json*> found;
  std::vector<const Json*> open = {&schema};
  absl::flat_hash_set<std::string_view> followed;
  while (!open.empty()) {
    const Json& next = *open.back();
    open.pop_back();
    if (const Json& reference = MemberOf(next, "$ref"); reference.is_string()) {
      const std::string_view name =
          absl::StripPrefix(reference.get_ref<const std::string&>(), "#/$defs/");
      if (followed.insert(name).second) open.push_back(&MemberOf(definitions, name));
    } else if (next.contains("anyOf")) {
      for (const Json& branch : next.at("anyOf")) open.push_back(&branch);
    } else {
      found.push_back(&next);
    }
  }
  return found;
}

ParameterType::ParameterType(const Json& root, std::string_view key) {
  for (const Json* object : Alternatives(root)) {
    const Json& declared = MemberOf(MemberOf(*object, "properties"), key);
    const Json& schema = declared.is_null() ? MemberOf(*object, "additionalProperties") : declared;
    if (schema.is_object()) Add(schema);
  }
  if (kinds_ == 0) Add(Json::object());
}

void ParameterType::Add(const Json& schema) {
  const auto add_listed = [this](const Json& value) {
    if (value.is_string()) listed_strings_.emplace_back(value.get_ref<const std::string&>());
    kinds_ |= value.is_string() ? int{kString} : KindOf(value.dump());
  };
  for (const Json* alternative : Alternatives(schema)) {
    if (alternative->contains("const")) {
      add_listed(alternative->at("const"));
    } else if (alternative->contains("enum")) {
      for (const Json& value : alternative->at("enum")) add_listed(value);
    } else {
      const int kinds = KindsNamed(MemberOf(*alternative, "type"));
      kinds_ |= kinds;
      if ((kinds & kString) != 0 && !alternative->contains("pattern")) is_free_text_ = true;
    }
  }
}

std::string ParameterType::ToJson(std::string_view text) const {
  std::string json;
  auto listed = std::ranges::find(listed_strings_, text);
  if (listed == listed_strings_.end() && !is_free_text_) {
    listed = std::ranges::find(listed_strings_, Trimmed(text), Trimmed);
  }
  if (listed != listed_strings_.end()) {
    AppendQuoted(*listed, json);
    return json;
  }
  const std::string ended = absl::StrCat(text, " ");  // A number needs something after it.
  std::string_view rest = ended;
  if (ValueReader(Notation::kJson).Read(rest, json) == Scan::kDone && Trimmed(rest).empty() &&
      MayBe(KindOf(json) & ~kString)) {
    return json;
  }
  json.clear();
  AppendQuoted(is_free_text_ ? text : Trimmed(text), json);
  return json;
}

}  // namespace nybble::parsers
