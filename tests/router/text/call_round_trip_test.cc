// Random calls go through each family's published template, and must come back from its parser and
// pass its grammar.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/json.h"
#include "router/text/parsers/reply_parser.h"
#include "router/text/tokenizer/unicode.h"
#include "tests/router/text/chat_rig.h"

namespace nybble {
namespace {

struct Family {
  std::string file;  // Within NYBBLE_TEST_DATA.
  std::string format;
  std::string end_of_turn;
  // What the template writes in a turn with calls.
  bool has_reasoning = false;
  bool has_text = false;
  bool has_several_calls = true;
};

// Granite 3.1's own comes only with its model, and tests/e2e/test_tool_prompts.py renders it. Like
// LFM2.5's it leaves calls out, so reply_test.cc has these two families' calls as their makers
// print them.
constexpr std::string_view kLikeGranite =
    "{{ tools | tojson }}{# <|tool_call|> #}{% for m in messages %}<|start_of_role|>{{ m.role }}"
    "<|end_of_role|>{{ m.content }}<|end_of_text|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}";

std::vector<Family> Families() {
  return {{"tokenizers/qwen3/tokenizer_config.json", "qwen", "<|im_end|>", true, true},
          {"tokenizers/qwen2.5/tokenizer_config.json", "qwen", "<|im_end|>", false, true},
          {"templates/qwen3.5.jinja", "qwen-xml", "<|im_end|>", true, true},
          {"templates/qwen3-coder.jinja", "qwen-xml", "<|im_end|>", false, true},
          {"templates/glm-4.6.jinja", "glm", "", true, true},
          {"templates/llama-3.1.jinja", "llama3", "<|eot_id|>", false, false, false},
          {"templates/ministral-3.jinja", "mistral", "</s>", false, true},
          {"templates/mistral-nemo.jinja", "mistral-list", "</s>"},
          {"templates/gemma-4.jinja", "gemma4", "<|tool_response>", true},
          {"templates/gpt-oss.jinja", "gpt-oss", "<|call|>", true, false, false},
          {"templates/lfm2.5.jinja", "lfm2", "<|im_end|>", false, true},
          {"", "granite", "<|end_of_text|>", false, true}};
}

std::string ReadTemplate(const std::filesystem::path& path) {
  if (path.extension() == ".json") return ReadJsonObject(path).value().at("chat_template");
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// NOLINTBEGIN(misc-no-recursion): schemas are three levels deep.
class RandomCalls {
 public:
  // Gemma's template prints null as None, which its parser takes and XGrammar's style does not.
  RandomCalls(int seed, bool has_null) : random_(seed), has_null_(has_null) {}

  int Below(size_t count) { return static_cast<int>(random_() % count); }

  template <typename Item>
  Item OneOf(std::initializer_list<Item> items) {
    return items.begin()[Below(items.size())];
  }

  std::string Prose() {
    std::string text = "So";
    for (int i = Below(6); i > 0; --i) {
      text += OneOf({" ", "\n\n", "é世🙂", "<", "</", "<tool", "[TOOL", "<|", "{\"name\"", "a"});
    }
    return text + ".";
  }

  std::vector<chat::Tool> Tools() {
    std::vector<chat::Tool> tools;
    for (const char* name : {"get", "get_time", "mcp.fs/read-file", "天气"}) {
      tools.push_back({.name = name, .description = "Does it.", .parameters = Object(2).dump()});
    }
    return tools;
  }

  Json ValueOf(const Json& schema) {
    if (schema.contains("enum")) return schema["enum"][Below(schema["enum"].size())];
    if (schema.contains("anyOf")) return ValueOf(schema["anyOf"][Below(2)]);
    const std::string type = schema["type"];
    if (type == "string") return String();
    if (type == "integer") return Below(2000) - 1000;
    if (type == "number") return (Below(2000) - 1000) / 8.0;
    if (type == "boolean") return Below(2) == 0;
    if (type == "null") return nullptr;
    Json value = type == "array" ? Json::array() : Json::object();
    if (type == "array") {
      for (int i = Below(3); i > 0; --i) value.push_back(ValueOf(schema["items"]));
      return value;
    }
    const Json& required = schema["required"];
    for (const auto& [key, member] : schema["properties"].items()) {
      if (std::count(required.begin(), required.end(), key) > 0 || Below(2) == 0) {
        value[key] = ValueOf(member);
      }
    }
    return value;
  }

 private:
  std::string String() {
    std::string text;
    for (int i = OneOf({0, 1, 1, 3, 30}); i > 0; --i) {
      text += OneOf({"a",
                     " ",
                     "\n",
                     "\t",
                     "\"",
                     "'",
                     "\\",
                     "\\n",
                     "é世🙂",
                     "7",
                     "true",
                     "[1]",
                     "{",
                     "}",
                     ")",
                     ",",
                     ":",
                     "<",
                     "</",
                     "</param",
                     "</arg_",
                     "<|\"",
                     "</tool_call>",
                     "</function>",
                     "<think>",
                     "\x01"});
    }
    return text;
  }

  Json Schema(int depth) {
    switch (Below(depth > 0 ? 10 : 8)) {
      case 0:
        return {{"type", "string"}, {"enum", {"on", "7", "a b", "é"}}};
      case 1:
        if (!has_null_) return {{"type", "string"}};
        return {{"anyOf", {{{"type", OneOf({"string", "integer"})}}, {{"type", "null"}}}}};
      case 8:
        return {{"type", "array"}, {"items", Schema(depth - 1)}};
      case 9:
        return Object(depth - 1);
      default:
        return {{"type", OneOf({"string", "string", "integer", "number", "boolean"})}};
    }
  }

  Json Object(int depth) {
    Json schema = {{"type", "object"}, {"properties", Json::object()}, {"required", Json::array()}};
    for (const char* key : {"path", "Zone", "all", "dc:title", "max-count", "größe", "after>="}) {
      if (Below(2) == 0) continue;
      schema["properties"][key] = Schema(depth);
      if (Below(3) == 0) schema["required"].push_back(key);
    }
    return schema;
  }

  std::mt19937 random_;
  bool has_null_;
};
// NOLINTEND(misc-no-recursion)

chat::ChatMessage RandomTurn(const Family& family, const chat::Chat& chat, RandomCalls& random) {
  chat::ChatMessage turn{.role = "assistant"};
  if (family.has_reasoning && random.Below(2) == 0) turn.reasoning = random.Prose();
  const bool may_have_text = chat.tool_choice.mode == chat::ToolChoice::Mode::kAuto;
  if (family.has_text && may_have_text && random.Below(2) == 0) turn.content = random.Prose();
  for (int i = family.has_several_calls ? random.Below(3) : 0; i >= 0; --i) {
    const chat::Tool& tool = chat.tools[random.Below(chat.tools.size())];
    turn.tool_calls.push_back({.id = absl::StrCat("call_", i),
                               .name = tool.name,
                               .arguments = random.ValueOf(Json::parse(tool.parameters)).dump()});
  }
  return turn;
}

engine::GenerationSummary ParseInChunks(const engine::ValidRequest& request, std::string_view text,
                                        RandomCalls& random) {
  parsers::ReplyParser parser(request.reply);
  parsers::ReplyPieces pieces;
  for (const int most = random.OneOf({2, 9, 1000}); !text.empty();) {
    size_t size = std::min<size_t>(1 + random.Below(most), text.size());
    while (size < text.size() && text::IsContinuationByte(text[size])) ++size;
    parser.Push(parsers::Take(size, text), pieces);
  }
  parser.Finish(pieces);
  engine::GenerationSummary parsed{.generated_text = pieces.text, .reasoning = pieces.reasoning};
  for (const parsers::CallPiece& call : pieces.calls) {
    if (call.ends_call) parsed.tool_calls.push_back({"", call.name, call.arguments});
  }
  return parsed;
}

void ExpectTurn(const engine::GenerationSummary& parsed, const chat::ChatMessage& turn) {
  EXPECT_EQ(parsed.reasoning, turn.reasoning.value_or(""));
  EXPECT_EQ(parsed.generated_text, turn.content);
  ASSERT_EQ(parsed.tool_calls.size(), turn.tool_calls.size());
  for (size_t i = 0; i < turn.tool_calls.size(); ++i) {
    EXPECT_EQ(parsed.tool_calls[i].name, turn.tool_calls[i].name);
    EXPECT_EQ(nlohmann::json::parse(parsed.tool_calls[i].arguments),  // In any order.
              nlohmann::json::parse(turn.tool_calls[i].arguments));
  }
}

// What the template adds to the prompt for `turn`, less the token that ends it.
std::string AnswerFor(const ChatRig& rig, const Family& family, chat::Chat chat,
                      const chat::ChatMessage& turn) {
  const std::string prompt = rig.Render(chat);
  chat.messages.push_back(turn);
  chat.add_generation_prompt = false;
  const std::string whole = rig.Render(chat);
  EXPECT_TRUE(whole.starts_with(prompt)) << whole;
  return whole.substr(0, whole.rfind(family.end_of_turn)).substr(prompt.size());
}

class CallRoundTripTest : public testing::TestWithParam<Family> {};

TEST_P(CallRoundTripTest, CallsComeBackAsTheyWent) {
  const Family& family = GetParam();
  const char* data = std::getenv("NYBBLE_TEST_DATA");  // NOLINT(concurrency-mt-unsafe)
  if (data == nullptr || *data == 0) GTEST_SKIP() << "NYBBLE_TEST_DATA is not set";
  const ChatRig rig(family.file.empty() ? std::string(kLikeGranite)
                                        : ReadTemplate(std::filesystem::path(data) / family.file));
  ASSERT_NE(rig.chat_template().model_format().format.calls, nullptr);
  ASSERT_EQ(rig.chat_template().model_format().format.calls->name, family.format);

  for (int seed = 0; seed < 8; ++seed) {
    RandomCalls random(seed, /*has_null=*/family.format != "gemma4");
    chat::Chat chat{.messages = {{"user", "Go."}}, .tools = random.Tools()};
    chat.reasoning_effort = "low";
    if (seed % 2 == 1) chat.tool_choice.mode = chat::ToolChoice::Mode::kRequired;
    const engine::ValidRequest request = rig.Validate(chat).value();
    for (int round = 0; round < 8 && !HasFailure(); ++round) {
      const chat::ChatMessage turn = RandomTurn(family, chat, random);
      const std::string answer = AnswerFor(rig, family, chat, turn);
      SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", answer));
      ExpectTurn(ParseInChunks(request, answer, random), turn);
      const engine::GenerationSummary decoded = ChatRig::Decode(request, answer);
      ExpectTurn(decoded, turn);
      EXPECT_EQ(decoded.finish_reason, engine::FinishReason::kToolCalls);
      EXPECT_TRUE(ChatRig::Allows(request, answer));

      const std::string& name = turn.tool_calls.front().name;
      EXPECT_FALSE(ChatRig::Allows(request, absl::StrReplaceAll(answer, {{name, "unknown"}})));

      // Cut anywhere, the answer has only whole calls, and says that it was cut.
      engine::ValidRequest cut = request;
      cut.max_new_tokens = 1 + random.Below(ChatRig::Encode(answer).size());
      const engine::GenerationSummary start = ChatRig::Decode(cut, answer);
      EXPECT_EQ(start.finish_reason, engine::FinishReason::kLength);
      ASSERT_LE(start.tool_calls.size(), decoded.tool_calls.size());
      for (size_t i = 0; i < start.tool_calls.size(); ++i) {
        EXPECT_EQ(start.tool_calls[i].arguments, decoded.tool_calls[i].arguments);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CallRoundTripTest, testing::ValuesIn(Families()), [](const auto& row) {
  return absl::StrCat(absl::StrReplaceAll(row.param.format, {{"-", "_"}}), "_", row.index);
});

}  // namespace
}  // namespace nybble
