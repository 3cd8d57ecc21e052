#include "router/text/parsers/tool_spec.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "router/text/parsers/keyword_arguments.h"

namespace nybble::parsers {
namespace {

std::string_view StyleOf(Notation notation) {
  switch (notation) {
    case Notation::kQwenXml:
      return "qwen_xml";
    case Notation::kGlmXml:
      return "glm_xml";
    case Notation::kGemma:
      return "gemma";
    default:
      return "json";
  }
}

// Calls `visit` with each subschema that the member `key` of `schema` lists or names.
void ForEachIn(Json& schema, std::string_view key, void (*visit)(Json&)) {
  if (!schema.contains(key)) return;
  for (Json& subschema : schema.at(key)) visit(subschema);
}

// A grammar fixes the order of properties, and Gemma's template shows and writes them sorted. In
// another order, the model would find that it had passed an argument which it meant to give.
void SortProperties(Json& schema) {
  if (!schema.is_object()) return;
  for (const char* key : {"properties", "anyOf", "prefixItems", "$defs"}) {
    ForEachIn(schema, key, SortProperties);
  }
  for (const char* key : {"items", "additionalProperties"}) {
    if (schema.contains(key)) SortProperties(schema.at(key));
  }
  if (!schema.contains("properties")) return;
  std::vector<std::pair<std::string, Json>> members;
  for (auto& [name, value] : schema.at("properties").get_ref<Json::object_t&>()) {
    members.emplace_back(name, std::move(value));
  }
  std::ranges::stable_sort(members, {},
                           [](const auto& member) { return absl::AsciiStrToLower(member.first); });
  Json& sorted = schema.at("properties") = Json::object();
  for (auto& [name, value] : members) AppendMember(sorted, name, std::move(value));
}

// Qwen's templates write an argument that is no string, list or object as Python prints it.
void AllowPythonWords(Json& value) {
  ForEachIn(value, "anyOf", AllowPythonWords);
  if (!value.contains("type")) return;
  if (value.at("type") == "boolean") {
    value = {{"enum", Json::array({true, false, "True", "False"})}};
  } else if (value.at("type") == "null") {
    value = {{"enum", Json::array({nullptr, "None"})}};
  }
}

void AllowPythonWordsInArguments(Json& arguments) {
  ForEachIn(arguments, "anyOf", AllowPythonWordsInArguments);
  ForEachIn(arguments, "properties", AllowPythonWords);
}

}  // namespace

absl::StatusOr<ToolSpec> MakeToolSpec(std::string name, Json schema, Notation notation,
                                      grammar::Strictness strictness, std::string_view field) {
  Json& type = schema["type"];
  if (!type.is_null() && std::find(type.begin(), type.end(), "object") == type.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("`", field, "` must be the schema of an object"));
  }
  type = "object";
  ToolSpec tool{.name = std::move(name)};
  ABSL_ASSIGN_OR_RETURN(tool.arguments,
                        grammar::FormatOfSchema(schema, field, strictness, StyleOf(notation)));
  Json& enforced = tool.arguments.at("json_schema");
  if (TagsOf(notation) != nullptr) tool.schema = enforced;
  if (notation == Notation::kGemma) SortProperties(enforced);
  if (notation == Notation::kQwenXml) AllowPythonWordsInArguments(enforced);
  if (notation == Notation::kPython) {
    ABSL_ASSIGN_OR_RETURN(tool.arguments, KeywordArgumentsTag(tool.arguments, strictness, field));
  }
  return tool;
}

}  // namespace nybble::parsers
