#include "common/model_config.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/json_file.h"

namespace nybble {
namespace {

using Json = nlohmann::json;

constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxLayers = 1 << 12;
constexpr int kMaxHeads = 1 << 10;
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxContext = 1 << 24;
constexpr size_t kMaxEosTokens = kMaxStopTokenIds / 2;

bool IsWhole(const Json& value) {
  return value.is_number() && value.get<double>() == std::floor(value.get<double>());
}

// Typed access to one JSON object, in which null means unset. A bad value records the first error
// and yields a harmless one, so that a parser reads straight through and is checked once.
class Fields {
 public:
  Fields(const Json& object, absl::Status& status) : object_(object), status_(status) {}

  const Json* Find(const char* key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  int Count(const char* key, int limit, std::optional<int> fallback = std::nullopt) const {
    const Json* value = Find(key);
    if (value == nullptr && fallback) return *fallback;
    if (value != nullptr && IsWhole(*value) && *value >= 1 && *value <= limit) {
      return value->get<int>();
    }
    Reject(key, absl::StrCat("a whole number from 1 to ", limit));
    return 1;
  }

  double Positive(const char* key, std::optional<double> fallback = std::nullopt) const {
    const Json* value = Find(key);
    if (value == nullptr && fallback) return *fallback;
    if (value != nullptr && value->is_number() && *value > 0) return value->get<double>();
    Reject(key, "a positive number");
    return 1;
  }

  bool Flag(const char* key, bool fallback) const {
    const Json* value = Find(key);
    if (value == nullptr) return fallback;
    if (value->is_boolean()) return value->get<bool>();
    Reject(key, "true or false");
    return fallback;
  }

  // In lower case.
  std::string Name(const char* key, std::string fallback) const {
    const Json* value = Find(key);
    if (value == nullptr) return fallback;
    if (value->is_string()) return absl::AsciiStrToLower(value->get<std::string>());
    Reject(key, "a string");
    return fallback;
  }

  // Unset for a missing or empty object.
  std::optional<Fields> Object(const char* key) const {
    const Json* value = Find(key);
    if (value == nullptr || value->empty()) return std::nullopt;
    if (value->is_object()) return Fields(*value, status_);
    Reject(key, "an object");
    return std::nullopt;
  }

  void Reject(const char* key, std::string_view expected) const {
    const Json* value = Find(key);
    Fail(absl::StrCat(key, " is ", value == nullptr ? "missing" : value->dump().substr(0, 80),
                      "; it must be ", expected));
  }

  void Fail(std::string_view message) const { status_.Update(absl::InvalidArgumentError(message)); }

 private:
  const Json& object_;
  absl::Status& status_;
};

Activation ParseActivation(const Fields& fields, const char* key, const char* fallback) {
  const std::string name = fields.Name(key, fallback);
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  if (name != "silu" && name != "swish") {
    fields.Reject(key, "one that Nybble implements: silu, gelu_new or gelu_pytorch_tanh");
  }
  return Activation::kSilu;
}

// Llama 3 slows the frequencies with long wavelengths, keeps the short ones, and blends between.
double ScaleAsLlama3(double frequency, const Fields& rope) {
  const double low = rope.Positive("low_freq_factor");
  const double high = rope.Positive("high_freq_factor");
  if (high <= low) rope.Reject("high_freq_factor", "above low_freq_factor");
  const double turns =
      rope.Positive("original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return frequency * (kept + (1 - kept) / rope.Positive("factor"));
}

// transformers 4 writes rope_theta and rope_scaling; transformers 5 puts both in rope_parameters.
std::vector<float> ParseRope(const Fields& fields, int head_size) {
  const std::optional<Fields> scaling = fields.Object("rope_scaling");
  const std::optional<Fields> nested = scaling ? scaling : fields.Object("rope_parameters");
  const Fields& rope = nested ? *nested : fields;

  const double theta = rope.Positive("rope_theta", fields.Positive("rope_theta", 10000));
  const std::string type =
      nested ? rope.Name("rope_type", rope.Name("type", "default")) : "default";
  if (type != "default" && type != "linear" && type != "llama3") {
    rope.Fail(absl::StrCat("the RoPE type \"", type,
                           "\" is not supported; Nybble implements default, linear and llama3"));
  }
  if (rope.Positive("partial_rotary_factor", fields.Positive("partial_rotary_factor", 1)) != 1) {
    rope.Fail("a partial_rotary_factor other than 1 is not supported");
  }

  std::vector<float> frequencies;
  for (int channel = 0; channel < head_size; channel += 2) {
    double frequency = std::pow(theta, -static_cast<double>(channel) / head_size);
    if (type == "linear") frequency /= rope.Positive("factor");
    if (type == "llama3") frequency = ScaleAsLlama3(frequency, rope);
    frequencies.push_back(static_cast<float>(frequency));
  }
  return frequencies;
}

ModelConfig ParseLlama(const Fields& fields) {
  ModelConfig config{.architecture = Architecture::kLlama, .gated_mlp = true};
  config.vocab_size = fields.Count("vocab_size", kMaxVocabulary);
  config.hidden_size = fields.Count("hidden_size", kMaxWidth);
  config.mlp_size = fields.Count("intermediate_size", kMaxWidth);
  config.layer_count = fields.Count("num_hidden_layers", kMaxLayers);
  config.query_heads = fields.Count("num_attention_heads", kMaxHeads);
  config.kv_heads = fields.Count("num_key_value_heads", kMaxHeads, config.query_heads);
  config.head_size =
      fields.Count("head_dim", kMaxHeadSize, config.hidden_size / config.query_heads);
  config.context_length = fields.Count("max_position_embeddings", kMaxContext, 2048);
  config.norm_epsilon = static_cast<float>(fields.Positive("rms_norm_eps", 1e-6));
  config.rope_frequencies = ParseRope(fields, config.head_size);
  config.activation = ParseActivation(fields, "hidden_act", "silu");
  config.attention_bias = fields.Flag("attention_bias", false);
  config.mlp_bias = fields.Flag("mlp_bias", false);
  config.tied_embeddings = fields.Flag("tie_word_embeddings", false);
  if (config.query_heads % config.kv_heads != 0) {
    fields.Reject("num_key_value_heads", "a divisor of num_attention_heads");
  }
  return config;
}

ModelConfig ParseGpt2(const Fields& fields) {
  ModelConfig config{.architecture = Architecture::kGpt2,
                     .norm = NormKind::kLayer,
                     .position_encoding = PositionEncoding::kLearned,
                     .attention_bias = true,
                     .mlp_bias = true};
  config.vocab_size = fields.Count("vocab_size", kMaxVocabulary);
  config.hidden_size = fields.Count("n_embd", kMaxWidth);
  config.mlp_size = fields.Count("n_inner", kMaxWidth, 4 * config.hidden_size);
  config.layer_count = fields.Count("n_layer", kMaxLayers);
  config.query_heads = config.kv_heads = fields.Count("n_head", kMaxHeads);
  config.head_size = config.hidden_size / config.query_heads;
  config.context_length = fields.Count("n_positions", kMaxContext, 1024);
  config.norm_epsilon = static_cast<float>(fields.Positive("layer_norm_epsilon", 1e-5));
  config.activation = ParseActivation(fields, "activation_function", "gelu_new");
  config.tied_embeddings = fields.Flag("tie_word_embeddings", true);
  if (config.hidden_size % config.query_heads != 0) fields.Reject("n_head", "a divisor of n_embd");
  for (const auto& [key, usual] :
       {std::pair{"scale_attn_weights", true}, std::pair{"scale_attn_by_inverse_layer_idx", false},
        std::pair{"add_cross_attention", false}}) {
    if (fields.Flag(key, usual) != usual) fields.Reject(key, usual ? "true" : "false");
  }
  return config;
}

ModelConfig ParseArchitecture(const Fields& fields) {
  const std::string type = fields.Name("model_type", "");
  if (type != "llama" && type != "gpt2") {
    fields.Reject("model_type", "an architecture that Nybble serves: llama or gpt2");
    return {};
  }
  if (const std::optional<Fields> quantization = fields.Object("quantization_config")) {
    fields.Fail(absl::StrCat("checkpoints quantized with \"",
                             quantization->Name("quant_method", "unknown"),
                             "\" are not supported; use the 16-bit model with --quantize"));
  }
  ModelConfig config = type == "llama" ? ParseLlama(fields) : ParseGpt2(fields);
  config.model_type = type;
  config.bfloat16_weights = fields.Name("dtype", fields.Name("torch_dtype", "")) == "bfloat16";
  if (config.head_size < 2 || config.head_size > kMaxHeadSize || config.head_size % 2 != 0) {
    fields.Fail(absl::StrCat("the head size is ", config.head_size,
                             "; it must be an even number from 2 to ", kMaxHeadSize));
  }
  if (config.context_length < 2) fields.Fail("a context of 1 token leaves no room for output");
  return config;
}

void AddEosTokens(const Fields& fields, ModelConfig& config) {
  const Json* value = fields.Find("eos_token_id");
  if (value == nullptr) return;
  std::vector<TokenId>& ids = config.eos_token_ids;
  for (const Json& id : *value) {  // A lone number iterates as itself.
    if (!IsWhole(id) || ids.size() == kMaxEosTokens) {
      fields.Reject("eos_token_id", absl::StrCat("a token id, or a list of under ", kMaxEosTokens));
      return;
    }
    // Configs name ids that the model cannot produce, such as -1 or a default left from its parent.
    if (id < 0 || id >= config.vocab_size) continue;
    if (std::ranges::count(ids, id.get<TokenId>()) == 0) ids.push_back(id.get<TokenId>());
  }
}

absl::Status InFile(const std::filesystem::path& path, const absl::Status& status) {
  return {status.code(), absl::StrCat(path.string(), ": ", status.message())};
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder) {
  absl::Status status;
  const std::filesystem::path config_path = folder / "config.json";
  ABSL_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(config_path));
  ModelConfig config = ParseArchitecture(Fields(json, status));
  config.checksum = static_cast<uint32_t>(absl::ComputeCrc32c(json.dump()));
  AddEosTokens(Fields(json, status), config);
  if (!status.ok()) return InFile(config_path, status);

  const std::filesystem::path generation_path = folder / "generation_config.json";
  const absl::StatusOr<Json> generation = ReadJsonObject(generation_path);
  if (absl::IsNotFound(generation.status())) return config;
  ABSL_RETURN_IF_ERROR(generation.status());
  AddEosTokens(Fields(*generation, status), config);
  if (!status.ok()) return InFile(generation_path, status);
  return config;
}

}  // namespace nybble
