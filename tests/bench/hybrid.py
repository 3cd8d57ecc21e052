"""The sections on a hybrid with the shape of Qwen3.5-0.8B, and on the cache on disk."""

import random
import time
from functools import partial
from pathlib import Path
from statistics import median

from against_peers import against_peers
from engines import DECODE, PREFILL, Work, time_nybble
from harness import Server, web
from setting import INT4, Setting, Table, ratios
from shapes import Shape, write_random_gguf

HYBRID = Shape("hybrid")
CONVERSATION_TOKENS = 8000
TURN_TOKENS = 32


def _write_gguf(path: Path) -> Path:
    config = HYBRID.config
    width, mlp, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = (config[key] * head for key in ("num_attention_heads", "num_key_value_heads"))
    heads, size = config["linear_num_value_heads"], config["linear_value_head_dim"]
    channels = (2 * config["linear_num_key_heads"] + heads) * size
    attention: dict[str, tuple[int, ...]] = {
        "attn_q.weight": (2 * queries, width),
        "attn_k.weight": (keys, width),
        "attn_v.weight": (keys, width),
        "attn_q_norm.weight": (head,),
        "attn_k_norm.weight": (head,),
        "attn_output.weight": (width, queries),
    }
    delta_net: dict[str, tuple[int, ...]] = {
        "attn_qkv.weight": (channels, width),
        "attn_gate.weight": (heads * size, width),
        "ssm_alpha.weight": (heads, width),
        "ssm_beta.weight": (heads, width),
        "ssm_conv1d.weight": (channels, config["linear_conv_kernel_dim"]),
        "ssm_a": (heads,),
        "ssm_dt.bias": (heads,),
        "ssm_norm.weight": (size,),
        "ssm_out.weight": (width, heads * size),
    }
    rest: dict[str, tuple[int, ...]] = {
        "attn_norm.weight": (width,),
        "post_attention_norm.weight": (width,),
        "ffn_gate.weight": (mlp, width),
        "ffn_up.weight": (mlp, width),
        "ffn_down.weight": (width, mlp),
    }
    tensors = {"token_embd.weight": (config["vocab_size"], width), "output_norm.weight": (width,)}
    for layer in range(config["num_hidden_layers"]):
        mixer = delta_net if (layer + 1) % config["full_attention_interval"] else attention
        tensors |= {f"blk.{layer}.{name}": shape for name, shape in (mixer | rest).items()}
    own_keys = {
        "attention.key_length": head,
        "attention.value_length": head,
        "full_attention_interval": config["full_attention_interval"],
        "rope.dimension_count": head // 4,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": config["rope_theta"],
        "ssm.conv_kernel": config["linear_conv_kernel_dim"],
        "ssm.group_count": config["linear_num_key_heads"],
        "ssm.inner_size": heads * size,
        "ssm.state_size": size,
        "ssm.time_step_rank": heads,
    }
    return write_random_gguf(path, "qwen35", config, own_keys, tensors, "Q4_0")


def hybrid_peers(setting: Setting) -> Table:
    if not setting.has_peer():
        return
    gguf = _write_gguf(setting.scratch / "hybrid.gguf")
    with setting.serve(HYBRID, *INT4, "--kv-cache-dtype", "int4") as server:
        weights = server.info().shards[0].weight_bytes
        yield from against_peers(setting, server, gguf, weights, (PREFILL, DECODE))


def _first_token_seconds(server: Server, prompt: list[int]) -> float:
    start = time.perf_counter()
    server.generate(prompt, max_new_tokens=1)
    return time.perf_counter() - start


def _turn_seconds(setting: Setting, flags: tuple[object, ...]) -> tuple[float, float, float]:
    """To the first token of a conversation, of its next turn, and of that after a restart."""
    tokens = random.choices(range(1000), k=CONVERSATION_TOKENS + 2 * TURN_TOKENS)
    with setting.serve(HYBRID, *flags) as server:
        cold = _first_token_seconds(server, tokens[:CONVERSATION_TOKENS])
        warm = _first_token_seconds(server, tokens[:-TURN_TOKENS])
        web.wait_for_disk(server)
    with setting.serve(HYBRID, *flags) as server:
        return cold, warm, _first_token_seconds(server, tokens)


def conversations(setting: Setting) -> Table:
    yield "work", "seconds", "ratio"
    flags = (*INT4, "--kv-disk-path", setting.scratch / "kv")
    [rounds] = setting.alternate(partial(_turn_seconds, setting, flags), warm_up=False)
    cold, warm, restarted = zip(*rounds, strict=True)
    yield f"the first token of {CONVERSATION_TOKENS:,}", f"{median(cold):.2f}", ""
    yield "of the next turn", f"{median(warm):.2f}", ratios(cold, warm)
    yield "of the next turn after a restart", f"{median(restarted):.2f}", ratios(cold, restarted)

    # Every round has new prompts, so each stream writes two pages and a snapshot.
    with setting.serve(HYBRID, *flags) as writing, setting.serve(HYBRID, *INT4) as plain:
        for streams in (1, 8):
            work = Work("", new_tokens=130, streams=streams)
            sides = (partial(time_nybble, server, work) for server in (writing, plain))
            name = f"decoding {streams} at once, with the disk against without"
            yield name, "", ratios(*setting.alternate(*sides))
