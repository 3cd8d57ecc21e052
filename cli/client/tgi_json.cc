#include "cli/client/tgi_json.h"

#include <optional>
#include <string_view>
#include <vector>

#include "common/base/json_writer.h"

namespace nybble::cli {
namespace {

std::optional<std::string_view> NameOf(FinishReason reason) {
  if (reason == FinishReason::kLength) return "length";
  if (reason == FinishReason::kEosToken) return "eos_token";
  if (reason == FinishReason::kStopSequence) return "stop_sequence";
  return std::nullopt;
}

void WriteTokens(const std::vector<Token>& tokens, bool generated, JsonWriter& json) {
  json.List(tokens, [&](const Token& token) {
    json.Object([&] {
      json.Member("id", token.id);
      json.Member("text", token.text);
      json.Member("logprob", token.logprob);
      if (generated) json.Member("special", token.special);
    });
  });
}

}  // namespace

std::string ToTgiJson(const Response& response) {
  std::string text;
  JsonWriter json(text);
  json.Object([&] {
    json.Member("generated_text", response.text);
    if (!response.reasoning.empty()) json.Member("reasoning", response.reasoning);
    json.Key("details").Object([&] {
      json.Member("finish_reason", NameOf(response.finish_reason));
      json.Member("generated_tokens", response.generated_tokens);
      json.Member("seed", response.seed);
      WriteTokens(response.prefill, /*generated=*/false, json.Key("prefill"));
      WriteTokens(response.tokens, /*generated=*/true, json.Key("tokens"));
      if (response.top_tokens.empty()) return;
      json.Key("top_tokens").List(response.top_tokens, [&](const std::vector<Token>& top) {
        WriteTokens(top, /*generated=*/true, json);
      });
    });
  });
  return text;
}

}  // namespace nybble::cli
