#include "router/text/chat/template_files.h"

#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/model/source/model_settings.h"
#include "common/model/source/template_text.h"
#include "router/text/chat/turn_markers.h"
#include "router/text/tokenizer/detokenizer.h"

namespace nybble::chat {
namespace {

using source::Settings;
using source::SourceJson;
using source::SourceText;

// The keys such as "bos_token". Each holds the token's text, or an object with that as `content`.
SpecialTokens SpecialTokensIn(const JsonCursor& settings) {
  SpecialTokens tokens;
  settings.ForEachMember([&](std::string_view name, const JsonCursor& value) {
    const JsonCursor token = value.is_object() ? value["content"] : value;
    if (name.ends_with("_token") && token.is_string()) tokens.emplace(name, token.String());
  });
  return tokens;
}

// As in transformers, the older special_tokens_map.json wins unless the config lists its tokens.
absl::StatusOr<SpecialTokens> ReadSpecialTokens(const SourceJson& tokenizer_config,
                                                const source::ModelSource& model,
                                                const text::Tokenizer& tokenizer) {
  ABSL_ASSIGN_OR_RETURN(const SourceJson map, model.Read(Settings::kSpecialTokens));
  ABSL_ASSIGN_OR_RETURN(const SourceJson model_config, model.Read(Settings::kModel));
  absl::Status status;
  const JsonCursor config = tokenizer_config.Root(status);
  SpecialTokens tokens = SpecialTokensIn(config);
  SpecialTokens older = SpecialTokensIn(map.Root(status));
  if (!config["added_tokens_decoder"].is_present()) tokens.swap(older);
  tokens.merge(older);

  // Older models leave these to the defaults of a tokenizer class, which match config.json.
  for (auto [name, id] :
       {std::pair{"bos_token", tokenizer.bos()}, {"eos_token", tokenizer.eos()}}) {
    const JsonCursor given =
        source::TextModelSetting(model_config.Root(status), absl::StrCat(name, "_id"));
    if (given.is_whole()) given.Read(id);
    if (id && !config[name].is_present()) tokens.emplace(name, text::TokenText(tokenizer, *id));
  }
  ABSL_RETURN_IF_ERROR(status);
  return tokens;
}

absl::StatusOr<ChatTemplate> Build(const absl::StatusOr<SourceText>& found,
                                   const absl::StatusOr<SpecialTokens>& tokens,
                                   const FormatOverrides& formats,
                                   const text::Tokenizer& tokenizer) {
  ABSL_RETURN_IF_ERROR(found.status());
  ABSL_RETURN_IF_ERROR(tokens.status());
  if (absl::StripAsciiWhitespace(found->text).empty()) {
    return source::FaultyTemplate(found->origin, "it is empty");
  }
  absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(found->text);
  if (!parsed.ok()) return source::FaultyTemplate(found->origin, parsed.status().message());
  std::string spelled = found->text;  // With what the template can write through variables.
  for (const auto& [name, token] : *tokens) absl::StrAppend(&spelled, "\n", token);
  return ChatTemplate(*std::move(parsed), *tokens, FindTurnMarkers(spelled, tokenizer),
                      FindModelFormat(found->text, formats, tokenizer));
}

// Makes an error name the flag that caused it.
template <typename Value>
absl::StatusOr<Value> OfFlag(std::string_view flag, absl::StatusOr<Value> value) {
  if (value.ok()) return value;
  return absl::InvalidArgumentError(absl::StrCat(flag, ": ", value.status().message()));
}

}  // namespace

absl::StatusOr<ChatTemplate> LoadChatTemplate(const TemplateOptions& options,
                                              const source::ModelSource& model,
                                              const text::Tokenizer& tokenizer) {
  ABSL_ASSIGN_OR_RETURN(const FormatOverrides formats,
                        ReadFormatFlags(options.chat_format, options.reasoning_format));
  constexpr std::string_view kConfigFlag = "--tokenizer-config-path";
  const std::filesystem::path given_config = options.tokenizer_config_path;
  absl::StatusOr<SourceJson> config = model.Read(Settings::kTokenizer);
  if (!given_config.empty()) {
    ABSL_ASSIGN_OR_RETURN(Json json, OfFlag(kConfigFlag, ReadJsonObject(given_config)));
    config = SourceJson{.origin = given_config.filename(), .json = std::move(json)};
  }
  const absl::StatusOr<SpecialTokens> tokens =
      config.ok() ? ReadSpecialTokens(*config, model, tokenizer) : config.status();

  if (const std::string& flag = options.chat_template; !flag.empty()) {
    const bool is_inline = absl::StrContains(flag, "{{") || absl::StrContains(flag, "{%");
    const absl::StatusOr<SourceText> found =
        is_inline ? SourceText{.origin = "the flag", .text = flag} : source::ReadTemplateFile(flag);
    return OfFlag("--chat-template", Build(found, tokens, formats, tokenizer));
  }
  if (!given_config.empty()) {
    const absl::StatusOr<SourceText> found = source::TemplateInSettings(*config);
    if (!absl::IsNotFound(found.status())) {
      return OfFlag(kConfigFlag, Build(found, tokens, formats, tokenizer));
    }
  }
  absl::StatusOr<ChatTemplate> own = Build(model.ReadChatTemplate(), tokens, formats, tokenizer);
  if (own.ok()) return own;
  return ChatTemplate(absl::IsNotFound(own.status()) ? NoChatTemplate(own.status().message())
                                                     : own.status());
}

}  // namespace nybble::chat
