// What the readers of /v1/messages and /v1/responses make of the requests that coding agents send.
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "router/api/anthropic/requests.h"
#include "router/api/responses/requests.h"

namespace nybble {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

struct Read {
  Read(decltype(anthropic::ReadMessagesCall) reader, std::string_view text) {
    static const std::unique_ptr<text::Tokenizer> tokenizer = text::Tokenizer::Bytes();
    const http_api::ServedModel model{.tokenizer = *tokenizer};
    const Json body = ParseRequestJson(text, "").value();
    absl::Status status;
    engine::RawRequest request = reader(JsonCursor::InRequest(body, status), model).requests.at(0);
    error = status.message();
    raw = std::move(request.parameters);
    chat = std::get<chat::Chat>(std::move(request.prompt));
  }

  // Each as "role: (reasoning) content id=name arguments".
  std::vector<std::string> Turns() const {
    EXPECT_EQ(error, "");
    std::vector<std::string> turns;
    for (const chat::ChatMessage& message : chat.messages) {
      std::string& turn = turns.emplace_back(message.role);
      if (message.tool_call_id) absl::StrAppend(&turn, " ", *message.tool_call_id);
      turn += ":";
      if (message.reasoning) absl::StrAppend(&turn, " (", *message.reasoning, ")");
      if (!message.content.empty()) absl::StrAppend(&turn, " ", message.content);
      for (const chat::ToolCall& call : message.tool_calls) {
        absl::StrAppend(&turn, " ", call.id, "=", call.name, call.arguments);
      }
    }
    return turns;
  }

  // With a ? before each that is not listed.
  std::vector<std::string> Tools() const {
    std::vector<std::string> names;
    for (const chat::Tool& tool : chat.tools) names.push_back((tool.listed ? "" : "?") + tool.name);
    return names;
  }

  std::string error;
  engine::RawParameters raw;
  chat::Chat chat;
};

Read Messages(std::string_view text) { return {anthropic::ReadMessagesCall, text}; }
Read Responses(std::string_view text) { return {responses::ReadResponseCall, text}; }

Read MessagesWith(std::string_view members) {
  return Messages(
      absl::StrCat(R"({"messages": [{"role": "user", "content": "Hi"}],)", members, "}"));
}
Read ResponsesWith(std::string_view members) {
  return Responses(absl::StrCat(R"({"input": "Hi",)", members, "}"));
}

std::string Reminder(std::string_view text) {
  return absl::StrCat("\n\n<system-reminder>\n", text, "\n</system-reminder>");
}

TEST(MessagesTest, LeavesLaterSystemMessagesInTheirPlace) {
  const Read read = Messages(R"({
    "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=fa690;"},
               {"type": "text", "text": "Be kind."}],
    "messages": [
      {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
      {"role": "system", "content": "place", "output_config": {"effort": "low"}},
      {"role": "system", "content": "passing", "clear_at": "next_user_message"},
      {"role": "assistant", "content": [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": "See."},
        {"type": "tool_use", "id": "1", "name": "f", "input": {"x": 1}},
        {"type": "tool_use", "id": "2", "name": "f", "input": {}}]},
      {"role": "user", "content": [
        {"type": "tool_result", "tool_use_id": "1", "content": "no", "is_error": true},
        {"type": "tool_result", "tool_use_id": "2", "content": [{"type": "image", "source": {}}]},
        {"type": "text", "text": "<system-reminder>\nnote\n</system-reminder>"},
        {"type": "text", "text": "Stop."}]},
      {"role": "system", "content": "present", "clear_at": "next_user_message"}]})");
  EXPECT_THAT(read.Turns(),
              ElementsAre("system: Be kind.", "user: a\nb" + Reminder("place"),
                          R"(assistant: (hm) See. 1=f{"x":1} 2=f{})", "tool 1: Error: no",
                          "tool 2: [A picture or file was left out here, since you can read only "
                          "text.]" +
                              Reminder("note"),
                          "user: Stop." + Reminder("present")));
  EXPECT_EQ(read.chat.reasoning_effort, "low");
  EXPECT_FALSE(read.chat.continue_final_message);
}

TEST(MessagesTest, DropsOnlyTheBillingLineOfASystemString) {
  EXPECT_THAT(MessagesWith(R"("system": "x-anthropic-billing-header: a;\nRules")").Turns(),
              ElementsAre("system: Rules", "user: Hi"));
}

