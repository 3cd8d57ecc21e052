#include "router/chat/template_files.h"

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/json_file.h"
#include "common/text_file.h"
#include "router/text/detokenizer.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

struct Source {
  std::string text;
  std::string origin;
};

// A file that is missing reads as empty.
absl::StatusOr<json> ReadOptionalObject(const fs::path& path) {
  absl::StatusOr<json> object = ReadJsonObject(path);
  return absl::IsNotFound(object.status()) ? json::object() : std::move(object);
}

void AddSpecialTokens(const json& config, SpecialTokens& tokens) {
  for (const auto& [name, value] : config.items()) {
    const json token = value.is_object() ? value.value("content", json()) : value;
    if (name.ends_with("_token") && token.is_string()) tokens[name] = token;
  }
}

// As in transformers, the older special_tokens_map.json wins unless the config lists its tokens.
absl::StatusOr<SpecialTokens> ReadSpecialTokens(const json& config, const fs::path& folder,
                                                const Tokenizer& tokenizer) {
  SpecialTokens tokens;
  AddSpecialTokens(config, tokens);
  ABSL_ASSIGN_OR_RETURN(const json map, ReadOptionalObject(folder / "special_tokens_map.json"));
  SpecialTokens older;
  AddSpecialTokens(map, older);
  if (!config.contains("added_tokens_decoder")) tokens.swap(older);
  tokens.merge(older);

  // Older models leave these to the defaults of a tokenizer class, which match config.json.
  ABSL_ASSIGN_OR_RETURN(const json model, ReadOptionalObject(folder / "config.json"));
  for (const std::string name : {"bos_token", "eos_token"}) {
    const json id = model.value(name + "_id", json());
    if (config.contains(name) || !id.is_number_integer()) continue;
    tokens.emplace(name, TokenText(tokenizer, id.get<TokenId>()));
  }
  return tokens;
}

// "chat_template" holds one template, or a list of named ones.
std::optional<Source> TemplateInConfig(const json& config, std::string origin) {
  json found = config.value("chat_template", json());
  for (const json& named : found.is_array() ? json(found) : json::array()) {
    if (named.is_object() && named.value("name", json()) == "default") {
      found = named.value("template", json());
    }
  }
  if (!found.is_string()) return std::nullopt;
  return Source{found, std::move(origin)};
}

absl::StatusOr<std::optional<Source>> TemplateInFile(const fs::path& path) {
  const std::string name = path.filename();
  if (absl::EndsWithIgnoreCase(name, ".json")) {
    ABSL_ASSIGN_OR_RETURN(const json config, ReadJsonObject(path));
    return TemplateInConfig(config, name);
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(path, jinja::kMaxTemplateBytes));
  return Source{std::string(absl::StripPrefix(text, "\xEF\xBB\xBF")), name};
}

absl::StatusOr<std::optional<Source>> FindSource(const ServeOptions& options, const json& config,
                                                 const fs::path& folder) {
  const std::string& flag = options.chat_template;
  if (absl::StrContains(flag, "{{") || absl::StrContains(flag, "{%")) {
    return Source{flag, "the flag"};
  }
  if (!flag.empty()) return TemplateInFile(flag);

  std::optional<Source> configured = TemplateInConfig(config, "tokenizer_config.json");
  if (configured && !options.tokenizer_config_path.empty()) return configured;
  absl::StatusOr<std::optional<Source>> own = TemplateInFile(folder / "chat_template.jinja");
  return absl::IsNotFound(own.status()) ? configured : own;
}

absl::StatusOr<ChatTemplate> Load(const ServeOptions& options, const fs::path& folder,
                                  const Tokenizer& tokenizer) {
  ABSL_ASSIGN_OR_RETURN(const json config,
                        options.tokenizer_config_path.empty()
                            ? ReadOptionalObject(folder / "tokenizer_config.json")
                            : ReadJsonObject(options.tokenizer_config_path));
  ABSL_ASSIGN_OR_RETURN(const std::optional<Source> source, FindSource(options, config, folder));
  if (!source) return ChatTemplate();
  ABSL_ASSIGN_OR_RETURN(SpecialTokens tokens, ReadSpecialTokens(config, folder, tokenizer));
  return ChatTemplate(source->text, source->origin, std::move(tokens));
}

}  // namespace

absl::StatusOr<ChatTemplate> LoadChatTemplate(const ServeOptions& options,
                                              const fs::path& model_folder,
                                              const Tokenizer& tokenizer) {
  absl::StatusOr<ChatTemplate> loaded = Load(options, model_folder, tokenizer);
  const absl::Status status = loaded.ok() ? loaded->status() : loaded.status();
  if (status.ok()) return loaded;
  if (!options.chat_template.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--chat-template: ", absl::IsNotFound(status) && loaded.ok()
                                              ? "the file has no \"chat_template\""
                                              : status.message()));
  }
  if (loaded.ok()) return loaded;
  if (options.tokenizer_config_path.empty()) return ChatTemplate(status);
  return absl::InvalidArgumentError(absl::StrCat("--tokenizer-config-path: ", status.message()));
}

}  // namespace nybble
