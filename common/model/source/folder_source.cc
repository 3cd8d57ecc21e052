#include "common/model/source/folder_source.h"

#include <algorithm>
#include <set>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text_file.h"
#include "common/model/source/sentence_modules.h"
#include "common/model/source/template_text.h"
#include "common/model/source/weight_files.h"

namespace nybble::source {
namespace {

namespace fs = std::filesystem;
using Form = Vocabulary::Form;

// The major version of transformers whose reading of a folder Nybble follows.
constexpr int kTransformersVersion = 5;

// {4, 0, 1} for "tokenizer.4.0.1.json". Empty for a name of another form.
std::vector<int> VersionInName(std::string_view name) {
  if (!absl::ConsumePrefix(&name, "tokenizer.") || !absl::ConsumeSuffix(&name, ".json")) return {};
  std::vector<int> version;
  for (const std::string_view part : absl::StrSplit(name, '.')) {
    if (!absl::SimpleAtoi(part, &version.emplace_back())) return {};
  }
  return version;
}

// `fast_tokenizer_files` lists files that replace tokenizer.json, each from the version of
// transformers in its name on. Returns the newest that applies, or an empty string.
std::string VersionedTokenizerFile(const SourceJson& tokenizer_config) {
  absl::Status ignored;
  std::string newest;
  for (const JsonCursor& file : tokenizer_config.Root(ignored)["fast_tokenizer_files"].Items()) {
    const std::vector<int> version = VersionInName(file.String());
    if (version > VersionInName(newest) && version.front() <= kTransformersVersion) {
      newest = file.String();
    }
  }
  return IsSafeRelativePath(newest) ? newest : "";
}

// Llama 3's tokenizer.model has lines of a token in Base64 and its rank, and is no SentencePiece
// model. Its first token is one byte, as in "IQ== 0".
bool IsTiktoken(std::string_view text) { return text.size() >= 5 && text.substr(2, 3) == "== "; }

// The folder's own safetensors files, without adapters and hidden files.
std::set<std::string> SafetensorsIn(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(folder, ignored)) {
    const std::string name = path.filename();
    if (name.ends_with(".safetensors") && !name.starts_with('.') && !name.starts_with("adapter")) {
      names.insert(name);
    }
  }
  return names;
}

}  // namespace

bool FolderSource::Has(const std::string& name) const {
  std::error_code ignored;
  return fs::exists(folder_ / name, ignored);
}

absl::StatusOr<SourceJson> FolderSource::ReadOptional(const std::string& name) const {
  absl::StatusOr<Json> json = ReadJsonObject(folder_ / name);
  if (!json.ok() && !absl::IsNotFound(json.status())) return json.status();
  return SourceJson{.origin = folder_ / name, .json = std::move(json).value_or(Json())};
}

absl::StatusOr<SourceText> FolderSource::ReadText(const std::string& name) const {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadWholeFile(folder_ / name, kMaxJsonBytes));
  return SourceText{.origin = folder_ / name, .text = std::move(text)};
}

absl::StatusOr<SourceJson> FolderSource::ReadQuantizationFile() const {
  for (const auto& [name, method] : kQuantizationFiles) {
    ABSL_ASSIGN_OR_RETURN(SourceJson file, ReadOptional(name));
    if (file.json.is_null()) continue;
    if (Json& named = file.json["quant_method"]; named.is_null()) named = method;
    return file;
  }
  return SourceJson();
}

// The file is a list, and every SourceJson is an object.
absl::StatusOr<SourceJson> FolderSource::ReadModules() const {
  if (!Has(kModulesFile)) return SourceJson();
  ABSL_ASSIGN_OR_RETURN(const SourceText file, ReadText(kModulesFile));
  const std::string object =
      absl::StrCat("{\"modules\": ", absl::StripPrefix(file.text, "\xEF\xBB\xBF"), "\n}");
  ABSL_ASSIGN_OR_RETURN(Json json, ParseJsonObject(object, file.origin));
  return SourceJson{.origin = file.origin, .json = std::move(json)};
}

