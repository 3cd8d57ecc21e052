"""Each family of models as a small random checkpoint, which transformers writes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from harness.models import SMOLLM2, model_folder

VOCAB_SIZE = 331
SLIDING, FULL = "sliding_attention", "full_attention"

LLAMA = {
    "hidden_size": 96,
    "intermediate_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
FALCON = {
    "hidden_size": 6 * 64,
    "ffn_hidden_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
}
LINEAR = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 128,
}
PHI3 = LLAMA | {
    "hidden_size": 3 * 96,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "head_dim": 96,
}

GEMMA = LLAMA | {"sliding_window": 70, "query_pre_attn_scalar": 40}
GEMMA3_ROPES = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": LINEAR | {"rope_theta": 1e5},
}
GEMMA3 = GEMMA | {"layer_types": [SLIDING, FULL], "rope_parameters": GEMMA3_ROPES}
PROPORTIONAL = {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25}
GEMMA4_ROPES = GEMMA3_ROPES | {FULL: PROPORTIONAL}
GEMMA4_UNIFIED = LLAMA | {
    "sliding_window": 70,
    "layer_types": [SLIDING, FULL],
    "rope_parameters": GEMMA4_ROPES,
    "final_logit_softcapping": 5.0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "global_head_dim": 512,
}
GEMMA4 = GEMMA4_UNIFIED | {"hidden_size_per_layer_input": 0}
GEMMA4_SMALL = GEMMA4 | {
    "num_hidden_layers": 5,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
    "attention_k_eq_v": False,
    "global_head_dim": 128,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCAB_SIZE,
}
MINISTRAL_ROPE = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
MINISTRAL3 = LLAMA | {"rope_parameters": MINISTRAL_ROPE, "max_position_embeddings": 512}
PARTIAL_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + i / 20 for i in range(36)],
    "long_factor": [4.0] * 36,
}
GRANITE: dict[str, Any] = LLAMA | {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.6,
    "logits_scaling": 0.8,
}
GRANITE4 = GRANITE | {"num_local_experts": 0, "layer_types": [FULL, FULL]}
GRANITE4 |= {"shared_intermediate_size": 160, "mamba_n_heads": 6, "embedding_multiplier": 1.5}
# On 2 shards these experts are split by channel, and on 3 they are divided among the shards.
EXPERTS = {"num_local_experts": 7, "num_experts_per_tok": 3, "intermediate_size": 296}
QWEN3_MOE = LLAMA | {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 416}
GPT_OSS = LLAMA | EXPERTS | {"intermediate_size": 288, "sliding_window": 70}
GLM: dict[str, Any] = LLAMA | {
    "num_hidden_layers": 3,
    "attention_bias": True,
    "use_qk_norm": True,
    "n_routed_experts": 12,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 40,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
}
GEMMA4_MOE = GEMMA4 | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2}
GEMMA4_MOE |= {"moe_intermediate_size": 352, "global_head_dim": 128}
RECURRENT = "linear_attention"
# On 2 shards, the second key head's value heads lie on both.
QWEN35: dict[str, Any] = LLAMA | {
    "num_hidden_layers": 3,
    "layer_types": [RECURRENT, FULL, RECURRENT],
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 32,
}
QWEN35_MOE = QWEN35 | {"layer_types": [RECURRENT, RECURRENT, FULL], "num_experts": 6}
QWEN35_MOE |= {"num_experts_per_tok": 2, "moe_intermediate_size": 160}
QWEN35_MOE |= {"shared_expert_intermediate_size": 96}
QWEN3_NEXT = QWEN35_MOE | {"mlp_only_layers": [1], "linear_key_head_dim": 128}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 96, "num_position_embeddings": 4, "patch_size": 2}
LFM2: dict[str, Any] = LLAMA | {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"]}
LFM2_MOE = LFM2 | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 160}
LFM2_MOE |= {"num_dense_layers": 1, "routed_scaling_factor": 1.5}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}


def _each_layer(change: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda model: [change(layer) for layer in model.model.layers]


def _each_mixture(change: Callable[[Any], object]) -> Callable[[Any], object]:
    return _each_layer(lambda layer: hasattr(layer.mlp, "experts") and change(layer.mlp))


def _each(name: str, change: Callable[[Any], object]) -> Callable[[Any], object]:
    """Changes the module of this name, in the layers that have one."""
    return _each_layer(lambda layer: hasattr(layer, name) and change(getattr(layer, name)))


def _forget_after_a_page(delta_net: Any) -> None:
    """As if the state were lost between steps, which only a slow decay can show."""
    whole = delta_net.forward
    delta_net.forward = lambda hidden_states, **_: torch.cat(
        [
            whole(hidden_states[:, max(start - 64, 0) : start + 64])[:, min(start, 64) :]
            for start in range(0, hidden_states.shape[1], 64)
        ],
        dim=1,
    )


def _share_the_first_layers_keys(model: Any) -> None:
    for index, layer in enumerate(model.model.layers[:2]):
        layer.self_attn.store_full_length_kv = index == 0


# By name: a model type, its settings, and then the slight mistakes that the comparison must notice.
# A mistake is a change of settings, or a function that changes the loaded model.
MODELS: dict[str, tuple[Any, ...]] = {
    "llama-yarn": (
        "llama",
        LLAMA | {"rope_parameters": YARN, "max_position_embeddings": 512},
        {"rope_parameters": YARN | {"beta_fast": 8.0}},
    ),
    "llama-linear": (
        "llama",
        LLAMA | {"rope_parameters": LINEAR},
        {"rope_parameters": LINEAR | {"factor": 3.9}},
    ),
    "mistral": ("mistral", LLAMA | {"sliding_window": 70}, {"sliding_window": 71}),
    "qwen2": (
        "qwen2",
        LLAMA | {"use_sliding_window": True, "sliding_window": 50, "max_window_layers": 1},
        {"layer_types": ["sliding_attention"] * 2},
    ),
    "qwen3": ("qwen3", LLAMA | {"tie_word_embeddings": True}, {"rms_norm_eps": 0.1}),
    "phi3": ("phi3", PHI3 | {"sliding_window": 200}, {"sliding_window": 199}),
    "falcon-7b": ("falcon", FALCON, {"activation": "silu"}),
    "falcon-40b": (
        "falcon",
        FALCON | {"new_decoder_architecture": True, "num_kv_heads": 2},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 11000.0}},
    ),
    "falcon-11b": (
        "falcon",
        FALCON
        | {"new_decoder_architecture": True, "num_kv_heads": 3, "num_ln_in_parallel_attn": 1},
        {"activation": "silu"},
    ),
    "falcon-rw": (
        "falcon",
        FALCON | {"alibi": True, "bias": True, "multi_query": False, "parallel_attn": False},
        {"alibi": False},
    ),
    "phi4-mini": (
        "phi3",
        PHI3 | {"rope_parameters": PARTIAL_ROPE, "max_position_embeddings": 16384},
        lambda model: model.model.rotary_emb.original_inv_freq[6:].mul_(1.1),
    ),
    "ministral": (
        "ministral",
        LLAMA | {"sliding_window": 70, "layer_types": [FULL, SLIDING]},
        {"layer_types": [SLIDING, FULL]},
    ),
    "ministral3": (
        "ministral3",
        MINISTRAL3,
        {"rope_parameters": MINISTRAL_ROPE | {"llama_4_scaling_beta": 0.2}},
        {"rope_parameters": MINISTRAL_ROPE | {"mscale": 1.3}},
    ),
    "smollm3": ("smollm3", LLAMA | {"no_rope_layer_interval": 2}, {"no_rope_layers": [1, 1]}),
    "granite": (
        "granite",
        GRANITE,
        *({key: GRANITE[key] * 1.1} for key in sorted(GRANITE.keys() - LLAMA.keys())),
    ),
    "granite4": (
        "granitemoehybrid",
        GRANITE4 | {"position_embedding_type": "rope"},
        {"position_embedding_type": "nope"},
    ),
    "gemma2": (
        "gemma2",
        GEMMA | {"attn_logit_softcapping": 4.0, "final_logit_softcapping": 5.0},
        {"attn_logit_softcapping": 4.5},
        {"final_logit_softcapping": 5.5},
        {"query_pre_attn_scalar": 44},
        {"layer_types": [FULL, SLIDING]},
        lambda model: model.model.embed_tokens.embed_scale.mul_(1.05),
        _each_layer(lambda layer: layer.post_feedforward_layernorm.weight.zero_()),
    ),
    "gemma3": (
        "gemma3_text",
        GEMMA3,
        {"rope_parameters": GEMMA3_ROPES | {FULL: LINEAR}},
        {"rope_parameters": GEMMA3_ROPES | {SLIDING: GEMMA3_ROPES[FULL]}},
        {"sliding_window": 71},
        _each_layer(lambda layer: layer.self_attn.k_norm.weight.zero_()),
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4,
        {"rope_parameters": GEMMA4_ROPES | {FULL: PROPORTIONAL | {"partial_rotary_factor": 0.5}}},
        _each_layer(lambda layer: layer.layer_scalar.fill_(1)),
        _each_layer(lambda layer: setattr(layer.self_attn, "v_norm", torch.nn.Identity())),
        _each_layer(lambda layer: setattr(layer.self_attn, "scaling", 0.9)),
    ),
    "gemma4-small": (
        "gemma4_text",
        GEMMA4_SMALL,
        _share_the_first_layers_keys,
        lambda model: model.model.embed_tokens_per_layer.embed_scale.mul_(1.1),
        lambda model: model.model.per_layer_projection_norm.weight.fill_(1),
    ),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4_UNIFIED, {"final_logit_softcapping": 5.5}),
    # Mixtures of experts.
    "granite-moe": ("granitemoe", GRANITE | EXPERTS, {"num_experts_per_tok": 4}),
    "granite-shared": (
        "granitemoeshared",
        GRANITE | EXPERTS | {"shared_intermediate_size": 160, "embedding_multiplier": 1.5},
        _each_layer(lambda layer: layer.shared_mlp.output_linear.weight.mul_(0.9)),
    ),
    "granite4-moe": ("granitemoehybrid", GRANITE4 | EXPERTS | {"position_embedding_type": "rope"}),
    "mixtral": ("mixtral", LLAMA | EXPERTS | {"sliding_window": 70}, {"sliding_window": 71}),
    "qwen3-moe": ("qwen3_moe", QWEN3_MOE | {"norm_topk_prob": True}, {"norm_topk_prob": False}),
    "qwen3-moe-sparse": (
        "qwen3_moe",
        QWEN3_MOE
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"use_sliding_window": True, "sliding_window": 70},
        {"norm_topk_prob": True},
    ),
    "gpt-oss": (
        "gpt_oss",
        GPT_OSS,
        _each_layer(lambda layer: layer.self_attn.sinks.sub_(0.5)),
        _each_mixture(lambda mlp: setattr(mlp.experts, "limit", 7.5)),
        _each_mixture(lambda mlp: setattr(mlp.experts, "alpha", 1.0)),
        _each_mixture(lambda mlp: mlp.experts.down_proj_bias.mul_(2)),
        _each_mixture(lambda mlp: mlp.router.bias.zero_()),
    ),
    "glm4-moe": (
        "glm4_moe",
        GLM,
        {"topk_group": 3},
        {"routed_scaling_factor": 2.3},
        {"norm_topk_prob": False},
        _each_mixture(lambda mlp: mlp.gate.e_score_correction_bias.zero_()),
        _each_mixture(lambda mlp: mlp.shared_experts.down_proj.weight.mul_(0.9)),
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4_MOE,
        _each_layer(lambda layer: layer.router.scale.mul_(1.5)),
        _each_layer(lambda layer: layer.router.per_expert_scale.fill_(1)),
        _each_layer(lambda layer: layer.pre_feedforward_layernorm_2.weight.fill_(1)),
        _each_layer(lambda layer: layer.post_feedforward_layernorm_1.weight.fill_(1)),
    ),
    # With recurrent layers.
    "qwen3.5": (
        "qwen3_5_text",
        QWEN35,
        _each("linear_attn", _forget_after_a_page),
        _each("linear_attn", lambda block: block.A_log.add_(0.2)),
        _each("linear_attn", lambda block: block.dt_bias.zero_()),
        _each("linear_attn", lambda block: block.conv1d.weight[:, :, 0].mul_(0.9)),
        _each("linear_attn", lambda block: block.norm.weight.fill_(1)),
        _each("self_attn", lambda block: block.q_proj.weight.view(6, 2, -1)[:, 1].mul_(0.8)),
    ),
    "qwen3.5-moe": (
        "qwen3_5_moe_text",
        QWEN35_MOE,
        _each_mixture(lambda mlp: mlp.shared_expert_gate.weight.mul_(0.9)),
    ),
    "qwen3-next": (
        "qwen3_next",
        QWEN3_NEXT | {"norm_topk_prob": False},
        {"norm_topk_prob": True},
        _each("linear_attn", _forget_after_a_page),
    ),
    "lfm2": (
        "lfm2",
        LFM2 | {"conv_bias": True, "block_multiple_of": 32, "block_ffn_dim_multiplier": 1.5},
        _each("conv", lambda block: block.conv.weight[:, :, 0].mul_(0.9)),
        _each("conv", lambda block: block.conv.bias.zero_()),
    ),
    "lfm2-moe": (
        "lfm2_moe",
        LFM2_MOE,
        {"routed_scaling_factor": 1.3},
        lambda model: model.model.layers[1].feed_forward.expert_bias.zero_(),
    ),
    # Wrapped together with a vision model.
    "gemma3-wrapped": (
        "gemma3",
        {"text_config": GEMMA3, "vision_config": VISION, "mm_tokens_per_image": 4},
    ),
    "gemma4-wrapped": (
        "gemma4",
        {
            "text_config": GEMMA4_SMALL | {"pad_token_id": 0},
            "vision_config": VISION | {"num_key_value_heads": 2},
        },
    ),
    "gemma4-moe-wrapped": (
        "gemma4",
        {
            "text_config": GEMMA4_MOE | {"pad_token_id": 0},
            "vision_config": VISION | {"num_key_value_heads": 2},
        },
    ),
    "qwen3.5-wrapped": ("qwen3_5", {"text_config": QWEN35, "vision_config": QWEN_VISION}),
    "qwen3.5-moe-wrapped": (
        "qwen3_5_moe",
        {"text_config": QWEN35_MOE, "vision_config": QWEN_VISION},
    ),
    "ministral3-wrapped": (
        "mistral3",
        {"text_config": MINISTRAL3 | {"model_type": "ministral3"}, "vision_config": VISION},
    ),
}


def _randomize_experts(name: str, weight: Any, model_type: str) -> None:
    if model_type != "gpt_oss":
        weight.normal_(std=1.3 * weight.shape[2] ** -0.5)
        return
    # These are transposed, and their projections must reach the activation's limit.
    weight.normal_(std=(4 if name.endswith("gate_up_proj") else 0.1) * weight.shape[1] ** -0.5)


def _randomize(model: Any) -> None:
    """At the default scale attention is nearly uniform, and would pass even without RoPE."""
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.add_(torch.randn_like(weight) * 0.2)  # Norms start at 1, or at 0 if they add 1.
        elif weight.dim() == 2:
            weight.normal_(std=1.3 * weight.shape[1] ** -0.5)
        elif name.endswith(("conv1d.weight", "conv.weight")):
            weight.normal_(std=0.5)
        elif weight.dim() == 3:  # Stacked experts.
            _randomize_experts(name, weight, model.config.model_type)
        if name.endswith("A_log"):
            weight.copy_(torch.linspace(-7, -1, len(weight)))  # From 1,000 tokens of memory to 3.
        if name.endswith("sinks"):
            weight.uniform_(2, 5)  # Enough to matter beside a hundred keys.
        if name.endswith("router.scale"):
            weight.mul_(len(weight) ** 0.5)
        # Gemma 4 does not scale its scores, and has learned to make up for that in this norm.
        if model.config.model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
            weight.mul_(1.5 * len(weight) ** -0.5)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.4, 0.8)
        if name.endswith(("e_score_correction_bias", "expert_bias")):
            buffer.normal_(std=0.1)


def save_random(folder: Path, model_type: str, settings: dict[str, Any], **saving: Any) -> Path:
    torch.manual_seed(0)
    text = {"vocab_size": VOCAB_SIZE, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    if "text_config" in settings:
        settings = settings | {"text_config": text | settings["text_config"]}
        auto: Any = transformers.AutoModelForImageTextToText
    else:
        settings, auto = text | settings, transformers.AutoModelForCausalLM
    # transformers changes the settings that it is given.
    config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))
    model = auto.from_config(config).requires_grad_(False)
    _randomize(model)
    model.half().save_pretrained(folder, **saving)
    tokenizer = json.loads((model_folder(SMOLLM2) / "tokenizer.json").read_text())
    tokenizer["added_tokens"] = []
    tokenizer["model"] |= {"vocab": {f"t{i}": i for i in range(VOCAB_SIZE)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder
