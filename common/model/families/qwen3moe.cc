// Qwen3-MoE and Qwen3-Coder: a Qwen3 with a mixture of experts in all or some of its layers.
#include <algorithm>
#include <vector>

#include "common/model/families/common/experts.h"
#include "common/model/families/common/llama_like.h"
#include "common/model/families/common/rope.h"

namespace nybble::families {
namespace {

constexpr LlamaDefaults kDefaults = {.vocab_size = 151'936,
                                     .hidden_size = 2048,
                                     .mlp_size = 6144,
                                     .layer_count = 24,
                                     .kv_heads = 4,
                                     .context_length = 32'768,
                                     .reads_attention_bias = true};

ModelConfig Parse(const FamilyInput& input) {
  const JsonCursor& json = input.json;
  ModelConfig config = ParseLlamaLike(json, kDefaults);
  ExpertsSpec experts =
      ParseExperts(json,
                   {.count = {json.Either("num_local_experts", "num_experts"), 128},
                    .chosen = {json["num_experts_per_tok"], 8},
                    .size = {json["moe_intermediate_size"], 768}},
                   config.layers.front().mlp.activation);
  experts.routing.renormalizes = json["norm_topk_prob"].Flag(false);
  const int period = json["decoder_sparse_step"].Count(kMaxLayers, 1);
  const auto dense_layers = json["mlp_only_layers"].Or(std::vector<int>());
  // Unlike the dense models, these have the window in every layer or in none.
  const int window = json["use_sliding_window"].Flag(false) ? ParseWindow(json, 4096) : 0;
  for (int index = 0; index < config.layer_count(); ++index) {
    LayerSpec& layer = config.layers[index];
    AddHeadNorms(layer);
    layer.attention.window = window;
    if ((index + 1) % period == 0 && std::ranges::count(dense_layers, index) == 0) {
      ReplaceMlp(experts, /*shared_size=*/0, layer);
    }
  }
  AddRope(input, SharedRopeKeys(json, config), config);
  return config;
}

}  // namespace

extern const Family kQwen3moe = {.model_types = {"qwen3_moe"}, .parse = Parse};

}  // namespace nybble::families
