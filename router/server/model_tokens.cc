#include "router/server/model_tokens.h"

#include <algorithm>

#include "common/model/source/model_settings.h"

namespace nybble::router {

std::vector<TokenId> EndTokenIds(const ModelConfig& config, const text::Tokenizer& tokenizer,
                                 const chat::ChatTemplate& chat_template) {
  std::vector<TokenId> ids = config.eos_token_ids;
  const auto add = [&](TokenId id) {
    if (id < config.vocab_size && std::ranges::count(ids, id) == 0) ids.push_back(id);
  };
  if (const std::optional<TokenId> id = tokenizer.eos()) add(*id);
  // --tokenizer-config-path can give the template another.
  const chat::SpecialTokens& names = chat_template.special_tokens();
  if (const auto name = names.find("eos_token"); name != names.end()) {
    for (const TokenId id : tokenizer.added_ids()) {
      if (tokenizer.TokenBytes(id) == name->second) add(id);
    }
  }
  return ids;
}

std::optional<TokenId> BosTokenId(const ModelConfig& config, const text::Tokenizer& tokenizer,
                                  const source::ModelSource& model) {
  if (const std::optional<TokenId> id = tokenizer.bos(); id && *id < config.vocab_size) return id;
  for (const auto settings : {source::Settings::kGeneration, source::Settings::kModel}) {
    const source::SourceJson file = model.Read(settings).value_or(source::SourceJson());
    absl::Status status;  // Configs name ids that the model lacks, and those do not count.
    const TokenId id = source::TextModelSetting(file.Root(status), "bos_token_id")
                           .Integer(0, config.vocab_size - 1);
    if (status.ok()) return id;
  }
  return std::nullopt;
}

std::string PadToken(const source::ModelSource& model) {
  for (const auto settings : {source::Settings::kTokenizer, source::Settings::kSpecialTokens}) {
    const source::SourceJson file = model.Read(settings).value_or(source::SourceJson());
    absl::Status ignored;
    const JsonCursor given = file.Root(ignored)["pad_token"];
    const JsonCursor token = given.is_object() ? given["content"] : given;
    if (token.is_string()) return std::string(token.String());
  }
  return "";
}

}  // namespace nybble::router
