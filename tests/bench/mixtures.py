"""The sections on a trained mixture of experts, Granite 3.1 1B-A400M."""

import json
import sys
from functools import partial
from statistics import median

from engines import CACHES, DECODE, PREFILL, STREAMS, LlamaCpp, Work, time_nybble
from footprint import peak_memory
from harness import GRANITE_MOE, Server, model_folder
from setting import INT4, Setting, Table, bandwidth, ratios, spread

MODEL = ("--model-id", GRANITE_MOE, "--device", "cpu")
INT4_BYTES = 4.375 / 8


def _bytes_for_a_token(server: Server) -> float:
    """All of the weights but the experts that a token does not choose."""
    config = json.loads((model_folder(GRANITE_MOE) / "config.json").read_text())
    idle = config["num_local_experts"] - config["num_experts_per_tok"]
    expert = 3 * config["hidden_size"] * config["intermediate_size"] * INT4_BYTES
    return float(server.info().shards[0].weight_bytes - config["num_hidden_layers"] * idle * expert)


def mixture_peers(setting: Setting) -> Table:
    folders = {"llama.cpp": setting.llama_cpp, "ik_llama.cpp": setting.ik_llama_cpp}
    if setting.mixture_gguf is None or not any(folders.values()):
        print("This section needs --mixture-gguf and a peer.", file=sys.stderr)
        return
    peers = {
        name: LlamaCpp(folder, setting.mixture_gguf, setting.cores, CACHES, name == "ik_llama.cpp")
        for name, folder in folders.items()
        if folder is not None
    }
    yield "work", "Nybble", "peer", "its speed", "ratio", "of bandwidth"
    with Server(*MODEL, *INT4, "--kv-cache-dtype", "int4") as server:
        needed = _bytes_for_a_token(server)
        for work in (PREFILL, DECODE, STREAMS):
            limits, ours, *others = setting.alternate(
                bandwidth if work == DECODE else lambda: 0.0,
                partial(time_nybble, server, work),
                *(partial(peer.time, work) for peer in peers.values()),
            )
            shares = [a * needed / b for a, b in zip(ours, limits, strict=True) if b]
            for (name, peer), theirs in zip(peers.items(), others, strict=True):
                yield (
                    *(work.name, f"{median(ours):.1f}", f"{name} `{peer.best[work]}`"),
                    *(f"{median(theirs):.1f}", ratios(ours, theirs)),
                    spread(shares) if shares else "",
                )


def mixture_cliffs(setting: Setting) -> Table:
    works = [Work(f"batch {count}", new_tokens=8, streams=count) for count in (1, 2, 4, 8, 16, 32)]
    yield "against 16 bits", *(work.name for work in works)
    with Server(*MODEL) as plain:
        for name in ("int8", "int4", "nf4"):
            with Server(*MODEL, "--quantize", name) as quantized:
                cells = []
                for work in works:
                    sides = (partial(time_nybble, side, work) for side in (quantized, plain))
                    cells.append(ratios(*setting.alternate(*sides)))
            yield name, *cells


def mixture_memory(_: Setting) -> Table:
    yield "shards", "weights", "peak above the weights"
    for shards in (1, 2):
        weights, peak = peak_memory(*MODEL, *INT4, "--kv-cache-memory=64MiB", "--num-shard", shards)
        yield str(shards), f"{weights / 1e6:.0f} MB", f"{(peak - weights) / 1e6:.0f} MB"
