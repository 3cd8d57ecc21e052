#include "cli/quantize/checks.h"

#include <algorithm>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "cli/quantize/hidden_states.h"
#include "common/base/byte_size.h"
#include "common/base/host_resources.h"

namespace nybble::quantize {
namespace {

constexpr int kLeastTokens = 64;

int ExpertSize(const LayerSpec& layer) { return layer.experts ? layer.experts->size : 0; }

int WidestMlp(const ModelConfig& config) {
  int widest = 0;
  for (const LayerSpec& layer : config.layers) {
    widest = std::max({widest, layer.mlp.size, ExpertSize(layer)});
  }
  return widest;
}

// Of the layer with the most.
int64_t ExpertWeights(const ModelConfig& config) {
  int64_t most = 0;
  for (const LayerSpec& layer : config.layers) {
    if (!layer.experts) continue;
    most = std::max(most,
                    int64_t{3} * layer.experts->count * layer.experts->size * config.hidden_size);
  }
  return most;
}

// The Hessians, the factor of the largest, one matrix in floats and codes, the hidden states, and a
// layer's experts in 16 bits.
absl::Status CheckMemory(const ModelConfig& config, int64_t tokens) {
  const int64_t hidden = config.hidden_size;
  const int64_t mlp = WidestMlp(config);
  const int64_t states = tokens * hidden * HiddenStates::ArrayCount(config);
  const int64_t needed = 4 * (3 * hidden * hidden + 2 * mlp * mlp + 3 * mlp * hidden + states) +
                         2 * ExpertWeights(config);
  if (needed <= AvailableMemory()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "quantizing this model needs ", FormatByteSize(needed), " of memory, and there is ",
      FormatByteSize(AvailableMemory()), "; free some, or lower --calibration-tokens"));
}

}  // namespace

absl::Status CheckModel(const ModelConfig& config) {
  for (const LayerSpec& layer : config.layers) {
    for (const int width : {config.hidden_size, layer.mlp.size, ExpertSize(layer),
                            layer.attention.kv_heads * layer.attention.head_size}) {
      if (width % 8 == 0) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "GPTQ packs weights by eights, and the model has a linear that is ", width, " wide"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckCalibration(const corpus::Sequences& sequences, const ModelConfig& config) {
  const int64_t tokens = corpus::TokenCount(sequences);
  if (tokens < kLeastTokens) {
    return absl::InvalidArgumentError(
        absl::StrCat("--calibration gives ", tokens, " tokens; it takes at least ", kLeastTokens));
  }
  for (const std::vector<TokenId>& sequence : sequences) {
    if (std::ranges::max(sequence) < config.vocab_size) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("--calibration has the token ", std::ranges::max(sequence),
                     ", but the model has only ", config.vocab_size, "; check its tokenizer"));
  }
  LOG_IF(WARNING, tokens < 4 * WidestMlp(config))
      << "With under " << 4 * WidestMlp(config)
      << " calibration tokens, the result fits this text better than others";
  return CheckMemory(config, tokens);
}

}  // namespace nybble::quantize
