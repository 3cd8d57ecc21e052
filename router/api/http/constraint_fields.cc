#include "router/api/http/constraint_fields.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace nybble::http_api {
namespace {

using Kind = grammar::Constraint::Kind;

class ConstraintReader {
 public:
  std::optional<grammar::Constraint> Take() { return std::move(constraint_); }

  // A schema may be an object or its text. An empty object asks for any JSON.
  void Read(Kind kind, const JsonCursor& field) {
    const bool is_object = kind == Kind::kJsonSchema && field.is_object();
    if (field.is_off() && !is_object) return;
    grammar::Constraint constraint{.kind = kind, .field = std::string(field.path())};
    if (is_object) {
      constraint.text = field.json().dump();
    } else if (kind == Kind::kChoices) {
      field.Read(constraint.choices);
    } else if (kind != Kind::kJsonObject) {
      if (kind == Kind::kJsonSchema && !field.is_string()) field.Reject("an object or a string");
      field.Read(constraint.text);
    }
    if (constraint_) field.Fail(absl::StrCat("cannot be given with `", constraint_->field, "`"));
    constraint_ = std::move(constraint);
  }

  // OpenAI's `response_format`, and TGI's `grammar` and `response_format`, which have a `value`.
  // llama.cpp has a `schema` beside the type, and SGLang a `regex`.
  void ReadTyped(const JsonCursor& field) {
    if (field.is_off()) return;
    const std::string type = field["type"].Required().Or(std::string());
    const JsonCursor value = field["value"];
    if (type == "regex") {
      Read(Kind::kRegex, field.Either("regex", "value").Required());
    } else if (type == "json_schema") {
      const JsonCursor named = field.Either("json_schema", "value");
      if (field["schema"].is_set() && !named.is_set()) {
        Read(Kind::kJsonSchema, field["schema"]);
      } else {
        Read(Kind::kJsonSchema, named.Required()["schema"].Required());
      }
    } else if (type == "json" || type == "json_object") {
      const JsonCursor schema = field.Either("schema", "value");
      schema.is_off() ? Read(Kind::kJsonObject, field) : Read(Kind::kJsonSchema, schema);
    } else if (type != "text") {
      field["type"].Fail("must be text, json_object, json_schema, json or regex");
    }
  }

  // vLLM's.
  void ReadStructuredOutputs(const JsonCursor& field) {
    if (field.is_off()) return;
    Read(Kind::kJsonSchema, field["json"]);
    Read(Kind::kJsonObject, field["json_object"]);
    Read(Kind::kRegex, field["regex"]);
    Read(Kind::kChoices, field["choice"]);
    Read(Kind::kEbnf, field["grammar"]);
    for (const char* name : {"structural_tag", "whitespace_pattern"}) {
      if (!field[name].is_off()) field[name].Fail("is not supported");
    }
  }

 private:
  std::optional<grammar::Constraint> constraint_;
};

}  // namespace

std::optional<grammar::Constraint> ReadConstraint(RequestFields& fields) {
  ConstraintReader reader;
  reader.ReadTyped(fields["response_format"]);
  // TGI's is an object, and llama.cpp's a string.
  const JsonCursor grammar = fields["grammar"];
  grammar.is_object() ? reader.ReadTyped(grammar) : reader.Read(Kind::kEbnf, grammar);
  reader.Read(Kind::kJsonSchema, fields["json_schema"]);
  reader.Read(Kind::kRegex, fields["regex"]);
  reader.Read(Kind::kChoices, fields["guided_choice"]);
  reader.ReadStructuredOutputs(fields["structured_outputs"]);
  return reader.Take();
}

}  // namespace nybble::http_api
