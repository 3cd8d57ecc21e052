#include "router/api/anthropic/messages.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "router/api/http/agent_fields.h"
#include "router/api/http/conversation.h"
#include "router/api/http/field_table.h"
#include "router/api/http/tool_fields.h"

namespace nybble::anthropic {
namespace {

using http_api::AppendText;
using http_api::TypeOf;

std::string RequiredText(const JsonCursor& field) { return field.Required().Or(std::string()); }

// Claude Code begins its system prompt with a line for Anthropic's billing. It differs between
// requests, so with it no prefix would be found in the cache.
std::string_view WithoutBillingLine(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const size_t end = text.find('\n');
  return end == std::string_view::npos ? "" : text.substr(end + 1);
}

bool IsTextDocument(const JsonCursor& block) {
  return TypeOf(block) == "document" && TypeOf(block["source"]) == "text";
}

std::string ReadTextDocument(const JsonCursor& block) {
  http_api::RefuseField(block["citations"]["enabled"], "Nybble's answers have no citations");
  std::string text = block["title"].Or(std::string());
  AppendText(text, block["context"].Or(std::string()));
  AppendText(text, RequiredText(block["source"]["data"]));
  return text;
}

// `content` is a string or a list of blocks. Those that are not plain text go to `on_block`.
void ForEachBlock(const JsonCursor& content, absl::FunctionRef<void(std::string_view)> on_text,
                  absl::FunctionRef<void(std::string_view type, const JsonCursor&)> on_block) {
  if (content.is_string()) {
    on_text(content.String());
    return;
  }
  if (content.is_set() && !content.is_list()) content.Reject("a string or a list");
  content.ForEachItem([&](const JsonCursor& block) {
    const std::string type = TypeOf(block);
    if (type == "text") {
      on_text(block["text"].Required().String());
    } else if (IsTextDocument(block)) {
      on_text(ReadTextDocument(block));
    } else {
      on_block(type, block);
    }
  });
}

void RefuseBlock(std::string_view type, const JsonCursor& block) {
  const bool is_medium = type == "image" || type == "document";
  http_api::RefuseType(block, is_medium ? http_api::kOnlyText : "Nybble has no such block here");
}

class MessagesReader {
 public:
  MessagesReader(Toolbox& toolbox, chat::Chat& chat) : toolbox_(toolbox), chat_(chat) {}

  void Read(const JsonCursor& system, const JsonCursor& messages) && {
    conversation_.AddSystem(ReadSystem(system));
    size_t users_ahead = 0;
    messages.ForEachItem([&](const JsonCursor& message) {
      if (RequiredText(message["role"]) == "user") ++users_ahead;
    });
    messages.ForEachItem([&](const JsonCursor& message) {
      const std::string role = RequiredText(message["role"]);
      if (role == "user") {
        --users_ahead;
        ReadUser(message["content"].Required());
      } else if (role == "assistant") {
        ReadAssistant(message["content"].Required());
      } else if (role == "system") {
        ReadSystemMessage(message, /*is_past=*/users_ahead > 0);
      } else {
        message["role"].Fail("must be user, assistant or system");
      }
    });
    chat_.messages = std::move(conversation_).Finish();
  }

 private:
  std::string ReadSystem(const JsonCursor& content) {
    std::string text;
    ForEachBlock(
        content, [&](std::string_view part) { AppendText(text, WithoutBillingLine(part)); },
        [&](std::string_view type, const JsonCursor& block) {
          if (type == "tool_addition" || type == "tool_removal") {
            AppendText(text, ChangeTool(block["tool"].Required(), type == "tool_removal"));
          } else {
            RefuseBlock(type, block);
          }
        });
    return text;
  }

  std::string ChangeTool(const JsonCursor& tool, bool removes) {
    const std::string type = TypeOf(tool);
    if (type == "tool_definition" && !removes) return toolbox_.Add(tool["definition"]);
    if (type != "tool_reference") http_api::RefuseType(tool, "Nybble connects to no MCP server");
    return removes ? toolbox_.Remove(tool["name"]) : toolbox_.Load(tool["name"]);
  }

  void ReadSystemMessage(const JsonCursor& message, bool is_past) {
    message["output_config"]["effort"].Read(chat_.reasoning_effort);
    const std::string text = ReadSystem(message["content"]);
    const bool is_cleared = is_past && message["clear_at"].Or(std::string()) == "next_user_message";
    if (!is_cleared) conversation_.AddSystem(text);
  }

  void ReadUser(const JsonCursor& content) {
    std::string text;
    bool has_results = false;
    ForEachBlock(
        content,
        [&](std::string_view part) {
          if (has_results && part.starts_with(http_api::kReminderTag)) {
            conversation_.AddReminder(part);
          } else {
            AppendText(text, part);
          }
        },
        [&](std::string_view type, const JsonCursor& block) {
          if (type != "tool_result") RefuseBlock(type, block);
          has_results = true;
          conversation_.AddResult(RequiredText(block["tool_use_id"]), ReadResult(block));
        });
    if (!has_results || !text.empty()) conversation_.AddUser(text);
  }

  std::string ReadResult(const JsonCursor& result) {
    std::string text;
    ForEachBlock(
        result["content"], [&](std::string_view part) { AppendText(text, part); },
        [&](std::string_view type, const JsonCursor& block) {
          if (type == "tool_reference") {
            AppendText(text, toolbox_.Load(block["tool_name"]));
          } else if (type == "image" ||
                     (type == "document" && TypeOf(block["source"]) != "content")) {
            AppendText(text, http_api::kMediaLeftOut);
          } else {
            RefuseBlock(type, block);
          }
        });
    return result["is_error"].Or(false) ? "Error: " + text : text;
  }

  void ReadAssistant(const JsonCursor& content) {
    chat::ChatMessage& turn = conversation_.AssistantTurn();
    ForEachBlock(
        content, [&](std::string_view part) { AppendText(turn.content, part); },
        [&](std::string_view type, const JsonCursor& block) {
          if (type == "tool_use") {
            turn.tool_calls.push_back({.id = RequiredText(block["id"]),
                                       .name = RequiredText(block["name"]),
                                       .arguments = http_api::ReadArguments(block["input"])});
          } else if (type == "thinking") {
            const std::string thought = block["thinking"].Or(std::string());
            if (!thought.empty() && !turn.reasoning) turn.reasoning.emplace();
            if (!thought.empty()) AppendText(*turn.reasoning, thought);
          } else if (type != "redacted_thinking") {  // Only the model that wrote it can read it.
            RefuseBlock(type, block);
          }
        });
  }

  Toolbox& toolbox_;
  chat::Chat& chat_;
  http_api::Conversation conversation_;
};

}  // namespace

void ReadMessages(const JsonCursor& body, Toolbox& toolbox, chat::Chat& chat) {
  const JsonCursor messages = body["messages"].Required();
  if (messages.is_list() && messages.size() == 0) messages.Fail("must not be empty");
  MessagesReader(toolbox, chat).Read(body["system"], messages);
  if (chat.messages.empty()) return;
  const chat::ChatMessage& last = chat.messages.back();
  if (last.role != "assistant" || !last.tool_calls.empty()) return;
  chat.continue_final_message = !last.content.empty();
  if (!chat.continue_final_message) chat.messages.pop_back();
}

}  // namespace nybble::anthropic
