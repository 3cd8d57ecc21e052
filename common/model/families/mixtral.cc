// Mixtral: a Mistral with a mixture of experts in each layer.

#include "common/model/families/common/experts.h"
#include "common/model/families/common/llama_like.h"
#include "common/model/families/common/rope.h"

namespace nybble::families {
namespace {

constexpr LlamaDefaults kDefaults = {
    .mlp_size = 14'336, .kv_heads = 8, .context_length = 131'072, .norm_epsilon = 1e-5};

ModelConfig Parse(const FamilyInput& input) {
  const JsonCursor& json = input.json;
  ModelConfig config = ParseLlamaLike(json, kDefaults);
  ExpertsSpec experts = ParseExperts(json,
                                     {.count = {json.Either("num_local_experts", "num_experts"), 8},
                                      .chosen = {json["num_experts_per_tok"], 2},
                                      .size = {json["intermediate_size"], kDefaults.mlp_size}},
                                     config.layers.front().mlp.activation);
  experts.router = {"block_sparse_moe.gate", "mlp.gate"};
  experts.experts = {"block_sparse_moe.experts", "mlp.experts"};
  for (LayerSpec& layer : config.layers) {
    layer.attention.window = ParseWindow(json, 0);
    ReplaceMlp(experts, /*shared_size=*/0, layer);
  }
  AddRope(input, SharedRopeKeys(json, config, /*theta=*/1e6), config);
  return config;
}

}  // namespace

extern const Family kMixtral = {.model_types = {"mixtral"}, .parse = Parse};

}  // namespace nybble::families
