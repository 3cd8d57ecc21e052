#include "tests/router/text/chat_rig.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "absl/log/check.h"
#include "router/engine/output_decoder.h"
#include "router/engine/validation.h"
#include "router/text/grammar/compiler.h"
#include "router/text/tokenizer/unicode.h"
#include "tests/router/text/small_tokenizer.h"

namespace nybble {
namespace {

constexpr TokenId kEos = 256;

std::unique_ptr<text::Tokenizer> MakeTokenizer() {
  Json vocabulary = Json::object();
  for (int byte = 0, spare = 256; byte < 256; ++byte) {  // As GPT-2 spells bytes.
    const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    std::string name;
    text::AppendCharacter(is_visible ? byte : spare++, name);
    vocabulary[name] = byte;
  }
  Json added = Json::array();
  const auto add = [&](std::initializer_list<const char*> names, bool special) {
    for (const char* name : names) {
      added.push_back({{"id", 256 + added.size()}, {"content", name}, {"special", special}});
    }
  };
  add({"</s>",
       "<|im_start|>",
       "<|python_tag|>",
       "<|tool_call|>",
       "[TOOL_CALLS]",
       "[ARGS]",
       "[THINK]",
       "[/THINK]",
       "<|tool_call>",
       "<tool_call|>",
       "<|tool_response>",
       "<|\"|>",
       "<|channel>",
       "<channel|>",
       "<|channel|>",
       "<|message|>",
       "<|constrain|>",
       "<|start|>",
       "<|end|>",
       "<|call|>",
       "<|tool_call_start|>",
       "<|tool_call_end|>"},
      /*special=*/true);
  add({"<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_key>", "</arg_value>", "\"}}"},
      /*special=*/false);
  const Json file = {
      {"added_tokens", added},
      {"pre_tokenizer", {{"type", "ByteLevel"}, {"add_prefix_space", false}}},
      {"decoder", {{"type", "ByteLevel"}}},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}};
  return LoadTokenizerFile(file.dump()).value();
}

// Joins events as a client does.
struct Joiner {
  void Add(const engine::TokenEvent& event) {
    EXPECT_TRUE(event.reasoning.empty() || (text.empty() && calls.empty()));
    EXPECT_TRUE(event.text.empty() || calls.empty());
    reasoning += event.reasoning;
    text += event.text;
    for (const engine::ToolCallPiece& piece : event.calls) {
      EXPECT_EQ(piece.name.empty(), piece.id.empty());
      if (!piece.name.empty()) calls.push_back({.id = piece.id, .name = piece.name});
      ASSERT_EQ(piece.index + 1, std::ssize(calls));
      ASSERT_EQ(piece.index, std::ssize(whole_calls));
      calls.back().arguments += piece.arguments;
      if (piece.ends_call) whole_calls.push_back(calls.back());
    }
  }

  std::string reasoning;
  std::string text;
  std::vector<chat::ToolCall> calls;
  std::vector<chat::ToolCall> whole_calls;
};

}  // namespace

ChatRig::ChatRig(std::string_view template_source, std::string_view chat_format,
                 std::string_view reasoning_format)
    : template_(jinja::Template::Parse(template_source).value(),
                {{"bos_token", "<s>"}, {"eos_token", "</s>"}}, {},
                chat::FindModelFormat(template_source,
                                      chat::ReadFormatFlags(chat_format, reasoning_format).value(),
                                      tokenizer())) {}

std::string ChatRig::Render(chat::Chat chat) const {
  return template_.Render(std::move(chat)).value().bytes();
}

absl::StatusOr<engine::ValidRequest> ChatRig::Validate(chat::Chat chat,
                                                       engine::RawParameters parameters) const {
  const engine::RequestLimits limits{.vocab_size = tokenizer().vocab_size(),
                                     .eos_token_ids = {kEos},
                                     .max_input_tokens = 50'000,
                                     .max_total_tokens = 100'000};
  return engine::ValidateRequest({.prompt = std::move(chat), .parameters = std::move(parameters)},
                                 limits, tokenizer(), template_);
}

const text::Tokenizer& ChatRig::tokenizer() {
  static const std::unique_ptr<text::Tokenizer> made = MakeTokenizer();
  return *made;
}

std::vector<TokenId> ChatRig::Encode(std::string_view text) {
  return tokenizer().Encode(text).value().ids;
}

engine::GenerationSummary ChatRig::Decode(const engine::ValidRequest& request,
                                          std::string_view answer) {
  engine::OutputDecoder decoder(tokenizer(), request);
  std::vector<TokenId> ids = Encode(answer);
  ids.push_back(kEos);
  Joiner joined;
  for (const TokenId id : ids) {
    const engine::TokenEvent event = decoder.Push({.id = id});
    joined.Add(event);
    if (!event.summary) continue;
    EXPECT_EQ(joined.reasoning, event.summary->reasoning);
    EXPECT_EQ(joined.text, event.summary->generated_text);
    EXPECT_EQ(joined.whole_calls, event.summary->tool_calls);
    return *event.summary;
  }
  ADD_FAILURE() << "The answer did not end";
  return {};
}

bool ChatRig::Allows(const engine::ValidRequest& request, std::string_view answer) {
  static grammar::Compiler compiler(tokenizer(), tokenizer().vocab_size(), {});
  CHECK(request.grammar.has_value());
  const grammar::Grammar& rules = *request.grammar;  // NOLINT(bugprone-unchecked-optional-access)
  const std::vector<TokenId> ids = Encode(answer);
  for (const TokenId id : ids) {
    if (tokenizer().IsSpecial(id) && std::ranges::count(rules.markers, id) == 0) return false;
  }
  const grammar::Compiler::Result compiled = compiler.Compile(rules.format, [] { return false; });
  CHECK_OK(compiled) << rules.format;
  grammar::Matcher matcher = (*compiled)->NewMatcher();
  matcher.Ask({}, ids);
  const std::vector<grammar::Matcher::Next> rows = matcher.Await().value();
  return rows.size() == ids.size() + 1 && rows.back().is_complete;
}

}  // namespace nybble
