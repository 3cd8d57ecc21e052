#include "router/http/openai_logprobs.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "router/text/detokenizer.h"
#include "router/text/unicode.h"

namespace nybble {
namespace {

void WriteChatToken(TokenLogprob token, const Tokenizer& tokenizer, JsonWriter& json) {
  json.Member("token", TokenText(tokenizer, token.id));
  json.Member("logprob", token.logprob);
  json.Key("bytes").List(tokenizer.TokenBytes(token.id),
                         [&](char byte) { json.Value(int{static_cast<uint8_t>(byte)}); });
}

// A map by text, which also has the token itself. Of tokens with one text, the likeliest stands.
void WriteTopByText(const ScoredPosition& position, const Tokenizer& tokenizer, JsonWriter& json) {
  const TextToken& own = *position.token;
  if (!own.logprob) {
    json.Value(nullptr);
    return;
  }
  json.Object([&] {
    std::vector<std::string> texts;
    const auto add = [&](TokenLogprob token) {
      std::string text = token.id == own.id ? own.text : TokenText(tokenizer, token.id);
      if (std::ranges::find(texts, text) != texts.end()) return;
      json.Member(text, token.logprob);
      texts.push_back(std::move(text));
    };
    for (const TokenLogprob token : position.top) add(token);
    add({own.id, *own.logprob});
  });
}

}  // namespace

void AppendPositions(const PromptEcho& echo, std::string_view text,
                     std::vector<ScoredPosition>& positions) {
  size_t offset = 0;
  for (size_t i = 0; i < echo.tokens.size(); ++i) {
    const TextToken& token = echo.tokens[i];
    positions.push_back({.token = &token, .top = echo.top[i], .offset = offset});
    if (token.special && !text.starts_with(token.text)) continue;  // The tokenizer added it.
    const std::string_view part = text.substr(0, token.text.size());
    offset += CountCharacters(part);
    text.remove_prefix(part.size());
  }
}

void WriteChatLogprobs(std::span<const ScoredPosition> positions, const Tokenizer& tokenizer,
                       JsonWriter& json) {
  json.Object([&] {
    json.Key("content").List(positions, [&](const ScoredPosition& position) {
      json.Object([&] {
        WriteChatToken({position.token->id, position.token->logprob.value_or(0)}, tokenizer, json);
        json.Key("top_logprobs").List(position.top, [&](TokenLogprob token) {
          json.Object([&] { WriteChatToken(token, tokenizer, json); });
        });
      });
    });
    json.Member("refusal", nullptr);
  });
}

void WriteCompletionLogprobs(std::span<const ScoredPosition> positions, const Tokenizer& tokenizer,
                             JsonWriter& json) {
  json.Object([&] {
    json.Key("tokens").List(positions, [&](const auto& at) { json.Value(at.token->text); });
    json.Key("token_logprobs").List(positions, [&](const auto& at) {
      json.Value(at.token->logprob);
    });
    json.Key("top_logprobs").List(positions, [&](const auto& at) {
      WriteTopByText(at, tokenizer, json);
    });
    json.Key("text_offset").List(positions, [&](const auto& at) { json.Value(at.offset); });
  });
}

}  // namespace nybble
