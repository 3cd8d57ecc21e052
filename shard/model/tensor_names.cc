#include "shard/model/tensor_names.h"

namespace nybble {

TensorNames NamesOf(Architecture architecture) {
  switch (architecture) {
    case Architecture::kLlama:
      return {.body = "model.",
              .token_embedding = "embed_tokens",
              .final_norm = "norm",
              .layers = "layers",
              .attention_norm = "input_layernorm",
              .query = "self_attn.q_proj",
              .key = "self_attn.k_proj",
              .value = "self_attn.v_proj",
              .attention_out = "self_attn.o_proj",
              .mlp_norm = "post_attention_layernorm",
              .gate = "mlp.gate_proj",
              .up = "mlp.up_proj",
              .down = "mlp.down_proj",
              .derived = {".inv_freq", ".cos_cached", ".sin_cached"}};
    case Architecture::kGpt2:
      return {.body = "transformer.",
              .token_embedding = "wte",
              .position_embedding = "wpe",
              .final_norm = "ln_f",
              .layers = "h",
              .attention_norm = "ln_1",
              .fused_qkv = "attn.c_attn",
              .attention_out = "attn.c_proj",
              .mlp_norm = "ln_2",
              .up = "mlp.c_fc",
              .down = "mlp.c_proj",
              .transposed_linears = true,
              .derived = {".attn.bias", ".attn.masked_bias"}};
  }
  return {};
}

}  // namespace nybble
