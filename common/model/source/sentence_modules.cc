#include "common/model/source/sentence_modules.h"

#include <algorithm>
#include <iterator>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/model/source/folder_source.h"
#include "common/model/source/weight_files.h"

namespace nybble::source {
namespace {

using Mode = Pooling::Mode;

// The library has moved its classes between packages, so only the class's own name counts. Empty
// for a class that comes with a model's own code.
std::string_view ClassOf(const JsonCursor& module) {
  const std::string_view type = module["type"].String();
  return type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
}

// Returns whether the last module normalizes.
bool CheckModules(const JsonCursor& modules) {
  constexpr std::string_view kClasses[] = {"Transformer", "Pooling", "Normalize"};
  const std::vector<JsonCursor> items = modules.Items();
  for (size_t i = 0; i < items.size(); ++i) {
    if (i < std::size(kClasses) && ClassOf(items[i]) == kClasses[i]) continue;
    items[i]["type"].Fail(absl::StrCat(
        "is ", Quoted(items[i]["type"].String()),
        "; Nybble runs only sentence-transformers' Transformer, then Pooling, and then Normalize"));
  }
  const JsonCursor folder = modules.Item(0)["path"];
  if (!folder.is_off() && folder.String() != ".")
    folder.Reject("empty, for the model's own folder");
  return items.size() == std::size(kClasses);
}

// Older files have a switch for each mode. The library joins the results of several.
std::vector<std::string> ModeNames(const JsonCursor& settings) {
  constexpr std::pair<const char*, const char*> kSwitches[] = {
      {"pooling_mode_cls_token", "cls"},
      {"pooling_mode_max_tokens", "max"},
      {"pooling_mode_mean_tokens", "mean"},
      {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
      {"pooling_mode_weightedmean_tokens", "weightedmean"},
      {"pooling_mode_lasttoken", "lasttoken"}};
  std::vector<std::string> names;
  if (const JsonCursor given = settings["pooling_mode"]; given.is_list()) {
    given.Read(names);
  } else if (given.is_set()) {
    names.push_back(given.Name(""));
  } else {
    for (const auto& [key, name] : kSwitches) {
      if (settings[key].Flag(false)) names.emplace_back(name);
    }
  }
  return names.empty() ? std::vector<std::string>{"mean"} : names;
}

Mode ReadMode(const JsonCursor& settings) {
  const std::vector<std::string> names = ModeNames(settings);
  if (names.size() > 1) {
    settings.FailDocument(absl::StrCat("it joins the pooling modes ", Quoted(names[0]), " and ",
                                       Quoted(names[1]), ", and Nybble runs only one"));
  }
  for (const Mode mode :
       {Mode::kLastToken, Mode::kMean, Mode::kWeightedMean, Mode::kSumOverRoot, Mode::kMax}) {
    if (Pooling{.mode = mode}.ModeName() == names.front()) return mode;
  }
  settings.FailDocument(absl::StrCat(
      "the pooling mode is ", Quoted(names.front()),
      names.front() == "cls" ? ", but a decoder's first token sees nothing of the text" : "",
      "; it must be lasttoken, mean, weightedmean, mean_sqrt_len_tokens or max"));
  return {};
}

void CheckEncoder(const JsonCursor& settings) {
  settings["do_lower_case"].RefuseIfSet("putting texts in lower case");
  settings["processing_kwargs"].RefuseIfSet("further arguments for the tokenizer");
  settings["modality_config"]["message"].RefuseIfSet("embedding through a chat template");
  const JsonCursor task = settings["transformer_task"];
  if (task.Name("feature-extraction") != "feature-extraction") task.Reject("feature-extraction");
}

std::string DefaultPrompt(const JsonCursor& settings) {
  const JsonCursor name = settings["default_prompt_name"];
  if (name.is_off()) return "";
  return settings["prompts"][name.String()].Required().Or(std::string());
}

}  // namespace

absl::StatusOr<std::string> PoolingFile(const SourceJson& modules) {
  absl::Status status;
  std::string name;
  for (const JsonCursor& module : modules.Root(status)["modules"].Items()) {
    if (!name.empty() || !module["type"].String().ends_with(".Pooling")) continue;
    name = absl::StrCat(module["path"].String(), "/", kConfigFile);
    if (!IsSafeRelativePath(name)) module["path"].Reject("a folder inside the model's");
  }
  ABSL_RETURN_IF_ERROR(status);
  return name;
}

absl::StatusOr<std::vector<std::string>> SentenceFiles(const ModelSource& model) {
  ABSL_ASSIGN_OR_RETURN(const SourceJson modules, model.Read(Settings::kModules));
  ABSL_ASSIGN_OR_RETURN(const std::string pooling, PoolingFile(modules));
  if (pooling.empty()) return std::vector<std::string>();
  return std::vector<std::string>{kModulesFile, kSentenceEncoderFile, kSentenceModelFile, pooling};
}

absl::StatusOr<std::optional<Pooling>> ReadPooling(const ModelSource& model, int hidden_size) {
  ABSL_ASSIGN_OR_RETURN(const SourceJson modules, model.Read(Settings::kModules));
  ABSL_ASSIGN_OR_RETURN(const std::string name, PoolingFile(modules));
  if (name.empty()) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(const SourceJson pooling_file, model.Read(Settings::kPooling));
  if (pooling_file.json.is_null()) {
    return absl::NotFoundError(
        absl::StrCat("there is no ", pooling_file.origin, ", which ", kModulesFile, " names"));
  }
  ABSL_ASSIGN_OR_RETURN(const SourceJson encoder_file, model.Read(Settings::kSentenceEncoder));
  ABSL_ASSIGN_OR_RETURN(const SourceJson model_file, model.Read(Settings::kSentenceModel));

  absl::Status status;
  const JsonCursor settings = pooling_file.Root(status);
  const JsonCursor whole = model_file.Root(status);
  const bool normalizes = CheckModules(modules.Root(status)["modules"]);
  CheckEncoder(encoder_file.Root(status));
  Pooling pooling{
      .mode = ReadMode(settings),
      .normalizes = normalizes,
      .dimensions = std::min(hidden_size, whole["truncate_dim"].Count(kMaxContext, hidden_size)),
      .default_prompt = DefaultPrompt(whole)};
  if (!settings["include_prompt"].Flag(true) && !pooling.default_prompt.empty() &&
      pooling.mode != Mode::kLastToken) {
    settings["include_prompt"].Reject("true, as Nybble pools over a default prompt too");
  }
  ABSL_RETURN_IF_ERROR(status);
  return pooling;
}

}  // namespace nybble::source
