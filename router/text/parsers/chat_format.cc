#include "router/text/parsers/chat_format.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/match.h"

namespace nybble::parsers {
namespace {

constexpr std::string_view kNextGptOssMessage = "<|end|><|start|>assistant";

std::vector<CallFormat> MakeCallFormats() {
  return {
      {.name = "qwen-xml",
       .signs = {"<tool_call>", "<function=", "<parameter="},
       .openers = {{"<tool_call>"}},
       .before_name = "\n<function=",
       .after_name = {">"},
       .notation = Notation::kQwenXml,
       .after_arguments = {"</function>\n</tool_call>"},
       .separator = "\n<tool_call>"},
      {.name = "glm",
       .signs = {"<tool_call>", "<arg_key>"},
       .openers = {{"<tool_call>"}},
       .notation = Notation::kGlmXml,
       .after_arguments = {"</tool_call>"},
       .separator = "\n<tool_call>",
       .end_token = "<|observation|>"},
      {.name = "qwen",
       .signs = {"<tool_call>", "</tool_call>"},
       .openers = {{"<tool_call>"}},
       .before_name = "\n{\"name\": \"",
       .after_name = {R"(", "arguments": )"},
       .after_arguments = {"}\n</tool_call>"},
       .separator = "\n<tool_call>"},
      // Granite 3.1 is asked for the second opener, and writes the first.
      {.name = "granite",
       .signs = {"<|tool_call|>", "<|start_of_role|>"},
       .openers = {{"<tool_call>", " ["}, {"<|tool_call|>", " ["}},
       .before_name = R"({"name": ")",
       .after_name = {R"(", "arguments": )"},
       .after_arguments = {"}"},
       .separator = ", ",
       .closer = "]"},
      {.name = "llama3",
       .signs = {"<|start_header_id|>", "ipython"},
       .openers = {{.trigger = R"({"name":)", .only_at_start = true},
                   {R"({"type": "function")", R"(, "name":)", /*only_at_start=*/true},
                   {"<|python_tag|>", R"( {"name":)"}},
       .before_name = R"( ")",
       .after_name = {R"(", "parameters": )"},
       .after_arguments = {"}"},
       .end_token = "<|eom_id|>"},
      {.name = "mistral",
       .signs = {"[TOOL_CALLS]", "[ARGS]"},
       .openers = {{"[TOOL_CALLS]"}},
       .after_name = {"[ARGS]", "[CALL_ID]#########[ARGS]"},
       .separator = "[TOOL_CALLS]",
       .has_short_ids = true},
      {.name = "mistral-list",
       .signs = {"[TOOL_CALLS]"},
       .openers = {{"[TOOL_CALLS]", " ["}},
       .before_name = R"({"name": ")",
       .after_name = {R"(", "arguments": )"},
       .after_arguments = {"}", R"(, "id": "#########"})"},
       .separator = ", ",
       .closer = "]",
       .has_short_ids = true},
      {.name = "gemma4",
       .signs = {"<|tool_call>call:"},
       .openers = {{"<|tool_call>"}},
       .before_name = "call:",
       .notation = Notation::kGemma,
       .after_arguments = {"<tool_call|>"},
       .separator = "<|tool_call>",
       .end_token = "<|tool_response>",
       .preface_is_reasoning = true},
      // The recipient may follow the channel, as the model prefers, or precede it.
      {.name = "gpt-oss",
       .signs = {"<|channel|>", "<|call|>"},
       .openers = {{.trigger = "<|channel|>commentary to=", .only_at_start = true},
                   {.trigger = "<|channel|>analysis to=", .only_at_start = true},
                   {.trigger = "to=", .only_at_start = true}},
       .before_name = "functions.",
       .after_name = {" <|constrain|>json<|message|>", "<|message|>",
                      "<|channel|>commentary <|constrain|>json<|message|>",
                      "<|channel|>commentary json<|message|>"},
       .end_token = "<|call|>",
       .needs_reasoning = "gpt-oss",
       .preface_is_reasoning = true},
      {.name = "lfm2",
       .signs = {"List of tools: "},
       .openers = {{"<|tool_call_start|>", "["}},
       .notation = Notation::kPython,
       .separator = ", ",
       .closer = "]<|tool_call_end|>"},
  };
}

