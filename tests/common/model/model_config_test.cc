#include "common/model/model_config.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/model/source/folder_source.h"
#include "common/model/source/model_settings.h"
#include "gmock/gmock.h"
#include "tests/common/scratch_folder.h"

namespace nybble {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

// A later key replaces an earlier one.
std::string Llama(const std::string& more = R"("x": 0)") {
  return R"({"model_type": "llama", "vocab_size": 100, "hidden_size": 16, "intermediate_size": 32,
    "num_hidden_layers": 2, "num_attention_heads": 4, )" +
         more + "}";
}

absl::StatusOr<ModelConfig> Read(const std::string& config, const std::string& generation = "") {
  const ScratchFolder folder;
  folder.Write("config.json", config);
  if (!generation.empty()) folder.Write("generation_config.json", generation);
  return source::ReadModelConfig(source::FolderSource(folder.path()));
}

template <typename Value>
std::vector<Value> OfEachLayer(const absl::StatusOr<ModelConfig>& config,
                               Value AttentionSpec::* member) {
  std::vector<Value> values;
  for (const LayerSpec& layer : config.value().layers) values.push_back(layer.attention.*member);
  return values;
}

std::vector<int> Windows(const std::string& config) {
  return OfEachLayer(Read(config), &AttentionSpec::window);
}

TEST(ModelConfigTest, FillsInTheDefaultsOfTransformers) {
  const ModelConfig config = Read(Llama(R"("head_dim": null, "rope_scaling": null)")).value();
  EXPECT_EQ(config.layers[0].attention.kv_heads, 4);
  EXPECT_EQ(config.layers[0].attention.head_size, 4);
  EXPECT_EQ(config.context_length, 2048);
  EXPECT_FALSE(config.tied_embeddings);
  EXPECT_THAT(config.ropes[0].frequencies, ElementsAre(1, FloatEq(0.01)));
}

TEST(ModelConfigTest, ReadsOldAndNewSpellingsOfRope) {
  for (const char* rope : {R"("rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 2})",
                           R"("rope_theta": 7, "rope_scaling": {},
           "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e2})"}) {
    EXPECT_THAT(Read(Llama(rope))->ropes[0].frequencies, ElementsAre(0.5, FloatEq(0.05)));
  }
}

