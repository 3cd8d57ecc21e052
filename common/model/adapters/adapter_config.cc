#include "common/model/adapters/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/json_cursor.h"

namespace nybble::inline model {
namespace {

constexpr int kUsualRankAndAlpha = 8;  // PEFT's defaults.
constexpr size_t kMaxPatterns = 8192;  // Some tools write one for each module.

constexpr std::pair<std::string_view, std::string_view> kRefusedKeys[] = {
    {"use_dora", "DoRA"},
    {"modules_to_save", "adapters that replace whole modules"},
    {"trainable_token_indices", "adapters that change the embeddings of tokens"},
    {"target_parameters", "adapters of experts and other bare parameters"},
    {"lora_bias", "adapters with biases"},
    {"layer_replication", "adapters that repeat layers"},
    {"alora_invocation_tokens", "activated LoRA"},
    {"use_qalora", "QA-LoRA"},
    {"use_bdlora", "block-diagonal LoRA"},
    {"arrow_config", "Arrow's routing among adapters"},
    {"kasa_config", "KaSA"},
    {"monteclora_config", "MonteCLoRA"},
    {"velora_config", "VeLoRA"},
};

// The other ways to start training subtract the adapter's first value from the model's weights.
constexpr std::string_view kPlainStarts[] = {"gaussian", "eva", "orthogonal", "mica", "nora"};

void RefuseOtherKinds(const JsonCursor& json) {
  if (json["peft_type"].Name("lora") != "lora") json["peft_type"].Reject("LORA");
  for (const auto& [key, feature] : kRefusedKeys) json[key].RefuseIfSet(feature);
  if (json["bias"].Name("none") != "none") {
    json["bias"].Reject("\"none\", because an adapter may not change the model's biases");
  }
  if (const JsonCursor start = json["init_lora_weights"];
      start.is_string() && std::ranges::count(kPlainStarts, start.Name("")) == 0) {
    start.Fail(absl::StrCat("is ", Quoted(start.String()),
                            ", so the adapter needs weights that this method has changed; save it "
                            "with PEFT's path_initial_model_for_weight_conversion, or serve those "
                            "weights and set this key to true"));
  }
}

// As in PEFT, a key is a regular expression for a module's whole name, or for its end after a dot.
std::shared_ptr<const pcre2_code> CompilePattern(std::string_view key, const JsonCursor& place) {
  const std::string pattern = absl::StrCat(R"((.*\.)?()", key, ")$");
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                   PCRE2_ANCHORED, &error, &offset, nullptr);
  if (code == nullptr) place.Fail("has a key that is no regular expression: " + Quoted(key));
  return {code, pcre2_code_free};
}

}  // namespace

absl::StatusOr<AdapterConfig> AdapterConfig::Parse(const Json& json, std::string origin) {
  absl::Status status;
  const JsonCursor root = JsonCursor::InFile(json, origin, status);
  RefuseOtherKinds(root);
  const auto read = [&](const char* key, const char* patterns_key, auto read_value) {
    Setting setting{.usual = root[key].is_set() ? read_value(root[key]) : kUsualRankAndAlpha};
    const JsonCursor patterns = root[patterns_key];
    if (patterns.size() > kMaxPatterns) {
      patterns.Fail(absl::StrCat("has more than ", kMaxPatterns, " entries"));
    }
    patterns.ForEachMember([&](std::string_view pattern, const JsonCursor& value) {
      setting.overrides.push_back({CompilePattern(pattern, patterns), read_value(value)});
    });
    return setting;
  };
  AdapterConfig config;
  config.rank_ = read("r", "rank_pattern", [](const JsonCursor& value) {
    return static_cast<double>(value.Count(kMaxAdapterRank));
  });
  config.alpha_ =
      read("lora_alpha", "alpha_pattern", [](const JsonCursor& value) { return value.Number(); });
  config.is_rank_stabilized_ = root["use_rslora"].Flag(false);
  root["base_model_name_or_path"].Read(config.base_model_);
  ABSL_RETURN_IF_ERROR(status);
  config.origin_ = std::move(origin);
  return config;
}

absl::StatusOr<LowRank> AdapterConfig::Of(std::string_view module) const {
  ABSL_ASSIGN_OR_RETURN(const double rank, ValueFor(rank_, module));
  ABSL_ASSIGN_OR_RETURN(const double alpha, ValueFor(alpha_, module));
  return LowRank{static_cast<int>(rank),
                 static_cast<float>(alpha / (is_rank_stabilized_ ? std::sqrt(rank) : rank))};
}

absl::StatusOr<double> AdapterConfig::ValueFor(const Setting& setting,
                                               std::string_view module) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  for (const auto& [pattern, value] : setting.overrides) {
    const int result = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(module.data()),
                                   module.size(), 0, 0, match.get(), nullptr);
    if (result >= 0) return value;
    if (result == PCRE2_ERROR_NOMATCH) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        origin_, ": a key of rank_pattern or alpha_pattern takes too long to match ", module));
  }
  return setting.usual;
}

}  // namespace nybble::inline model
