#include "cli/quantize/checks.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "cli/quantize/hidden_states.h"
#include "common/base/byte_size.h"
#include "common/base/host_resources.h"

namespace nybble::quantize {
namespace {

constexpr int kLeastTokens = 64;

int ExpertSize(const LayerSpec& layer) { return layer.experts ? layer.experts->size : 0; }

}  // namespace

absl::Status CheckFitsGptq(const ModelConfig& config) {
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

absl::Status CheckUnquantized(blocks::Decoder& model, bool makes_gptq) {
  const Quantization& quantization = model.plan().config.quantization;
  if (quantization.method == Quantization::Method::kMxfp4 && !makes_gptq) return absl::OkStatus();
  for (const load::MatrixWeights* matrix : model.weights().Matrices()) {
    const auto holds_codes = [](const load::MatrixSource& member) {
      return member.parts.front().stored->coded.has_value();
    };
    if (std::ranges::none_of(matrix->members, holds_codes)) continue;
    // A checkpoint that TGI quantized has no settings in its config.
    const bool described = quantization.method != Quantization::Method::kNone;
    return absl::InvalidArgumentError(absl::StrCat("the model is already quantized, as ",
                                                   described ? quantization.Description() : "GPTQ",
                                                   "; give --model-id its 16-bit original"));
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
  return absl::OkStatus();
}

// It counts the hidden states, and for the largest layer or for the tables: the weights in about
// 8 bits, the Hessians, and three copies of the widest while it is factored.
absl::Status CheckMemory(const Survey& survey, const ModelConfig& config, int64_t tokens,
                         int widest_panel) {
  std::map<int, int64_t> of_layers;
  int64_t widest = 0;
  for (const MatrixGroup& group : survey) {
    const int64_t hessian = int64_t{4} * group.inputs * std::min(group.inputs, widest_panel);
    of_layers[group.is_in_layer() ? group.layer : -1] += group.weights() * 5 / 4 + hessian;
    widest = std::max(widest, hessian);
  }
  const int64_t needed = std::ranges::max(of_layers | std::views::values) + 3 * widest +
                         4 * tokens * config.hidden_size * HiddenStates::ArrayCount(config);
  if (needed <= AvailableMemory()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "quantizing this model needs ", FormatByteSize(needed), " of memory, and there is ",
      FormatByteSize(AvailableMemory()), "; free some, or use fewer tokens of calibration"));
}

}  // namespace nybble::quantize
