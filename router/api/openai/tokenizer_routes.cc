#include "router/api/openai/tokenizer_routes.h"

#include <optional>
#include <string>

#include "router/api/openai/requests.h"
#include "router/text/tokenizer/detokenizer.h"

namespace nybble::openai {

bool IsVllmTokenizeCall(const JsonCursor& body) {
  return !body["inputs"].is_set() && (body["prompt"].is_set() || body["messages"].is_set());
}

engine::TokenizeRequest ReadVllmTokenizeCall(const JsonCursor& body) {
  if (body["messages"].is_set()) return ReadChat(body);
  engine::TokenizeRequest request{.prompt = body["prompt"].Or(std::string())};
  body["add_special_tokens"].Read(request.add_special_tokens);
  return request;
}

void WriteVllmTokenized(const engine::Tokenized& result, bool with_texts, int max_total_tokens,
                        JsonWriter& json) {
  json.Object([&] {
    json.Member("count", result.tokens.size());
    json.Member("max_model_len", max_total_tokens);
    json.Key("tokens").List(result.tokens, [&](const auto& token) { json.Value(token.id); });
    if (!with_texts) return;
    json.Key("token_strs").List(result.tokens, [&](const auto& token) { json.Value(token.text); });
  });
}

void WriteTokenizerInfo(const http_api::ServedModel& model, JsonWriter& json) {
  const engine::ServerInfo& info = model.info;
  const auto text_or_null = [&](std::string_view key, const std::string& text) {
    json.Member(key, text.empty() ? std::nullopt : std::optional<std::string_view>(text));
  };
  const auto spelling = [&](std::optional<TokenId> id) {
    return id ? text::TokenText(model.tokenizer, *id) : "";
  };
  // Older tokenizers leave their end token to config.json.
  std::optional<TokenId> eos = model.tokenizer.eos();
  if (!eos && !info.limits.eos_token_ids.empty()) eos = info.limits.eos_token_ids.front();
  json.Object([&] {
    text_or_null("bos_token", spelling(model.tokenizer.bos()));
    text_or_null("eos_token", spelling(eos));
    text_or_null("pad_token", info.pad_token);
    text_or_null("chat_template", info.chat_template);
    json.Member("model_max_length", info.limits.max_total_tokens);
    json.Member("vocab_size", model.tokenizer.vocab_size());
  });
}

}  // namespace nybble::openai
