// Granite: a Llama with multipliers on its embedding, scores, blocks and logits. Some models have a
// mixture of experts, with or without a shared one.

#include "common/model/families/common/experts.h"
#include "common/model/families/common/llama_like.h"
#include "common/model/families/common/rope.h"

namespace nybble::families {
namespace {

constexpr std::string_view kGranite4 = "granitemoehybrid";

// Granite 4 has one model_type for all of its models, with Mamba layers or without.
void RefuseMamba(const JsonCursor& json, int layer_count) {
  const JsonCursor types = json.Either("layer_types", "layers_block_type");
  for (int index = 0; index < layer_count; ++index) {
    const JsonCursor type = types.Item(index);
    if (type.json() != "attention" && type.json() != "full_attention") {
      type.Reject("attention, as Nybble does not implement Mamba layers");
    }
  }
}

// A dense Granite 4 has no experts, and its MLP is named as a shared expert.
void ParseMixture(const JsonCursor& json, std::string_view model_type, ModelConfig& config) {
  const JsonCursor count = json["num_local_experts"];
  const JsonCursor shared = json["shared_intermediate_size"];
  int shared_size = model_type == "granitemoeshared" ? shared.Integer(0, kMaxWidth, 0) : 0;
  if (model_type == kGranite4) shared_size = shared.Count(kMaxWidth, 1024);
  std::optional<ExpertsSpec> experts;
  if (model_type != kGranite4 || count.Integer(0, kMaxExperts, 8) > 0) {
    const MlpSpec& mlp = config.layers.front().mlp;
    experts = ParseExperts(json,
                           {.count = {count, 8},
                            .chosen = {json["num_experts_per_tok"], 2},
                            .size = {json["intermediate_size"], mlp.size}},
                           mlp.activation);
    experts->router = {"block_sparse_moe.router.layer", "block_sparse_moe.router"};
    experts->experts = {"block_sparse_moe.experts"};
    experts->stacked_gate_up = "block_sparse_moe.input_linear";
    experts->stacked_down = "block_sparse_moe.output_linear";
  }
  for (LayerSpec& layer : config.layers) {
    layer.experts = experts;
    layer.mlp.fused_gate_up = "shared_mlp.input_linear";
    layer.mlp.down = "shared_mlp.output_linear";
    layer.mlp.size = shared_size;
  }
}

ModelConfig Parse(const FamilyInput& input) {
  const JsonCursor& json = input.json;
  const bool is_granite4 = input.model_type == kGranite4;
  const bool is_plain = input.model_type == "granite";
  ModelConfig config =
      ParseLlamaLike(json, {.reads_attention_bias = true, .reads_mlp_bias = is_plain});
  config.embedding_scale = ParseFactor(json["embedding_multiplier"], 1);
  config.block_scale = ParseFactor(json["residual_multiplier"], 1);
  config.logit_scale = 1 / ParseFactor(json["logits_scaling"], 1);
  for (LayerSpec& layer : config.layers) {
    layer.attention.score_scale = ParseFactor(json["attention_multiplier"], 1);
  }
  if (is_granite4) RefuseMamba(json, config.layer_count());
  if (!is_plain) ParseMixture(json, input.model_type, config);
  if (!is_granite4 || json["position_embedding_type"].Name("") == "rope") {
    AddRope(input, SharedRopeKeys(json, config), config);
  }
  return config;
}

}  // namespace

extern const Family kGranite = {
    .model_types = {"granite", "granitemoe", "granitemoeshared", kGranite4}, .parse = Parse};

}  // namespace nybble::families
