#include "router/api/responses/output_item.h"

#include "common/base/json.h"

namespace nybble::responses {
namespace {

// The grammar has held the arguments to this one string.
std::string CustomInput(std::string_view arguments) {
  const absl::StatusOr<Json> object = ParseRequestJson(arguments, "");
  const bool has_input =
      object.ok() && object->contains(kCustomInput) && object->at(kCustomInput).is_string();
  return has_input ? object->at(kCustomInput).get<std::string>() : std::string(arguments);
}

}  // namespace

OutputItem::OutputItem(const http_api::AnswerPart& part, const ClientTools& client_tools)
    : kind_(part.kind), call_id_(part.call_id), tool_{.name = part.name} {
  const auto found = client_tools.find(part.name);
  if (kind_ == Kind::kCall && found != client_tools.end()) tool_ = found->second;
  id_ = http_api::RandomId(spelling().id_prefix);
}

void OutputItem::Finish(const http_api::AnswerPart& part) {
  text_.clear();
  JsonWriter json(text_);
  is_custom_call() ? json.Value(CustomInput(part.text)) : json.Value(part.text);
  is_finished_ = true;
  is_cut_ = part.is_cut;
}

void OutputItem::Write(JsonWriter& json) const {
  const std::string_view ending = is_cut_ ? "incomplete" : "completed";
  json.Object([&] {
    json.Member("id", id_);
    json.Member("type", spelling().type);
    json.Member("status", is_finished_ ? ending : "in_progress");
    if (has_content()) {
      is_message() ? json.Member("role", "assistant") : json.Key("summary").List([] {});
      json.Key("content").List([&] {
        if (is_finished_) WriteContent(json);
      });
    } else {
      json.Member("call_id", call_id_);
      json.Member("name", tool_.name);
      if (!tool_.space.empty()) json.Member("namespace", tool_.space);
      json.Key(text_key()).Raw(text_);
    }
  });
}

void OutputItem::WriteContent(JsonWriter& json) const {
  json.Object([&] {
    json.Member("type", is_message() ? "output_text" : "reasoning_text");
    json.Key("text").Raw(text_);
    if (!is_message()) return;
    json.Key("annotations").List([] {});
    json.Key("logprobs").List([] {});
  });
}

OutputItem::Spelling OutputItem::spelling() const {
  if (kind_ == Kind::kReasoning) return {"reasoning", "rs_", "text", "response.reasoning_text"};
  if (is_message()) return {"message", "msg_", "text", "response.output_text"};
  if (is_custom_call())
    return {"custom_tool_call", "ctc_", "input", "response.custom_tool_call_input"};
  return {"function_call", "fc_", "arguments", "response.function_call_arguments"};
}

}  // namespace nybble::responses
