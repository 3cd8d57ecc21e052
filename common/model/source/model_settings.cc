#include "common/model/source/model_settings.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/model/parse_model.h"
#include "common/model/source/sentence_modules.h"
#include "common/model/source/weight_files.h"
#include "common/protocol/sampling.h"

namespace nybble::source {
namespace {

constexpr size_t kMaxEosTokens = kMaxStopTokenIds / 2;

// `given` is one id or a list of them.
void AddEosTokens(const JsonCursor& given, ModelConfig& config) {
  if (!given.is_set()) return;
  std::vector<TokenId>& ids = config.eos_token_ids;
  for (const JsonCursor& item : given.is_list() ? given.Items() : std::vector{given}) {
    if (!item.is_whole() || ids.size() == kMaxEosTokens) {
      given.Reject(absl::StrCat("a token id, or a list of under ", kMaxEosTokens));
      return;
    }
    // Configs name ids that the model cannot produce, such as -1 or a default left from its parent.
    if (item.Number() < 0 || item.Number() >= config.vocab_size) continue;
    const auto id = static_cast<TokenId>(item.Number());
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
}

std::string WeightsFile(const JsonCursor& given) {
  if (!given.is_set()) return "";
  if (given.is_string() && IsSafeRelativePath(given.String())) return std::string(given.String());
  given.Reject("a file inside the model's folder");
  return "";
}

// Does not depend on spacing or, as nlohmann::json sorts them, on the order of keys.
uint32_t Checksum(const Json& config) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(nlohmann::json(config).dump()));
}

absl::StatusOr<Quantization> ReadQuantization(const ModelSource& model, const SourceJson& config) {
  absl::Status status;
  for (const char* key : {"quantization_config", "compression_config"}) {
    const JsonCursor given = TextModelSetting(config.Root(status), key);
    if (given.size() > 0) return ParseQuantization(given);
  }
  ABSL_ASSIGN_OR_RETURN(const SourceJson file, model.Read(Settings::kQuantization));
  if (file.json.is_null()) return Quantization();
  return ParseQuantization(file.Root(status));
}

}  // namespace

JsonCursor TextModelSetting(const JsonCursor& config, std::string_view key) {
  JsonCursor outer = config[key];
  if (outer.is_set()) return outer;
  return config["text_config"][key];
}

absl::StatusOr<ModelConfig> ReadModelConfig(const ModelSource& model,
                                            std::optional<int> max_total_tokens,
                                            const RopeOptions& rope) {
  ABSL_ASSIGN_OR_RETURN(const SourceJson file, model.Read(Settings::kModel));
  if (file.json.is_null()) return absl::NotFoundError(absl::StrCat("there is no ", file.origin));
  absl::Status status;
  const JsonCursor root = file.Root(status);
  ModelConfig config = ParseModel(root, max_total_tokens, rope);
  config.checksum = Checksum(file.json);
  config.weights_file = WeightsFile(root["transformers_weights"]);
  AddEosTokens(TextModelSetting(root, "eos_token_id"), config);
  ABSL_RETURN_IF_ERROR(status);

  ABSL_ASSIGN_OR_RETURN(config.quantization, ReadQuantization(model, file));
  ABSL_ASSIGN_OR_RETURN(config.pooling, ReadPooling(model, config.hidden_size));
  // An embedding model is usually saved without its head, whatever its config says.
  if (config.pooling) config.tied_embeddings = true;
  ABSL_ASSIGN_OR_RETURN(const SourceJson generation, model.Read(Settings::kGeneration));
  AddEosTokens(generation.Root(status)["eos_token_id"], config);
  ABSL_RETURN_IF_ERROR(status);
  return config;
}

absl::StatusOr<Json> ReadGenerationSettings(const ModelSource& model) {
  ABSL_ASSIGN_OR_RETURN(SourceJson own, model.Read(Settings::kGeneration));
  if (!own.json.is_null()) return std::move(own.json);

  ABSL_ASSIGN_OR_RETURN(const SourceJson file, model.Read(Settings::kModel));
  absl::Status status;
  const JsonCursor config = file.Root(status);
  Json settings = Json::object();
  absl::flat_hash_set<std::string_view> taken;
  const auto take = [&](std::string_view key, const JsonCursor& value) {
    // Old versions of transformers wrote their own defaults, which are not the model's choice.
    const bool is_old_default =
        (key == "do_sample" && value.json() == false) || (key == "top_k" && value.json() == 50);
    if (value.is_set() && !is_old_default && taken.insert(key).second) {
      AppendMember(settings, key, value.json());
    }
  };
  config.ForEachMember(take);
  config["text_config"].ForEachMember(take);
  ABSL_RETURN_IF_ERROR(status);
  return settings;
}

}  // namespace nybble::source
