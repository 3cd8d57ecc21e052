// gpt-oss: experts with biases and a clamped activation, a short window on every other layer, and a
// learned sink for each head.

#include "common/model/families/common/experts.h"
#include "common/model/families/common/llama_like.h"
#include "common/model/families/common/rope.h"

namespace nybble::families {
namespace {

constexpr LlamaDefaults kDefaults = {.vocab_size = 201'088,
                                     .hidden_size = 2880,
                                     .mlp_size = 2880,
                                     .layer_count = 36,
                                     .query_heads = 64,
                                     .kv_heads = 8,
                                     .head_size = 64,
                                     .context_length = 131'072,
                                     .norm_epsilon = 1e-5};

constexpr char kDefaultRope[] = R"({"rope_type": "yarn", "factor": 32, "truncate": false,
    "original_max_position_embeddings": 4096})";

ExpertsSpec ParseOwnExperts(const JsonCursor& json) {
  if (json["swiglu_limit"].Positive(kClampedSiluLimit) != kClampedSiluLimit) {
    json["swiglu_limit"].Reject("7, the only limit that Nybble implements");
  }
  ExpertsSpec experts =
      ParseExperts(json,
                   {.count = {json.Either("num_local_experts", "num_experts"), 128},
                    .chosen = {json["num_experts_per_tok"], 4},
                    .size = {json["intermediate_size"], kDefaults.mlp_size}},
                   Activation::kClampedSilu);
  experts.router = {"mlp.router"};
  experts.router_bias = experts.bias = true;
  experts.stack_interleaves = experts.stack_is_transposed = true;
  return experts;
}

ModelConfig Parse(const FamilyInput& input) {
  const JsonCursor& json = input.json;
  ModelConfig config = ParseLlamaLike(json, kDefaults);
  const ExpertsSpec experts = ParseOwnExperts(json);
  for (LayerSpec& layer : config.layers) {
    layer.attention.qkv_bias = layer.attention.out_bias = json["attention_bias"].Flag(true);
    layer.attention.sinks = "self_attn.sinks";
    ReplaceMlp(experts, /*shared_size=*/0, layer);
  }
  SetWindows(ParseSlidingLayers(json, config.layer_count(), [](int i) { return i % 2 == 0; }),
             ParseWindow(json, 128), config);

  const Json default_rope = Json::parse(kDefaultRope);
  absl::Status always_ok;
  RopeKeys keys = SharedRopeKeys(json, config, /*theta=*/150'000);
  if (!keys.scaling.is_set()) keys.scaling = JsonCursor::InFile(default_rope, "", always_ok);
  AddRope(input, keys, config);
  return config;
}

}  // namespace

extern const Family kGptoss = {.model_types = {"gpt_oss"}, .parse = Parse};

}  // namespace nybble::families
