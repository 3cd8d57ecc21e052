#include "router/api/openai/chat_message.h"

#include <string_view>

namespace nybble::openai {
namespace {

// Clients join all the strings of a call's deltas, so only its first has more than arguments.
void WriteCallMembers(std::string_view id, std::string_view name, std::string_view arguments,
                      JsonWriter& json) {
  if (!id.empty()) {
    json.Member("id", id);
    json.Member("type", "function");
  }
  json.Key("function").Object([&] {
    if (!name.empty()) json.Member("name", name);
    json.Member("arguments", arguments);
  });
}

void WriteReasoning(std::string_view reasoning, JsonWriter& json) {
  if (!reasoning.empty()) json.Member("reasoning_content", reasoning);
}

}  // namespace

void WriteMessage(const engine::GenerationSummary& answer, bool shows_reasoning, JsonWriter& json) {
  json.Object([&] {
    json.Member("role", "assistant");
    if (answer.generated_text.empty() && !answer.tool_calls.empty()) {
      json.Member("content", nullptr);
    } else {
      json.Member("content", answer.generated_text);
    }
    json.Member("refusal", nullptr);
    if (shows_reasoning) WriteReasoning(answer.reasoning, json);
    if (answer.tool_calls.empty()) return;
    json.Key("tool_calls").List(answer.tool_calls, [&](const chat::ToolCall& call) {
      json.Object([&] { WriteCallMembers(call.id, call.name, call.arguments, json); });
    });
  });
}

void WriteDelta(const engine::TokenEvent& event, bool shows_reasoning, JsonWriter& json) {
  json.Object([&] {
    if (event.index == 1) json.Member("role", "assistant");
    json.Member("content", event.text);
    if (event.index == 1) json.Member("refusal", nullptr);
    if (shows_reasoning) WriteReasoning(event.reasoning, json);
    if (event.calls.empty()) return;
    json.Key("tool_calls").List(event.calls, [&](const engine::ToolCallPiece& piece) {
      json.Object([&] {
        json.Member("index", piece.index);
        WriteCallMembers(piece.id, piece.name, piece.arguments, json);
      });
    });
  });
}

}  // namespace nybble::openai
