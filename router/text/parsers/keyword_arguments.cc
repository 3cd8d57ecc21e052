#include "router/text/parsers/keyword_arguments.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "router/text/parsers/parameter_type.h"

namespace nybble::parsers {
namespace {

using tags::Literal;
using tags::Matching;
using tags::Optional;
using tags::Tag;
using tags::Then;

Tag Comma() { return Matching(", "); }

class KeywordGrammar {
 public:
  KeywordGrammar(const Tag& as_json, grammar::Strictness strictness)
      : root_(as_json.at("json_schema")),
        definitions_(MemberOf(root_, "$defs")),
        definition_bytes_(definitions_.dump().size()),
        strictness_(strictness) {
    for (const auto& item : as_json.items()) {
      if (item.key() != "json_schema") options_[item.key()] = item.value();
    }
  }

  Tag Write() {
    std::vector<Tag> forms;
    for (const Json* object : Alternatives(root_, definitions_)) {
      forms.push_back(Then(Literal("("), Arguments(*object), Literal(")")));
    }
    return tags::Choice(std::move(forms));
  }

  // The end of an error's message. Empty if all is well.
  const std::string& problem() const { return problem_; }

 private:
  void CannotEnforce(std::string_view keyword) {
    const std::string words = absl::StrCat(
        "has `", keyword, "` at its top, which cannot be enforced in this model's form of calls");
    if (strictness_ == grammar::Strictness::kStrict) {
      problem_ = words;
    } else {
      LOG_FIRST_N(WARNING, 1) << "A tool's schema " << words;
    }
  }

  Tag Value(const Json& schema) {
    Tag as_json = options_;
    Json& alone = as_json["json_schema"] = schema;
    if (absl::StrContains(schema.dump(), R"("$ref")")) {
      copied_bytes_ += definition_bytes_;
      if (copied_bytes_ > grammar::kMaxGrammarBytes) {
        problem_ = "has too many references for this model's form of calls";
        return as_json;
      }
      alone["$defs"] = definitions_;
    }
    std::vector<Tag> forms = tags::ListOf(std::move(as_json));
    for (const Json* alternative : Alternatives(schema, definitions_)) {
      const Json& type = MemberOf(*alternative, "type");
      if (type == "boolean" || alternative->empty()) forms.push_back(tags::Regex("True|False"));
      if (type == "null" || alternative->empty()) forms.push_back(Literal("None"));
    }
    return tags::Choice(std::move(forms));
  }

  Tag Arguments(const Json& object) {
    for (const char* keyword : {"enum", "minProperties", "maxProperties", "propertyNames"}) {
      if (object.contains(keyword)) CannotEnforce(keyword);
    }
    if (!MemberOf(object, "properties").empty()) return Declared(object);
    const Json* values = &MemberOf(object, "additionalProperties");
    if (const Json& by_name = MemberOf(object, "patternProperties"); !by_name.empty()) {
      CannotEnforce("patternProperties");
      values = &by_name.front();
    }
    if (*values == false) return nullptr;
    Tag item = Then(tags::Regex("[A-Za-z_][A-Za-z0-9_]*="),
                    Value(values->is_object() ? *values : Json::object()));
    Tag others = tags::Repeated(Then(Comma(), item));
    return Optional(Then(std::move(item), std::move(others)));
  }

  // Arguments before the first required one bring the comma after them, and later ones the comma
  // before. If none is required, any one may end the list, which keeps the grammar's size linear.
  Tag Declared(const Json& object) {
    absl::flat_hash_set<std::string_view> required;
    for (const Json& name : MemberOf(object, "required")) {
      required.insert(name.get_ref<const std::string&>());
    }
    std::vector<Tag> parts;
    std::vector<Tag> last;
    bool follows_required = false;
    for (const auto& [name, schema] : object.at("properties").get_ref<const Json::object_t&>()) {
      Tag item = Then(Literal(absl::StrCat(name, "=")), Value(schema));
      if (required.empty()) last.push_back(item);
      const bool is_required = required.contains(name);
      if (follows_required) {
        item = Then(Comma(), std::move(item));
      } else if (!is_required) {
        item = Then(std::move(item), Comma());
      }
      parts.push_back(is_required ? std::move(item) : Optional(std::move(item)));
      follows_required = follows_required || is_required;
    }
    parts.push_back(Optional(tags::Choice(std::move(last))));
    return tags::Sequence(std::move(parts));
  }

  const Json& root_;
  const Json& definitions_;
  Tag options_;  // A node of JSON, less its schema.
  size_t definition_bytes_;
  size_t copied_bytes_ = 0;  // Each value that has a reference needs the definitions.
  grammar::Strictness strictness_;
  std::string problem_;
};

}  // namespace

absl::StatusOr<Tag> KeywordArgumentsTag(const Tag& as_json, grammar::Strictness strictness,
                                        std::string_view field) {
  KeywordGrammar keywords(as_json, strictness);
  Tag tag = keywords.Write();
  if (keywords.problem().empty()) return tag;
  return absl::InvalidArgumentError(absl::StrCat("`", field, "` ", keywords.problem()));
}

}  // namespace nybble::parsers
