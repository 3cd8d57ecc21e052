#include "router/api/responses/input.h"

#include <string>
#include <string_view>

#include "common/base/json_writer.h"
#include "router/api/http/agent_fields.h"
#include "router/api/http/field_table.h"
#include "router/api/http/tool_fields.h"

namespace nybble::responses {
namespace {

using http_api::AppendText;
using http_api::TypeOf;

enum class Media { kRefused, kLeftOut };

// `content` is a string or a list of parts.
std::string ReadText(const JsonCursor& content, Media media = Media::kRefused) {
  if (!content.is_list()) return content.Or(std::string());
  std::string text;
  content.ForEachItem([&](const JsonCursor& part) {
    const std::string type = TypeOf(part, "text");
    if (type == "text" || type.ends_with("_text")) {
      AppendText(text, part["text"].Required().String());
    } else if (type == "refusal") {
      AppendText(text, part["refusal"].Required().String());
    } else if (media == Media::kLeftOut && (type == "input_image" || type == "input_file")) {
      AppendText(text, http_api::kMediaLeftOut);
    } else {
      http_api::RefuseType(part, http_api::kOnlyText);
    }
  });
  return text;
}

void ReadMessage(const JsonCursor& item, http_api::Conversation& conversation) {
  const std::string role = item["role"].Required().Or(std::string());
  http_api::RefuseField(item["tool_calls"], "each call is an item of type function_call");
  const std::string text = ReadText(item["content"].Required());
  if (role == "user") {
    conversation.AddUser(text);
  } else if (role == "assistant") {
    AppendText(conversation.AssistantTurn().content, text);
  } else if (role == "system" || role == "developer") {
    conversation.AddSystem(text);
  } else {
    item["role"].Fail("must be user, assistant, system or developer");
  }
}

// Only the model that wrote an `encrypted_content` can read it.
void ReadReasoning(const JsonCursor& item, http_api::Conversation& conversation) {
  std::string text = ReadText(item["content"]);
  if (text.empty()) text = ReadText(item["summary"]);
  if (text.empty()) return;
  chat::ChatMessage& turn = conversation.AssistantTurn();
  AppendText(turn.reasoning ? *turn.reasoning : turn.reasoning.emplace(), text);
}

std::string CustomArguments(const JsonCursor& input) {
  std::string arguments;
  JsonWriter json(arguments);
  json.Object([&] { json.Member(kCustomInput, input.Required().String()); });
  return arguments;
}

void ReadItem(const JsonCursor& item, http_api::Conversation& conversation, Toolbox& toolbox) {
  const std::string type = TypeOf(item, "message");
  if (type == "message") {
    ReadMessage(item, conversation);
  } else if (type == "reasoning") {
    ReadReasoning(item, conversation);
  } else if (type == "function_call" || type == "custom_tool_call") {
    conversation.AssistantTurn().tool_calls.push_back(
        {.id = item["call_id"].Required().Or(std::string()),
         .name = ReadModelsName(item),
         .arguments = type == "function_call" ? http_api::ReadArguments(item["arguments"])
                                              : CustomArguments(item["input"])});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    conversation.AddResult(item["call_id"].Or(std::string()),
                           ReadText(item["output"].Required(), Media::kLeftOut));
  } else if (type == "additional_tools") {
    toolbox.Add(item["tools"]);
  } else if (type == "item_reference") {
    http_api::RefuseType(item, "Nybble stores nothing; set `store` to false, and send the item");
  } else {
    http_api::RefuseType(item, "Nybble takes messages, reasoning, and calls with their outputs");
  }
}

}  // namespace

void ReadInput(const JsonCursor& input, http_api::Conversation& conversation, Toolbox& toolbox) {
  if (input.is_string()) {
    conversation.AddUser(input.String());
    return;
  }
  if (input.is_set() && !input.is_list()) input.Reject("a string or a list");
  input.ForEachItem([&](const JsonCursor& item) { ReadItem(item, conversation, toolbox); });
}

}  // namespace nybble::responses