TEST(ModelConfigTest, TakesKeysThatAskForNothing) {
  EXPECT_TRUE(Read(Llama(R"("is_causal": true, "is_encoder_decoder": false, "per_layer_config": {},
    "attention_chunk_size": null, "num_kv_shared_layers": 0, "pretraining_tp": 2)"))
                  .ok());
}

// The values are those of transformers' configuration classes.
TEST(ModelConfigTest, AFamilyHasDefaultSizes) {
  const auto sizes = [](const char* type) {
    const ModelConfig config = Read(absl::StrCat(R"({"model_type": ")", type, R"("})")).value();
    return std::vector{config.vocab_size,         config.hidden_size,
                       config.layers[0].mlp.size, config.layer_count(),
                       config.query_heads,        config.layers[0].attention.kv_heads};
  };
  EXPECT_THAT(sizes("llama"), ElementsAre(32000, 4096, 11008, 32, 32, 32));
  EXPECT_THAT(sizes("mistral"), ElementsAre(32000, 4096, 14336, 32, 32, 8));
  EXPECT_THAT(sizes("qwen2"), ElementsAre(151936, 4096, 22016, 32, 32, 32));
  EXPECT_THAT(sizes("qwen3"), ElementsAre(151936, 4096, 22016, 32, 32, 32));
  EXPECT_THAT(sizes("phi3"), ElementsAre(32064, 3072, 8192, 32, 32, 32));
  EXPECT_THAT(sizes("gemma2"), ElementsAre(256000, 2304, 9216, 26, 8, 4));
  EXPECT_THAT(sizes("gemma3_text"), ElementsAre(262208, 2304, 9216, 26, 8, 4));
  EXPECT_THAT(sizes("gemma4_text"), ElementsAre(262144, 2304, 9216, 30, 8, 4));
  EXPECT_THAT(sizes("granite"), ElementsAre(32000, 4096, 11008, 32, 32, 32));
  EXPECT_THAT(sizes("ministral3"), ElementsAre(131072, 4096, 14336, 34, 32, 8));
  EXPECT_THAT(sizes("smollm3"), ElementsAre(128256, 2048, 11008, 36, 16, 4));
  EXPECT_THAT(sizes("falcon"), ElementsAre(65024, 4544, 18176, 32, 71, 1));
  EXPECT_THAT(sizes("gpt2"), ElementsAre(50257, 768, 3072, 12, 12, 12));
}

TEST(ModelConfigTest, TakesTheOtherNamesThatTransformersHas) {
  const ModelConfig gpt2 = Read(Llama(R"("model_type": "gpt2", "n_embd": 768, "n_positions": 1024,
    "max_position_embeddings": 77, "activation_function": "gelu_fast")"))
                               .value();
  EXPECT_THAT(
      (std::vector{gpt2.hidden_size, gpt2.layer_count(), gpt2.query_heads, gpt2.context_length}),
      ElementsAre(16, 2, 4, 77));
  EXPECT_EQ(gpt2.layers[0].mlp.activation, Activation::kGeluTanh);
  EXPECT_EQ(Read(Llama(R"("model_type": "falcon", "n_embed": 32)"))->hidden_size, 32);
}

TEST(ModelConfigTest, LongRopeSwitchesAtTheOriginalLength) {
  const std::string keys = R"("max_position_embeddings": 8192, "rope_scaling": {"type": "longrope",
    "short_factor": [1, 2], "long_factor": [4, 5], "original_max_position_embeddings": 100})";
  const ModelConfig config = Read(Llama(keys)).value();
  EXPECT_EQ(config.rope_switch_length, 100);
  EXPECT_THAT(config.ropes[0].frequencies, ElementsAre(1, FloatEq(0.005)));
  EXPECT_THAT(config.ropes[0].long_frequencies, ElementsAre(0.25, FloatEq(0.002)));
  EXPECT_EQ(Read(Llama(keys + R"(, "original_max_position_embeddings": 7)"))->rope_switch_length,
            7);
  EXPECT_EQ(Read(Llama(keys + R"(, "model_type": "phi3")"))->rope_switch_length, 4096);
}

TEST(ModelConfigTest, LinearScalingMayStateItsContextApart) {
  const std::string keys = R"("max_position_embeddings": 4096, "max_sequence_length": 16384)";
  EXPECT_EQ(Read(Llama(keys))->context_length, 4096);
  EXPECT_EQ(
      Read(Llama(keys + R"(, "rope_scaling": {"type": "linear", "factor": 4})"))->context_length,
      16384);
}

TEST(ModelConfigTest, AMissingWindowIsNotANullOne) {
  const std::string mistral = R"("model_type": "mistral", "num_key_value_heads": 2)";
  EXPECT_THAT(Windows(Llama(mistral)), ElementsAre(4096, 4096));
  EXPECT_THAT(Windows(Llama(mistral + R"(, "sliding_window": null)")), ElementsAre(0, 0));
}

TEST(ModelConfigTest, QwenSlidesOnlyWhenAndWhereItSays) {
  const std::string qwen =
      R"("model_type": "qwen2", "num_key_value_heads": 2, "sliding_window": 9, "max_window_layers": 1)";
  EXPECT_THAT(Windows(Llama(qwen)), ElementsAre(0, 0));
  EXPECT_THAT(Windows(Llama(qwen + R"(, "use_sliding_window": true)")), ElementsAre(0, 9));
}

TEST(ModelConfigTest, Gemma3ReadsTheKeysOfTransformers4InsideAWrapper) {
  const auto config = Read(R"({"model_type": "gemma3", "torch_dtype": "bfloat16", "text_config": {
    "model_type": "gemma3",
    "num_hidden_layers": 4, "head_dim": 4, "sliding_window": 9, "sliding_window_pattern": 3,
    "rope_local_base_freq": 100, "rope_scaling": {"rope_type": "linear", "factor": 8}}})");
  EXPECT_THAT(OfEachLayer(config, &AttentionSpec::window), ElementsAre(9, 9, 0, 9));
  EXPECT_THAT(OfEachLayer(config, &AttentionSpec::rope), ElementsAre(0, 0, 1, 0));
  EXPECT_THAT(config->ropes[0].frequencies, ElementsAre(1, FloatEq(0.1)));
  EXPECT_THAT(config->ropes[1].frequencies, ElementsAre(0.125, FloatEq(0.000125)));
  EXPECT_TRUE(config->bfloat16_weights && config->tied_embeddings);
}

