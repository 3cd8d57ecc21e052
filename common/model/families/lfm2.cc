// LFM2 and its mixture: most layers have a short gated convolution in place of attention.
#include <algorithm>
#include <vector>

#include "common/base/rounding.h"
#include "common/model/families/common/experts.h"
#include "common/model/families/common/hybrid.h"
#include "common/model/families/common/llama_like.h"
#include "common/model/families/common/rope.h"

namespace nybble::families {
namespace {

constexpr std::string_view kMixture = "lfm2_moe";

// The dense models state a size from which the real one is derived.
int DenseMlpSize(const JsonCursor& json, int intermediate_size) {
  const int stated = json["block_ff_dim"].Count(kMaxWidth, intermediate_size);
  if (!json["block_auto_adjust_ff_dim"].Flag(true)) return stated;
  const JsonCursor multiplier = json["block_ffn_dim_multiplier"];
  const int size = std::max(2 * stated / 3, 1);
  if (multiplier.is_present() && !multiplier.is_set()) return size;
  const double scaled = std::clamp<double>(multiplier.Positive(1) * size, 1, kMaxWidth);
  return RoundUp(static_cast<int>(scaled), json["block_multiple_of"].Count(kMaxWidth, 256));
}

void AddExperts(const JsonCursor& json, ModelConfig& config) {
  ExpertsSpec experts = ParseExperts(json,
                                     {.count = {json["num_experts"], 32},
                                      .chosen = {json["num_experts_per_tok"], 4},
                                      .size = {json["moe_intermediate_size"], 1792},
                                      .score = Routing::Score::kSigmoid},
                                     Activation::kSilu);
  experts.router = {"feed_forward.gate"};
  experts.experts = {"feed_forward.experts"};
  if (json["use_expert_bias"].Flag(true)) experts.choice_bias = "feed_forward.expert_bias";
  experts.routing.renormalizes = json["norm_topk_prob"].Flag(true);
  experts.routing.scale = ParseFactor(json["routed_scaling_factor"], 1);
  const int dense_layers = json["num_dense_layers"].Integer(0, kMaxLayers, 2);
  for (int index = dense_layers; index < config.layer_count(); ++index) {
    ReplaceMlp(experts, /*shared_size=*/0, config.layers[index]);
  }
}

ModelConfig Parse(const FamilyInput& input) {
  const JsonCursor& json = input.json;
  const bool is_mixture = input.model_type == kMixture;
  ModelConfig config = ParseLlamaLike(json, {.vocab_size = 65'536,
                                             .hidden_size = is_mixture ? 2048 : 2560,
                                             .mlp_size = is_mixture ? 7168 : 12'288,
                                             .kv_heads = 8,
                                             .context_length = 128'000,
                                             .tied_embeddings = true});
  if (config.hidden_size % 32 != 0) json["hidden_size"].Reject("a multiple of 32");
  config.tied_embeddings = json["tie_embedding"].Flag(config.tied_embeddings);
  const float epsilon = ParseFactor(json["norm_eps"], 1e-5F);
  const auto norm = [=](std::string_view name) {
    return NormSpec{.name = name, .epsilon = epsilon};
  };
  config.final_norm = norm("embedding_norm");
  const int stated_size = config.layers.front().mlp.size;
  const MlpSpec mlp{.gate = "feed_forward.w1",
                    .up = "feed_forward.w3",
                    .down = "feed_forward.w2",
                    .size = is_mixture ? stated_size : DenseMlpSize(json, stated_size)};
  for (LayerSpec& layer : config.layers) {
    layer.attention.out = "self_attn.out_proj";
    layer.attention.query_norm = norm("self_attn.q_layernorm");
    layer.attention.key_norm = norm("self_attn.k_layernorm");
    layer.mlp = mlp;
    layer.norms = {.before_attention = norm("operator_norm"), .before_mlp = norm("ffn_norm")};
  }

  const ShortConvolutionSpec convolution{.bias = json["conv_bias"].Flag(false),
                                         .width = ParseConvolutionWidth(json["conv_L_cache"], 3)};
  const JsonCursor listed = json["full_attn_idxs"];
  const auto attending = listed.Or(std::vector<int>());
  const auto attends = [&](int layer) {
    return !listed.is_set() || std::ranges::count(attending, layer) > 0;
  };
  SetRecurrentLayers(json, convolution, attends, config);
  if (is_mixture) AddExperts(json, config);
  AddRope(input, SharedRopeKeys(json, config, /*theta=*/1e6), config);
  return config;
}

}  // namespace

extern const Family kLfm2 = {.model_types = {"lfm2", kMixture}, .parse = Parse};

}  // namespace nybble::families
