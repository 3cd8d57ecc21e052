#include "router/text/tokenizer_config.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/json_file.h"
#include "router/text/field.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// A JSON file that reads as null if it is absent.
struct OptionalFile {
  static absl::StatusOr<OptionalFile> Read(const fs::path& path) {
    absl::StatusOr<nlohmann::json> document = ReadJsonObject(path);
    if (absl::IsNotFound(document.status())) return OptionalFile{.path = path};
    ABSL_RETURN_IF_ERROR(document.status());
    return OptionalFile{.path = path, .document = *std::move(document)};
  }

  Field root() const { return Field::InFile(document, path.string()); }

  fs::path path;
  nlohmann::json document;
};

// Collects added tokens, each content once.
class TokenList {
 public:
  explicit TokenList(const SentencePiece& model) : model_(model), next_id_(model.size()) {}

  // {"32000": {"content": "<pad>", ...}, ...}
  absl::Status ReadById(const Field& tokens) {
    return tokens.ForEachMember([&](std::string_view key, const Field& field) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(AddedToken token, ReadAddedToken(field));
      if (!absl::SimpleAtoi(key, &token.id) || token.id < 0 || token.id >= kMaxVocabSize) {
        return field.Invalid(absl::StrCat("must be under an id from 0 to ", kMaxVocabSize - 1));
      }
      if (!token.content.empty()) Add(std::move(token));
      return absl::OkStatus();
    });
  }

  // {"<pad>": 32000, ...}
  absl::Status ReadByContent(const Field& tokens) {
    if (tokens.is_null()) return absl::OkStatus();
    return tokens.ForEachMember([&](std::string_view content, const Field& field) -> absl::Status {
      ABSL_RETURN_IF_ERROR(CheckAddedTokenSize(content, field));
      ABSL_ASSIGN_OR_RETURN(const TokenId id, field.Id());
      if (!content.empty()) Add({.id = id, .content = std::string(content)});
      return absl::OkStatus();
    });
  }

  // Makes the token that `field` names special or, if it names none, the model's `fallback`.
  // Returns its id, which is negative if there is neither.
  absl::StatusOr<TokenId> ReadSpecial(const Field& field, TokenId fallback = -1) {
    AddedToken token;
    if (!field.is_off()) {
      ABSL_ASSIGN_OR_RETURN(token, ReadAddedToken(field));
    }
    if (token.content.empty()) {
      if (fallback < 0) return fallback;
      token.content = model_.Spelling(fallback);
    }
    const auto known = indices_.find(token.content);
    if (known == indices_.end()) token.id = model_.Find(token.content).value_or(next_id_);
    AddedToken& listed = known == indices_.end() ? Add(std::move(token)) : tokens_[known->second];
    listed.special = true;
    return listed.id;
  }

  // From a list, or from an object that gives each a name.
  absl::Status ReadSpecials(const Field& tokens) {
    if (tokens.is_null()) return absl::OkStatus();
    const auto read = [&](const Field& field) { return ReadSpecial(field).status(); };
    if (tokens.is_list()) return tokens.ForEachItem(read);
    return tokens.ForEachMember([&](std::string_view, const Field& field) { return read(field); });
  }

  std::vector<AddedToken> Take() && { return std::move(tokens_); }

 private:
  AddedToken& Add(AddedToken token) {
    next_id_ = std::max(next_id_, token.id + 1);
    indices_.try_emplace(token.content, tokens_.size());
    return tokens_.emplace_back(std::move(token));
  }

  const SentencePiece& model_;
  TokenId next_id_;
  std::vector<AddedToken> tokens_;
  absl::flat_hash_map<std::string, size_t> indices_;  // By content.
};

absl::StatusOr<SentencePiece::Options> ReadOptions(const Field& config) {
  for (const char* option : {"do_lower_case", "split_special_tokens"}) {
    if (!config[option].is_off()) return config[option].Unsupported("true");
  }
  if (const Field sampling = config["sp_model_kwargs"]; sampling.size() > 0) {
    return sampling.Unsupported("an option of sentencepiece");
  }
  SentencePiece::Options options;
  ABSL_ASSIGN_OR_RETURN(options.add_prefix_space, config["add_prefix_space"].Bool(true));
  ABSL_ASSIGN_OR_RETURN(options.legacy, config["legacy"].Bool(true));
  return options;
}

absl::StatusOr<std::vector<TokenId>> IdIfAsked(const Field& flag, bool if_null, TokenId id) {
  ABSL_ASSIGN_OR_RETURN(const bool asked, flag.Bool(if_null && id >= 0));
  if (asked && id < 0) return flag.Invalid("asks for a token that the tokenizer lacks");
  return std::vector<TokenId>(asked ? 1 : 0, id);
}

}  // namespace

absl::StatusOr<ConfiguredSentencePiece> ReadConfiguredSentencePiece(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const OptionalFile config_file,
                        OptionalFile::Read(folder / "tokenizer_config.json"));
  const Field config = config_file.root();
  ABSL_ASSIGN_OR_RETURN(const SentencePiece::Options options, ReadOptions(config));
  ABSL_ASSIGN_OR_RETURN(const SentencePiece model,
                        SentencePiece::Read(folder / "tokenizer.model", options));

  TokenList tokens(model);
  OptionalFile names;
  if (const Field listed = config["added_tokens_decoder"]; !listed.is_null()) {
    ABSL_RETURN_IF_ERROR(tokens.ReadById(listed));
  } else {
    ABSL_ASSIGN_OR_RETURN(const OptionalFile added,
                          OptionalFile::Read(folder / "added_tokens.json"));
    ABSL_RETURN_IF_ERROR(tokens.ReadByContent(added.root()));
    ABSL_ASSIGN_OR_RETURN(names, OptionalFile::Read(folder / "special_tokens_map.json"));
  }

  // In the order in which transformers gives ids to those that have none.
  const auto named = [&](std::string_view key) {
    return names.root()[key].is_off() ? config[key] : names.root()[key];
  };
  ABSL_ASSIGN_OR_RETURN(const TokenId bos, tokens.ReadSpecial(named("bos_token"), model.bos()));
  ABSL_ASSIGN_OR_RETURN(const TokenId eos, tokens.ReadSpecial(named("eos_token"), model.eos()));
  ABSL_RETURN_IF_ERROR(tokens.ReadSpecial(named("unk_token"), model.unknown()).status());
  for (const char* key : {"sep_token", "pad_token", "cls_token", "mask_token"}) {
    ABSL_RETURN_IF_ERROR(tokens.ReadSpecial(named(key)).status());
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    ABSL_RETURN_IF_ERROR(tokens.ReadSpecials(named(key)));
  }

  ConfiguredSentencePiece result{.model = model, .added_tokens = std::move(tokens).Take()};
  ABSL_ASSIGN_OR_RETURN(result.prefix, IdIfAsked(config["add_bos_token"], /*if_null=*/true, bos));
  ABSL_ASSIGN_OR_RETURN(result.suffix, IdIfAsked(config["add_eos_token"], /*if_null=*/false, eos));
  return result;
}

}  // namespace nybble