TEST(MessagesTest, ContinuesTheAssistantsLastText) {
  const auto with = [](std::string_view text) {
    return Messages(absl::StrCat(R"({"messages": [{"role": "user", "content": "Hi"},
        {"role": "assistant", "content": ")",
                                 text, R"("}]})"));
  };
  EXPECT_TRUE(with("Well").chat.continue_final_message);
  EXPECT_THAT(with("").Turns(), ElementsAre("user: Hi"));
}

TEST(MessagesTest, DescribesADeferredToolWhereItIsLoaded) {
  const Read read = Messages(R"({
    "tools": [{"name": "find", "input_schema": {}}, {"name": "old", "input_schema": {}},
              {"name": "late", "description": "L", "input_schema": {"a": 1}, "defer_loading": true},
              {"name": "never", "input_schema": {}, "defer_loading": true}],
    "messages": [
      {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [
        {"type": "tool_reference", "tool_name": "late"},
        {"type": "tool_reference", "tool_name": "late"}]}]},
      {"role": "system", "content": [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}},
        {"type": "tool_addition",
         "tool": {"type": "tool_definition", "definition": {"name": "new"}}}]}]})");
  EXPECT_THAT(read.Tools(), ElementsAre("find", "old", "?late", "?new"));
  EXPECT_THAT(read.chat.tool_choice.allowed, ElementsAre("find", "late", "new"));
  const std::string result = read.Turns().at(0);
  EXPECT_THAT(result, StartsWith(R"(tool 1: <functions>
<function>{"description":"L","name":"late","parameters":{"a":1}}</function>
</functions>
The tool late is available.)"));
  EXPECT_THAT(result, HasSubstr("The tool old is no longer available."));
  EXPECT_THAT(result, HasSubstr(R"("name":"new")"));
}

TEST(MessagesTest, ReasonsOnlyWhenAsked) {
  const auto effort = [](std::string_view members) {
    return MessagesWith(members).chat.reasoning_effort;
  };
  EXPECT_EQ(effort(R"("model": "m")"), "none");
  EXPECT_EQ(effort(R"("thinking": {"type": "adaptive"})"), "medium");
  EXPECT_EQ(effort(R"("output_config": {"effort": "high"})"), "high");
  EXPECT_EQ(effort(R"("output_config": {"effort": "high"}, "thinking": {"type": "disabled"})"),
            "none");
  EXPECT_EQ(
      MessagesWith(R"("thinking": {"type": "enabled", "budget_tokens": 9})").chat.reasoning_budget,
      9);
}

TEST(MessagesTest, AUsersSessionsShareTheCacheAndUsersDoNot) {
  const auto user = [](std::string_view device, std::string_view session) {
    const Json id = {{"device_id", device}, {"session_id", session}};
    return MessagesWith("\"metadata\":" + Json{{"user_id", id.dump()}}.dump()).raw.user;
  };
  EXPECT_EQ(user("a", "1"), user("a", "2"));
  EXPECT_NE(user("a", "1"), user("b", "1"));
  EXPECT_EQ(MessagesWith(R"("metadata": {"user_id": "ann"})").raw.user, "ann");
}

TEST(MessagesTest, RefusesByName) {
  for (const auto& [members, start] : std::vector<std::pair<std::string, std::string>>{
           {R"("tools": [{"type": "web_search_20250305", "name": "web_search"}])",
            "`tools[0]` is of type web_search_20250305"},
           {R"("tools": [{"name": "f"}, {"name": "f"}])", "`tools[1].name` is that of an earlier"},
           {R"("tool_choice": {"type": "tool"})", "`tool_choice.name` is required"},
           {R"("mcp_servers": [{}])", "`mcp_servers` is not supported"},
           {R"("context_management": {"edits": [{"type": "compact_20260112"}]})",
            "`context_management.edits[0]` is of type compact_20260112"},
           {R"("thinking": {"type": "enabled", "budget_tokens": -1})", "`thinking.budget_tokens`"},
           {R"("output_config": {"format": {"type": "json_schema"}})",
            "`output_config.format.schema` is required"},
           {R"("system": 7)", "`system` must be a string or a list"},
           {R"("metadata": {"user_id": ")" + std::string(2000, 'a') + "\"}",
            "`metadata.user_id` may have at most"},
           {R"("n": 2)", "`n` is not supported here"},
           {R"("top_logprobs": 2)", "`top_logprobs` is not supported"},
           {R"("messages": [])", "`messages` must not be empty"},
           {R"("messages": [{"role": "tool", "content": ""}])", "`messages[0].role` must be"},
           {R"("messages": [{"role": "user", "content": [{"type": "image"}]}])",
            "`messages[0].content[0]` is of type image"}}) {
    EXPECT_THAT(MessagesWith(members).error, StartsWith(start));
  }
}