TEST(ModelConfigTest, Gemma4HasTwoSpellingsOfItsGlobalHeads) {
  for (const char* heads :
       {R"("global_head_dim": 64, "num_global_key_value_heads": 2)",
        R"("per_layer_config": {"01": {"head_dim": 64, "num_key_value_heads": 2}})"}) {
    const auto config = Read(absl::StrCat(
        R"({"model_type": "gemma4_text", "num_hidden_layers": 2, "attention_k_eq_v": true, )",
        heads, "}"));
    EXPECT_THAT(OfEachLayer(config, &AttentionSpec::head_size), ElementsAre(256, 64));
    EXPECT_THAT(OfEachLayer(config, &AttentionSpec::kv_heads), ElementsAre(4, 2));
  }
}

TEST(ModelConfigTest, TheRopeFlagsLeaveWindowLayersAlone) {
  const ScratchFolder folder;
  folder.Write("config.json", R"({"model_type": "gemma3_text", "head_dim": 2})");
  const ModelConfig config =
      source::ReadModelConfig(source::FolderSource(folder.path()), {}, {.factor = 2}).value();
  EXPECT_THAT(config.ropes[0].frequencies, ElementsAre(1));
  EXPECT_THAT(config.ropes[1].frequencies, ElementsAre(0.5));
  EXPECT_EQ(config.context_length, 2 * 131072);
}

TEST(ModelConfigTest, JoinsTheEosIdsOfBothFiles) {
  EXPECT_THAT(
      Read(Llama(R"("eos_token_id": 2.0)"), R"({"eos_token_id": [9, 2, 100]})")->eos_token_ids,
      ElementsAre(2, 9));
}

TEST(ModelConfigTest, TakesAFileAsAnEditorSavesIt) {
  EXPECT_EQ(
      Read("\xEF\xBB\xBF" + Llama("\r\n\"model_type\": \"LLaMA\", \"vocab_size\": 99.0") + "\r\n")
          .value()
          .vocab_size,
      99);
}

