#include "common/config/positions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace nybble {
namespace {

constexpr char kOriginalLength[] = "original_max_position_embeddings";

struct Rope {
  // The context that the model was first trained with.
  double OriginalLength(std::optional<double> fallback) const {
    return config.Find(kOriginalLength) != nullptr ? config.Positive(kOriginalLength)
                                                   : scaling.Positive(kOriginalLength, fallback);
  }

  const Fields& config;
  const Fields& scaling;
  double theta;
  std::vector<double> frequencies;
};

// Slows the frequencies with long wavelengths, keeps the short ones, and blends between.
void ScaleAsLlama3(Rope& rope) {
  const double low = rope.scaling.Positive("low_freq_factor");
  const double high = rope.scaling.Positive("high_freq_factor");
  if (high <= low) rope.scaling.Reject("high_freq_factor", "above low_freq_factor");
  for (double& frequency : rope.frequencies) {
    const double turns = rope.OriginalLength(std::nullopt) * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency *= kept + (1 - kept) / rope.scaling.Positive("factor");
  }
}

// The same idea, but blending by the index of the frequency, and sharpening attention to match.
void ScaleAsYarn(Rope& rope, ModelConfig& config) {
  const Fields& scaling = rope.scaling;
  const double original = rope.OriginalLength(config.context_length);
  const double factor = scaling.Positive("factor", config.context_length / original);
  const auto index_with_turns = [&](double turns) {
    return config.head_size * std::log(original / (2 * std::numbers::pi * turns)) /
           (2 * std::log(rope.theta));
  };
  double low = index_with_turns(scaling.Positive("beta_fast", 32));
  double high = index_with_turns(scaling.Positive("beta_slow", 1));
  const bool truncates = scaling.Flag("truncate", true);
  low = std::max(truncates ? std::floor(low) : low, 0.0);
  high = std::min(truncates ? std::ceil(high) : high, config.head_size - 1.0);
  for (int index = 0; double& frequency : rope.frequencies) {
    const double slowed =
        std::clamp((index++ - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    frequency *= 1 - slowed + slowed / factor;
  }

  const auto sharpening = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const bool weighted =
      scaling.Find("mscale") != nullptr && scaling.Find("mscale_all_dim") != nullptr;
  const double usual = weighted ? sharpening(scaling.Positive("mscale")) /
                                      sharpening(scaling.Positive("mscale_all_dim"))
                                : sharpening(1);
  config.rope_scale = scaling.Positive("attention_factor", usual);
  // Qwen's instructions add the scaling and leave max_position_embeddings as it was.
  config.context_length = std::clamp<double>(original * factor, config.context_length, kMaxContext);
}

// A sequence must use one set of factors throughout, so the set follows from the longest allowed.
void ScaleAsLongRope(Rope& rope, std::optional<int> max_total_tokens, ModelConfig& config) {
  const double original = rope.OriginalLength(std::nullopt);
  const bool is_long = max_total_tokens.value_or(config.context_length) > original;
  const char* key = is_long ? "long_factor" : "short_factor";
  const nlohmann::json* factors = rope.scaling.Find(key);
  const auto is_positive = [](const nlohmann::json& factor) {
    return factor.is_number() && factor > 0;
  };
  if (factors == nullptr || !factors->is_array() || factors->size() != rope.frequencies.size() ||
      !std::all_of(factors->begin(), factors->end(), is_positive)) {
    return rope.scaling.Reject(
        key, absl::StrCat("a list of ", rope.frequencies.size(), " positive numbers"));
  }
  for (size_t i = 0; i < factors->size(); ++i) rope.frequencies[i] /= (*factors)[i].get<double>();

  const double stretch =
      std::max(rope.scaling.Positive("factor", config.context_length / original), 1.0);
  config.rope_scale = rope.scaling.Positive("attention_factor",
                                            std::sqrt(1 + std::log(stretch) / std::log(original)));
  config.rope_choice =
      absl::StrCat("LongRoPE's ", is_long ? "long" : "short", " factors, as --max-total-tokens is ",
                   is_long ? "above " : "at most ", original);
}

// Dynamic scaling raises theta with a sequence's length. Here that is the longest allowed, so that
// cached keys stay valid.
void ScaleAsFlagsSay(Rope& rope, const RopeOptions& options, std::optional<int> max_total_tokens,
                     ModelConfig& config) {
  const double factor = options.factor.value_or(1);
  const double trained = config.context_length;
  config.context_length = std::min<double>(trained * factor, kMaxContext);
  if (options.scaling != RopeScaling::kDynamic) {
    for (double& frequency : rope.frequencies) frequency /= factor;
    config.rope_choice = absl::StrCat("linear RoPE scaling by ", factor);
    return;
  }
  const double length = std::max<double>(max_total_tokens.value_or(config.context_length), trained);
  const double stretch = factor * length / trained - (factor - 1);
  for (int index = 0; double& frequency : rope.frequencies) {
    frequency /= std::pow(stretch, 2.0 * index++ / std::max(config.head_size - 2, 1));
  }
  config.rope_choice =
      absl::StrCat("dynamic RoPE scaling by ", factor, ", fixed for ", length, " tokens");
}

}  // namespace

// transformers 4 writes rope_theta and rope_scaling; transformers 5 puts both in rope_parameters.
void ParseRope(const Fields& fields, std::optional<int> max_total_tokens,
               const RopeOptions& options, ModelConfig& config) {
  const std::optional<Fields> older = fields.Object("rope_scaling");
  const std::optional<Fields> nested = older ? older : fields.Object("rope_parameters");
  const Fields& scaling = nested ? *nested : fields;
  Rope rope{fields, scaling, scaling.Positive("rope_theta", fields.Positive("rope_theta", 10000))};
  for (int channel = 0; channel < config.head_size; channel += 2) {
    rope.frequencies.push_back(
        std::pow(rope.theta, -static_cast<double>(channel) / config.head_size));
  }

  std::string type =
      nested ? scaling.Name("rope_type", scaling.Name("type", "default")) : "default";
  if (config.architecture == Architecture::kPhi3 && (type == "su" || type == "yarn"))
    type = "longrope";
  if (options.is_set()) {
    ScaleAsFlagsSay(rope, options, max_total_tokens, config);
  } else if (type == "linear") {
    for (double& frequency : rope.frequencies) frequency /= scaling.Positive("factor");
    // Some configs keep the original length under the usual key.
    config.context_length =
        std::max(config.context_length, fields.Count("max_sequence_length", kMaxContext, 1));
  } else if (type == "llama3") {
    ScaleAsLlama3(rope);
  } else if (type == "yarn") {
    ScaleAsYarn(rope, config);
  } else if (type == "longrope") {
    ScaleAsLongRope(rope, max_total_tokens, config);
  } else if (type != "default") {
    fields.Fail(absl::StrCat(
        "the RoPE type \"", type,
        "\" is not supported; Nybble implements default, linear, llama3, yarn and longrope"));
  }
  if (scaling.Positive("partial_rotary_factor", fields.Positive("partial_rotary_factor", 1)) != 1) {
    fields.Fail("a partial_rotary_factor other than 1 is not supported");
  }
  if (scaling.Has("full_attention") || scaling.Has("sliding_attention")) {
    fields.Fail("rope_parameters that differ by layer type are not supported");
  }
  config.rope_frequencies.assign(rope.frequencies.begin(), rope.frequencies.end());
}

std::vector<float> AlibiSlopes(int heads) {
  // Beyond a power of two, the heads take every other slope of the next one.
  const int regular = static_cast<int>(std::bit_floor(static_cast<unsigned>(heads)));
  std::vector<float> slopes;
  for (int head = 0; head < heads; ++head) {
    const double step = head < regular ? head + 1 : head - regular + 0.5;
    slopes.push_back(std::exp2(-8 * step / regular));
  }
  return slopes;
}

}  // namespace nybble