constexpr ReasoningFormat kReasoningFormats[] = {
    {.name = "gpt-oss",
     .sign = "<|channel|>analysis",
     .begin = "<|channel|>analysis<|message|>",
     .end = kNextGptOssMessage,
     .channels = Channels{.header_open = "<|channel|>",
                          .header_close = "<|message|>",
                          .answer = "<|channel|>final<|message|>",
                          .preface = "<|channel|>commentary<|message|>",
                          .message_end = kNextGptOssMessage},
     .history_key = "thinking"},
    {.name = "gemma4",
     .sign = "<|channel>thought",
     .begin = "<|channel>thought",
     .end = "<channel|>"},
    {.name = "mistral", .sign = "[THINK]", .begin = "[THINK]", .end = "[/THINK]"},
    {.name = "think", .sign = "think>", .begin = "<think>", .end = "</think>", .gap = "\n\n"},
};

}  // namespace

const ArgumentTags* TagsOf(Notation notation) {
  static constexpr ArgumentTags kQwen{
      .key_open = "<parameter=", .key_close = ">", .padding = "\n", .value_close = "</parameter>"};
  static constexpr ArgumentTags kGlm{.key_open = "<arg_key>",
                                     .key_close = "</arg_key>",
                                     .value_open = "\n<arg_value>",
                                     .value_close = "</arg_value>"};
  if (notation == Notation::kQwenXml) return &kQwen;
  return notation == Notation::kGlmXml ? &kGlm : nullptr;
}

bool ChatFormat::Spells(std::string_view token) const {
  std::vector<std::string_view> texts;
  if (reasoning != nullptr) texts = {reasoning->begin, reasoning->end};
  if (calls != nullptr) {
    for (const Opener& opener : calls->openers) texts.push_back(opener.trigger);
    texts.insert(texts.end(), calls->after_name.begin(), calls->after_name.end());
    texts.insert(texts.end(), calls->after_arguments.begin(), calls->after_arguments.end());
    texts.insert(texts.end(), {calls->before_name, calls->separator.value_or(""), calls->closer});
    if (calls->notation == Notation::kGemma) texts.push_back(kGemmaQuote);
    if (const ArgumentTags* tags = TagsOf(calls->notation)) {
      texts.insert(texts.end(),
                   {tags->key_open, tags->key_close, tags->value_open, tags->value_close});
    }
  }
  return !token.empty() && std::ranges::any_of(texts, [token](std::string_view text) {
    return absl::StrContains(text, token);
  });
}

std::span<const CallFormat> CallFormats() {
  static const auto& formats = *new std::vector<CallFormat>(MakeCallFormats());
  return formats;
}

std::span<const ReasoningFormat> ReasoningFormats() { return kReasoningFormats; }

ChatFormat RecognizeChatFormat(std::string_view template_source) {
  const auto has = [&](std::string_view sign) { return absl::StrContains(template_source, sign); };
  ChatFormat format;
  for (const CallFormat& calls : CallFormats()) {
    if (format.calls == nullptr && std::ranges::all_of(calls.signs, has)) format.calls = &calls;
  }
  for (const ReasoningFormat& reasoning : ReasoningFormats()) {
    if (format.reasoning == nullptr && has(reasoning.sign)) format.reasoning = &reasoning;
  }
  return format;
}

bool IsNameByte(char byte) {
  return static_cast<uint8_t>(byte) > ' ' && !absl::StrContains("\"\\<>[]{}(),\x7f", byte);
}

}  // namespace nybble::parsers
