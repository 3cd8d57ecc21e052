// One layer of a model: its blocks, the norms around them, and the names of their tensors.
//
// Names are those of modules, relative to the layer, and ".weight" or ".bias" is added to them. An
// empty name means that the layer has no such module.

#ifndef NYBBLE_COMMON_MODEL_LAYER_SPEC_H_
#define NYBBLE_COMMON_MODEL_LAYER_SPEC_H_

#include <array>
#include <optional>
#include <string_view>
#include <variant>

#include "common/model/layer_kinds.h"

namespace nybble::inline model {

struct NormSpec {
  std::string_view name;
  NormKind kind = NormKind::kRms;  // kLayer has a bias.
  float epsilon = 0;
  bool adds_one = false;  // The norm multiplies by 1 + weight, as in Gemma 2 and 3.
};

struct AttentionSpec {
  // The projections are three modules, or one fused module. If `value` names the same module as
  // `key`, the values are the keys before their norm and RoPE.
  std::string_view query;
  std::string_view key;
  std::string_view value;
  std::string_view fused_qkv;     // All queries, then all keys, then all values,
  bool fused_by_kv_head = false;  // or for each KV head its queries, its key and its value.
  std::string_view out;
  bool qkv_bias = false;
  bool out_bias = false;

  int kv_heads = 0;  // Divides ModelConfig::query_heads.
  int head_size = 0;
  int window = 0;  // The positions that a query sees, its own included. 0 sees them all.
  // The earlier layer whose keys and values this one reads, in place of making its own.
  std::optional<int> kv_source;

  // RMS norms of each head, before RoPE. All have the epsilon of `query_norm`.
  NormSpec query_norm;
  NormSpec key_norm;
  bool norms_values = false;  // Without a weight.

  std::optional<int> rope;  // An index of ModelConfig::ropes.
  // Queries are multiplied by 1 + query_growth * ln(1 + floor(position / query_growth_length)).
  float query_growth = 0;
  int query_growth_length = 0;

  std::optional<float> score_scale;  // Default: 1 / sqrt(head_size).
  float score_cap = 0;               // Unless it is 0, a score becomes cap * tanh(score / cap).
  std::string_view sinks;  // A tensor with a score for each query head, as AttendOp::sinks.
  // In `query`, each head is followed by a gate of its size, whose sigmoid multiplies its output.
  bool has_gates = false;
};

// Gated DeltaNet. The queries, keys and values pass a convolution with SiLU and then a DeltaRuleOp.
// Each head of its result passes an RMS norm, and is multiplied by SiLU(z).
struct DeltaNetSpec {
  std::string_view qkv = "linear_attn.in_proj_qkv";
  std::string_view z = "linear_attn.in_proj_z";
  std::string_view b = "linear_attn.in_proj_b";
  std::string_view a = "linear_attn.in_proj_a";
  // If these are named, they are stored in place of the four. They have their parts for one key
  // head after another.
  std::string_view fused_qkvz;
  std::string_view fused_ba;
  std::string_view convolution = "linear_attn.conv1d";
  std::string_view decay_logs = "linear_attn.A_log";  // This and the next are tensors.
  std::string_view decay_biases = "linear_attn.dt_bias";
  NormSpec norm = {.name = "linear_attn.norm"};
  std::string_view out = "linear_attn.out_proj";

  int key_heads = 0;  // Divides `value_heads`.
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  int width = 0;  // Of the convolution.

  int keys() const { return key_heads * key_size; }
  int values() const { return value_heads * value_size; }
};

// out(C * convolution(B * x)), where B, C and x are the thirds of in(stream).
struct ShortConvolutionSpec {
  std::string_view in = "conv.in_proj";
  std::string_view convolution = "conv.conv";
  std::string_view out = "conv.out_proj";
  bool bias = false;  // Of all three.
  int width = 0;
};

// A block that keeps a state of fixed size for each sequence.
using RecurrenceSpec = std::variant<DeltaNetSpec, ShortConvolutionSpec>;

// down(activation(gate(x)) * up(x)), or without a gate, down(activation(up(x))).
struct MlpSpec {
  std::string_view gate;
  std::string_view up;
  std::string_view fused_gate_up;  // Stored in place of the two, with the gate first.
  std::string_view down;
  std::string_view activation_divisors;  // A tensor that AWQ adds to an MLP without a gate.
  bool bias = false;

  int size = 0;
  Activation activation = Activation::kSilu;
};

// The names of one module: as it is published, and as transformers 5 calls it if that differs.
using Spellings = std::array<std::string_view, 2>;

// A mixture of experts. Each is a gated MLP, and a router chooses a few of them for each token.
//
// A checkpoint has them one by one, as <experts>.<index>.gate_proj, up_proj and down_proj (or w1,
// w3 and w2). Or it stacks them in two tensors whose first axis is the expert, by default
// <experts>.gate_up_proj and <experts>.down_proj.
struct ExpertsSpec {
  Spellings router = {"mlp.gate"};
  bool router_bias = false;
  // Tensors, as in RouteOp.
  std::string_view choice_bias;
  std::string_view expert_scales;
  Routing routing;

  Spellings experts = {"mlp.experts"};
  std::string_view stacked_gate_up;  // A family's own names for the two stacks.
  std::string_view stacked_down;
  bool stack_interleaves = false;    // Gate and up alternate, in place of the gate coming first.
  bool stack_is_transposed = false;  // Floats are [expert][inputs][outputs].
  bool bias = false;

  int count = 0;
  int size = 0;  // The channels of one expert.
  Activation activation = Activation::kSilu;
};

// Gemma 4 keeps its MLP and its experts apart until each has passed a norm of its own:
//
//     after_mlp(mlp(before_mlp(x))) + after_experts(experts(before_experts(x)))
//
// The router reads x through an RMS norm too, whose weight is `router_scale` / sqrt(hidden size).
struct BranchNorms {
  NormSpec after_mlp;
  NormSpec before_experts;
  NormSpec after_experts;
  std::string_view router_scale;
};

// A third block, which mixes in the token's own input for this layer (see PerLayerInputsSpec):
// out(activation(gate(x)) * input). It reads the residual stream without a norm.
struct InputGateSpec {
  std::string_view gate;
  std::string_view out;
  Activation activation = Activation::kSilu;
};

// Each block reads the residual stream through a norm. Its output may pass another, an RMS norm,
// before it is added to the stream.
struct LayerNorms {
  NormSpec before_attention;
  NormSpec after_attention;
  NormSpec before_mlp;
  NormSpec after_mlp;
  NormSpec after_input_gate;
};

enum class Wiring {
  kSequential,
  kParallel,  // Attention and the MLP both read the layer's input. No norm may follow either.
};

struct LayerSpec {
  AttentionSpec attention;
  std::optional<RecurrenceSpec> recurrence;  // If set, it takes the place of `attention`.
  // Beside experts, the MLP is the shared expert, which every token passes. Its size may then be 0.
  MlpSpec mlp;
  std::string_view shared_gate;  // A linear of one output, whose sigmoid scales the shared expert.
  std::optional<ExpertsSpec> experts;
  std::optional<BranchNorms> branch_norms;
  std::optional<InputGateSpec> input_gate;
  LayerNorms norms;
  Wiring wiring = Wiring::kSequential;
  std::string_view output_scale;  // A tensor of one number, which multiplies the layer's output.
};

}  // namespace nybble::inline model

#endif  // NYBBLE_COMMON_MODEL_LAYER_SPEC_H_