TEST(ModelConfigTest, NamesWhatItRefuses) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("model_type": "bert")", R"(model_type is "bert")"},
      {R"("model_type": null)", "model_type is missing"},
      {R"("hidden_size": "16")", "hidden_size"},
      {R"("num_attention_heads": 0)", "num_attention_heads is 0"},
      {R"("num_hidden_layers": 1e99)", "num_hidden_layers"},
      {R"("num_key_value_heads": 3)", "a divisor of num_attention_heads"},
      {R"("max_position_embeddings": 1)", "a context of 1"},
      {R"("head_dim": 5)", "the head size is 5"},
      {R"("hidden_act": "relu")", R"(hidden_act is "relu")"},
      {R"("rope_scaling": {"rope_type": "axial"})", R"(RoPE type "axial")"},
      {R"("rope_scaling": {"rope_type": "dynamic"})", "factor is missing"},
      {R"("is_causal": false)", "is_causal is false"},
      {R"("is_encoder_decoder": true)", "is_encoder_decoder is true"},
      {R"("per_layer_config": {"0": {"hidden_act": "gelu"}})", "per_layer_config is"},
      {R"("attention_chunk_size": 64)", "attention_chunk_size is 64"},
      {R"("num_kv_shared_layers": 1)", "num_kv_shared_layers is 1"},
      {R"("configuration_files": ["config.4.0.0.json"])", "configuration_files is"},
      {R"("transformers_weights": "../a.safetensors")", "a file inside the model's folder"},
      {R"("model_type": "phi3", "partial_rotary_factor": 0.75)", "an even number of channels"},
      {R"("model_type": "granite", "logits_scaling": 1e-50)", "logits_scaling is 1e-50"},
      {R"("model_type": "granitemoehybrid", "num_local_experts": 0, "layer_types": ["attention", "mamba"])",
       R"(layer_types[1] is "mamba")"},
      {R"("head_dim": 514)", "head_dim is 514"},
      {R"("model_type": "gemma3")", "text_config is required"},
      {R"("model_type": "mistral3", "text_config": {"model_type": "mistral4"})",
       R"(text_config.model_type is "mistral4")"},
      {R"("model_type": "gemma4", "text_config": {"enable_moe_block": true})",
       "text_config.top_k_experts is missing"},
      {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)",
       "use_bidirectional_attention is true"},
      {R"("model_type": "gemma3_text", "attn_logit_softcapping": 50)",
       "attn_logit_softcapping is 50"},
      {R"("model_type": "gemma3_text", "rope_parameters": {"rope_theta": 5})",
       R"(rope_parameters["rope_theta"] must be inside)"},
      {R"("model_type": "gemma4_text", "use_bidirectional_attention": "all")",
       R"(use_bidirectional_attention is "all")"},
      {R"("model_type": "gemma4_text", "num_kv_shared_layers": 1)", "num_kv_shared_layers is 1"},
      {R"("model_type": "gemma4_text", "hidden_size_per_layer_input": 8)", "a multiple of 32"},
      {R"("model_type": "gemma4_text")", "vocab_size_per_layer_input is missing"},
      {R"("model_type": "gemma4_text", "per_layer_config": {"0": {"skip": ["mlp"]}})",
       R"(per_layer_config["0"]["skip"] may not differ)"},
      {R"("model_type": "gemma4_text", "per_layer_config": {"2": {}})", "names no layer"},
      {R"("model_type": "smollm3", "no_rope_layers": [1])", "no_rope_layers[1] is missing"},
      {R"("rope_scaling": {"type": "longrope", "original_max_position_embeddings": 9, "long_factor": [1]})",
       "a list of 2 positive numbers"},
      {R"("rope_parameters": {"full_attention": {"rope_theta": 1}})", "differ by layer type"},
      {R"("model_type": "dbrx")", R"(model_type is "dbrx")"},
      {R"("model_type": "mistral", "num_key_value_heads": 2, "layer_types": ["linear_attention", "x"])",
       "layer_types"},
      {R"("rope_scaling": {"rope_type": "llama3"})", "low_freq_factor is missing"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("eos_token_id": "</s>")", "eos_token_id"},
      {R"("x": )", "line 2"}};
  for (const auto& [change, cause] : cases) {
    EXPECT_THAT(Read(Llama(change)).status().message(),
                testing::AllOf(HasSubstr("config.json"), HasSubstr(cause)));
  }
}

TEST(ModelConfigTest, RefusesRoutingThatItLacksOrThatCannotWork) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("model_type": "mixtral", "num_local_experts": 1)", "at most the 1 experts"},
      {R"("model_type": "mixtral", "num_local_experts": 1025)", "num_local_experts is 1025"},
      {R"("model_type": "qwen3_moe", "num_experts_per_tok": 33)", "num_experts_per_tok is 33"},
      {R"("model_type": "qwen3_moe", "scoring_func": "sigmoid")", R"(scoring_func is "sigmoid")"},
      {R"("model_type": "glm4_moe", "topk_method": "group_limited_greedy")", "topk_method is"},
      {R"("model_type": "glm4_moe", "n_group": 3)", "a divisor of the number of experts"},
      {R"("model_type": "glm4_moe", "n_group": 32)", "enough groups"},
      {R"("model_type": "glm4_moe", "n_group": 2, "topk_group": 3)", "topk_group is 3"},
      {R"("model_type": "gpt_oss", "swiglu_limit": 10)", "swiglu_limit is 10"}};
  for (const auto& [change, cause] : cases) {
    const std::string config = Llama(absl::StrCat(R"("num_key_value_heads": 2, )", change));
    EXPECT_THAT(Read(config).status().message(), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace nybble
