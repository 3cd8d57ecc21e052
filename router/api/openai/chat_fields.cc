#include "router/api/openai/chat_fields.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "router/api/http/tool_fields.h"

namespace nybble::openai {
namespace {

using Mode = chat::ToolChoice::Mode;

std::string ReadPart(const JsonCursor& part) {
  if (part.json().is_string()) return part.Or(std::string());
  http_api::RequestFields fields(part);
  const std::string type = fields["type"].Or(std::string("text"));
  if (type != "text" && type != "input_text" && type != "output_text" && type != "refusal") {
    part.Fail(absl::StrCat("is of type ", type.substr(0, 32),
                           ", which is not supported: ", http_api::kOnlyText));
  }
  const JsonCursor text = fields[type == "refusal" ? "refusal" : "text"];
  fields.RefuseUnread();
  return text.Required().Or(std::string());
}

std::string ReadContent(const JsonCursor& content) {
  if (!content.json().is_array()) return content.Or(std::string());
  std::string text;
  std::string_view separator;
  content.ForEachItem([&](const JsonCursor& part) {
    absl::StrAppend(&text, std::exchange(separator, "\n"), ReadPart(part));
  });
  return text;
}

// The `function` of a tool, of a call or of a choice.
JsonCursor FunctionOf(const JsonCursor& object) {
  const JsonCursor type = object["type"];
  if (type.Or(std::string("function")) != "function") {
    type.Fail(R"(must be "function": Nybble has no other kind of tool)");
  }
  return object["function"].Required();
}

std::string NameOf(const JsonCursor& function) {
  return function["name"].Required().Or(std::string());
}

chat::ToolCall ReadCall(const JsonCursor& call) {
  const JsonCursor function = FunctionOf(call);
  return {.id = call["id"].Or(std::string()),
          .name = NameOf(function),
          .arguments = http_api::ReadArguments(function["arguments"])};
}

chat::ChatMessage ReadMessage(const JsonCursor& object) {
  http_api::RequestFields fields(object);
  chat::ChatMessage message{.role = fields["role"].Required().Or(std::string())};
  if (message.role == "developer") message.role = "system";  // OpenAI's newer name for it.
  const JsonCursor content = fields["content"];
  message.content = ReadContent(content);
  if (const std::string refusal = fields["refusal"].Or(std::string()); !refusal.empty()) {
    absl::StrAppend(&message.content, message.content.empty() ? "" : "\n", refusal);
  }
  fields["name"].Read(message.name);
  fields["reasoning_content"].Read(message.reasoning);
  fields["tool_call_id"].Read(message.tool_call_id);
  if (const JsonCursor calls = fields["tool_calls"]; !calls.is_off()) {
    if (message.role != "assistant") calls.Fail("belongs in a message of the assistant");
    calls.ForEachItem(
        [&](const JsonCursor& call) { message.tool_calls.push_back(ReadCall(call)); });
  }
  fields.RefuseUnread();
  if (message.role != "assistant") content.Required();
  return message;
}

chat::ToolChoice ReadAllowedTools(const JsonCursor& allowed) {
  const std::string mode = allowed["mode"].Or(std::string("auto"));
  if (mode != "auto" && mode != "required") allowed["mode"].Fail(R"(must be "auto" or "required")");
  chat::ToolChoice choice{.mode = mode == "auto" ? Mode::kAuto : Mode::kRequired};
  allowed["tools"].Required().ForEachItem(
      [&](const JsonCursor& tool) { choice.allowed.push_back(NameOf(FunctionOf(tool))); });
  if (choice.allowed.empty()) allowed["tools"].Fail("must not be empty");
  return choice;
}

chat::ToolChoice ReadToolChoice(const JsonCursor& field) {
  if (field.is_off()) return {};
  if (field.is_object()) {
    if (field["type"].json() == "allowed_tools") {
      return ReadAllowedTools(field["allowed_tools"].Required());
    }
    return {.mode = Mode::kNamed, .name = NameOf(FunctionOf(field))};
  }
  std::string word = field.Or(std::string("auto"));
  if (word == "auto") return {};
  if (word == "none") return {.mode = Mode::kNone};
  if (word == "required" || word == "any") return {.mode = Mode::kRequired};  // "any" is Mistral's.
  return {.mode = Mode::kNamed, .name = std::move(word)};                     // As in TGI.
}

void ReadTools(http_api::RequestFields& fields, chat::Chat& chat) {
  if (const JsonCursor tools = fields["tools"]; !tools.is_off()) {
    tools.ForEachItem([&](const JsonCursor& tool) {
      chat.tools.push_back(http_api::ReadTool(FunctionOf(tool)));
    });
  }
  chat.tool_choice = ReadToolChoice(fields["tool_choice"]);
  if (chat.tools.empty()) return;
  fields["parallel_tool_calls"].Read(chat.parallel_tool_calls);
  if (const JsonCursor prompt = fields["tool_prompt"]; !prompt.is_off()) {
    prompt.Fail("is not supported: put it into a message");
  }
}

void ReadReasoning(http_api::RequestFields& fields, ChatFields& read) {
  chat::Chat& chat = read.chat;
  fields["reasoning_effort"].Read(chat.reasoning_effort);
  // llama.cpp's words, and Groq's.
  const JsonCursor format = fields["reasoning_format"];
  const std::string word = format.is_off() ? "auto" : format.Or(std::string());
  if (word != "auto" && word != "deepseek" && word != "parsed" && word != "none" && word != "raw" &&
      word != "hidden") {
    format.Fail("must be auto, deepseek, parsed, none, raw or hidden");
  }
  chat.separate_reasoning =
      fields["separate_reasoning"].Or(true) && word != "none" && word != "raw";
  read.shows_reasoning = fields["include_reasoning"].Or(true) && word != "hidden";

  const JsonCursor budget = fields["thinking_token_budget"];
  if (!budget.json().is_number() && budget.is_off()) return;
  if (const int tokens = budget.Or(-1); tokens >= 0) chat.reasoning_budget = tokens;
  const JsonCursor closing = fields["reasoning_budget_message"];
  if (chat.reasoning_budget && !closing.is_off()) {
    closing.Fail("is not supported: a spent budget closes the reasoning with its marker alone");
  }
}

}  // namespace

ChatFields ReadChatFields(http_api::RequestFields& fields) {
  ChatFields read;
  chat::Chat& chat = read.chat;
  fields["messages"].Required().ForEachItem(
      [&](const JsonCursor& message) { chat.messages.push_back(ReadMessage(message)); });
  fields["add_generation_prompt"].Read(chat.add_generation_prompt);
  fields["continue_final_message"].Read(chat.continue_final_message);
  if (const JsonCursor variables = fields["chat_template_kwargs"]; variables.is_set()) {
    chat.chat_template_kwargs = variables.json().dump();
  }
  ReadTools(fields, chat);
  ReadReasoning(fields, read);
  return read;
}

}  // namespace nybble::openai
