// The description of a model from which one decoder runs every architecture.
#ifndef NYBBLE_COMMON_MODEL_CONFIG_H_
#define NYBBLE_COMMON_MODEL_CONFIG_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/step.h"

namespace nybble {

inline constexpr int kMaxHeadSize = 256;

enum class Architecture { kLlama, kGpt2 };
enum class NormKind { kRms, kLayer };
enum class PositionEncoding { kRotary, kLearned };
enum class Activation { kSilu, kGeluTanh };

struct ModelConfig {
  Architecture architecture = Architecture::kLlama;
  std::string model_type;  // As config.json spells it.
  uint32_t checksum = 0;   // Of config.json's contents, however they are laid out.

  int vocab_size = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int layer_count = 0;
  int query_heads = 0;
  int kv_heads = 0;  // Divides query_heads.
  int head_size = 0;
  int context_length = 0;

  NormKind norm = NormKind::kRms;  // kLayer has a bias.
  float norm_epsilon = 0;

  PositionEncoding position_encoding = PositionEncoding::kRotary;
  // [head_size / 2] radians per position, with any scaling applied. Frequency i rotates channel i
  // with channel i + head_size / 2.
  std::vector<float> rope_frequencies;

  Activation activation = Activation::kSilu;
  bool gated_mlp = false;
  bool attention_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  bool bfloat16_weights = false;  // What the config declares. Only random weights rely on it.

  std::vector<TokenId> eos_token_ids;  // From config.json and generation_config.json together.
};

// Reads config.json, and generation_config.json if it exists. Refuses by name whatever would change
// the arithmetic and is not implemented.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder);

}  // namespace nybble

#endif  // NYBBLE_COMMON_MODEL_CONFIG_H_