absl::StatusOr<SourceJson> FolderSource::Read(Settings settings) const {
  switch (settings) {
    case Settings::kGeneration:
      return ReadOptional(kGenerationFile);
    case Settings::kQuantization:
      return ReadQuantizationFile();
    case Settings::kTokenizer:
      return ReadOptional(kTokenizerConfigFile);
    case Settings::kAddedTokens:
      return ReadOptional(kAddedTokensFile);
    case Settings::kSpecialTokens:
      return ReadOptional(kSpecialTokensFile);
    case Settings::kModules:
      return ReadModules();
    case Settings::kPooling: {
      ABSL_ASSIGN_OR_RETURN(const SourceJson modules, ReadModules());
      ABSL_ASSIGN_OR_RETURN(const std::string name, PoolingFile(modules));
      return name.empty() ? SourceJson() : ReadOptional(name);
    }
    case Settings::kSentenceEncoder:
      return ReadOptional(kSentenceEncoderFile);
    case Settings::kSentenceModel:
      return ReadOptional(kSentenceModelFile);
    case Settings::kModel:
      break;
  }
  return ReadOptional(kConfigFile);
}

std::vector<VocabularyFiles> FolderSource::VocabularyCandidates() const {
  std::vector<VocabularyFiles> candidates = {{Form::kTokenizerJson, {"tokenizer.json"}},
                                             {Form::kTekken, {"tekken.json"}},
                                             {Form::kSentencePiece, {"tokenizer.model"}},
                                             {Form::kTiktoken, {"tiktoken.model"}},
                                             {Form::kVocabAndMerges, {"vocab.json", "merges.txt"}}};
  // The tokenizer reports a config that cannot be read.
  const std::string versioned =
      VersionedTokenizerFile(Read(Settings::kTokenizer).value_or(SourceJson()));
  if (!versioned.empty())
    candidates.insert(candidates.begin(), {Form::kTokenizerJson, {versioned}});
  return candidates;
}

absl::StatusOr<Vocabulary> FolderSource::ReadVocabulary() const {
  for (const auto& [form, names] : VocabularyCandidates()) {
    if (!std::ranges::all_of(names, [this](const std::string& name) { return Has(name); }))
      continue;
    Vocabulary vocabulary{.form = form};
    ABSL_ASSIGN_OR_RETURN(vocabulary.tokens, ReadText(names.front()));
    if (form == Form::kVocabAndMerges) {
      ABSL_ASSIGN_OR_RETURN(vocabulary.merges, ReadText(names.back()));
    }
    if (form == Form::kSentencePiece && IsTiktoken(vocabulary.tokens.text)) {
      vocabulary.form = Form::kTiktoken;
    }
    return vocabulary;
  }
  return absl::NotFoundError(
      absl::StrCat(folder_.string(),
                   " has no tokenizer.json or tokenizer.model, no tekken.json, and no vocab.json "
                   "with merges.txt."
                   " Copy one from the model's repository, or write it with transformers: "
                   "AutoTokenizer.from_pretrained(model).save_pretrained(folder)"));
}

absl::StatusOr<SourceText> FolderSource::ReadChatTemplate() const {
  for (const char* name : kTemplateFiles) {
    absl::StatusOr<SourceText> found = ReadTemplateFile(folder_ / name);
    if (!absl::IsNotFound(found.status())) return found;
  }
  return absl::NotFoundError(
      Has("tekken.json") ? "tekken.json leaves the chat format to Mistral's own library" : "");
}

absl::StatusOr<WeightFiles> FolderSource::FindWeights(const ModelConfig& config) const {
  for (const std::string& name : WeightFileCandidates(config)) {
    if (!Has(name)) continue;
    if (!IsWeightIndex(name)) return WeightFiles{.folder = folder_, .names = {name}};
    return ReadWeightIndex(folder_, name);
  }
  if (const std::set<std::string> others = SafetensorsIn(folder_); !others.empty()) {
    const std::string& first = *others.begin();
    if (others.size() == 1 && !IsOneOfSeveral(first)) {
      return WeightFiles{.folder = folder_, .names = {first}};
    }
    return absl::NotFoundError(absl::StrCat(
        folder_.string(), " has no model.safetensors; if it is the whole model, rename ", first,
        " to that, or else add model.safetensors.index.json"));
  }
  return absl::NotFoundError(absl::StrCat(
      folder_.string(),
      " has no model.safetensors or pytorch_model.bin, and no index of either; add the "
      "weights, or use --load-format dummy for random ones"));
}

}  // namespace nybble::source
