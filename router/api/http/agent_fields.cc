#include "router/api/http/agent_fields.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "router/api/http/model_choice.h"
#include "router/api/http/shared_fields.h"

namespace nybble::http_api {
namespace {

constexpr size_t kMaxTypeBytesShown = 48;

}  // namespace

engine::RawRequest ReadAgentRequest(const JsonCursor& body, std::string_view max_tokens,
                                    RequestFields& fields, const engine::ServerInfo& info) {
  engine::RawRequest request{.parameters = {.model_defaults = true, .samples_by_default = true}};
  engine::RawParameters& raw = request.parameters;
  ReadSharedFields(fields, info.limits, request);
  ChooseModel(fields["model"], info, raw.adapter_id);
  if (!fields["do_sample"].Or(true)) raw.knobs["temperature"] = 0;
  if (raw.top_n_tokens != 0) {
    RefuseField(body[request.names.top_n_tokens], "/v1/chat/completions has log-probabilities");
  }
  if (const JsonCursor most = body[max_tokens]; most.is_set()) {
    most.Read(raw.max_new_tokens);
    request.names.max_new_tokens = max_tokens;
  }
  // Any other value stays where validation refuses it.
  if (raw.max_new_tokens >= std::max(1, raw.min_new_tokens))
    raw.usual_new_tokens = std::exchange(raw.max_new_tokens, std::nullopt);

  chat::Chat& chat = request.prompt.emplace<chat::Chat>();
  if (const JsonCursor variables = fields["chat_template_kwargs"]; variables.is_set())
    chat.chat_template_kwargs = variables.json().dump();
  if (const int budget = fields["thinking_token_budget"].Or(-1); budget >= 0)
    chat.reasoning_budget = budget;
  return request;
}

void ReadOutputFormat(const JsonCursor& format, engine::RawParameters& raw) {
  if (!format.is_set()) return;
  const std::string type = format["type"].Required().Or(std::string());
  if (type == "text") return;
  if (raw.constraint)
    format.Fail(absl::StrCat("and `", raw.constraint->field, "` exclude each other"));
  if (type == "json_object") {
    raw.constraint = {.kind = grammar::Constraint::Kind::kJsonObject,
                      .field = std::string(format.path())};
  } else if (type == "json_schema") {
    const JsonCursor schema = format["schema"].Required();
    raw.constraint = {.kind = grammar::Constraint::Kind::kJsonSchema,
                      .text = schema.json().dump(),
                      .field = std::string(schema.path())};
  } else {
    RefuseType(format, "it may be text, json_object or json_schema");
  }
}

void RefuseField(const JsonCursor& field, std::string_view reason) {
  if (!field.is_off()) field.Fail(absl::StrCat("is not supported: ", reason));
}

void RefuseType(const JsonCursor& object, std::string_view reason) {
  const std::string type = object["type"].Required().Or(std::string());
  object.Fail(absl::StrCat("is of type ", type.substr(0, kMaxTypeBytesShown),
                           ", which is not supported: ", reason));
}

}  // namespace nybble::http_api