TEST(ResponsesTest, JoinsItemsIntoTurns) {
  const Read read = Responses(R"({"instructions": "Be kind.", "input": [
    {"role": "developer", "content": [{"type": "input_text", "text": "Rules."}]},
    {"role": "user", "content": "where"}, {"type": "message", "role": "user", "content": "what"},
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "See."}]},
    {"type": "function_call", "call_id": "1", "name": "f", "namespace": "n", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "2", "name": "patch", "input": "a\"b"},
    {"role": "developer", "content": "Approved."},
    {"type": "function_call_output", "call_id": "1", "output": "one"},
    {"type": "custom_tool_call_output", "call_id": "2",
     "output": [{"type": "input_text", "text": "two"}]},
    {"type": "reasoning", "summary": [], "encrypted_content": "x"}]})");
  EXPECT_THAT(read.Turns(), ElementsAre("system: Be kind.\n\nRules.", "user: where\n\nwhat",
                                        R"(assistant: (hm) See. 1=n__f{} 2=patch{"input":"a\"b"})",
                                        "tool 1: one" + Reminder("Approved."), "tool 2: two"));
}

TEST(ResponsesTest, CanDropTheReasoningOfEarlierTurns) {
  const Read read = Responses(R"({"reasoning": {"context": "current_turn"}, "input": [
    {"role": "user", "content": "a"}, {"type": "reasoning", "content": "old"},
    {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"},
    {"type": "reasoning", "content": "new"}]})");
  EXPECT_THAT(read.Turns(), ElementsAre("user: a", "assistant: b", "user: c", "assistant: (new)"));
}

TEST(ResponsesTest, ShowsEveryToolOfTheClientAsAFunction) {
  const Read read = Responses(R"({
    "tools": [{"type": "function", "name": "run"}, {"type": "web_search"},
              {"type": "namespace", "name": "agents", "description": "Helpers.",
               "tools": [{"type": "function", "name": "wait", "description": "Waits."}]}],
    "tool_choice": {"type": "allowed_tools", "mode": "required",
                    "tools": [{"type": "custom", "name": "patch"}]},
    "input": [
      {"type": "additional_tools", "tools": [{"type": "namespace", "name": "functions", "tools": [
        {"type": "custom", "name": "patch",
         "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}}]}]},
      {"role": "user", "content": "Hi"}]})");
  EXPECT_EQ(read.error, "");
  ASSERT_THAT(read.Tools(), ElementsAre("run", "agents__wait", "patch"));
  EXPECT_EQ(read.chat.tools[1].description, "Helpers.\nWaits.");
  EXPECT_THAT(read.chat.tools[2].description, HasSubstr("lark grammar:\nstart: X"));
  EXPECT_EQ(read.chat.tool_choice.mode, chat::ToolChoice::Mode::kRequired);
  EXPECT_THAT(read.chat.tool_choice.allowed, ElementsAre("patch"));
}

TEST(ResponsesTest, RefusesByName) {
  const std::string long_name(chat::kMaxToolNameBytes + 1, 'n');
  for (const auto& [members, start] : std::vector<std::pair<std::string, std::string>>{
           {R"("previous_response_id": "resp_1")", "`previous_response_id` is not supported"},
           {R"("conversation": {"id": "c"})", "`conversation` is not supported"},
           {R"("background": true)", "`background` is not supported"},
           {R"("include": ["message.output_text.logprobs"])", "`include[0]` is not supported"},
           {R"("reasoning": {"mode": "pro"})", "`reasoning.mode` is not supported"},
           {R"("tools": [{"type": "web_search"}])", "`tools[0]` is of type web_search"},
           {R"("tools": [{"name": "f"}, {"type": "mcp"}])", "`tools[1]` is of type mcp"},
           {R"("tools": [{"type": "namespace", "name": ")" + long_name + "\"}]",
            "`tools[0].name` may have at most"},
           {R"("tool_choice": {"type": "web_search"})", "`tool_choice` is of type web_search"},
           {R"("text": {"format": {"type": "xml"}})", "`text.format` is of type xml"},
           {R"("input": [])", "`input` must have a message"},
           {R"("input": [{"type": "item_reference"}])", "`input[0]` is of type item_reference"},
           {R"("input": [{"role": "user", "content": [{"type": "input_image"}]}])",
            "`input[0].content[0]` is of type input_image"},
           {R"("messages": [{}])", "`messages` is not supported here"}}) {
    EXPECT_THAT(ResponsesWith(members).error, StartsWith(start));
  }
}

}  // namespace
}  // namespace nybble
