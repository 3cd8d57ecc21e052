"""Measures the figures of docs/performance.md, and prints them as Markdown tables."""

import argparse
import collections
import statistics
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import throughput
from calibrated import (
    batch_sizes,
    gguf_peers,
    q4_dense_peers,
    q4_long_context,
    q4_peers,
    q4_speed,
    q4_startup,
    weight_quality,
)
from cliffs import cliffs, draft_rows
from divisions import exact_shards, expert_hits
from footprint import peak_memory, quantizing_cost, seconds_until_ready
from formats import formats
from harness import BUILD_DIR, SMOLLM2, Server, model_folder, write_tiny_config
from hybrid import conversations, hybrid_peers
from long_context import (
    decode_at_depth,
    evaluate,
    longest_pause,
    random_prompt,
    seconds_to_first_token,
)
from lora import adapters
from mixtures import mixture_cliffs, mixture_memory
from rounding import bf16_sums
from setting import INT4, MODELS, Setting, Table, bandwidth, ratios, spread, test_data
from shapes import SHAPE_NAMES, Shape
from streams import BODIES, STREAMS, bare_grpc_cost, router_cost
from structured import structured_output
from tokenizing import texts_to_time, time_our_tokenizer, time_reference, tokenizer_folders


def memory(setting: Setting) -> Table:
    yield "shape", "shards", "weights", "peak above the weights"
    shape = setting.shapes[-1]
    tokenizer = model_folder(SMOLLM2) / "tokenizer.json"
    folder = shape.write_checkpoint(setting.scratch / "checkpoint", tokenizer)
    for shards in (1, 2):
        weights, peak = peak_memory(
            "--model-id", folder, *INT4, "--kv-cache-memory", "64MiB", "--num-shard", shards
        )
        yield (
            shape.name,
            str(shards),
            f"{weights / 1e6:.0f} MB",
            f"{(peak - weights) / 1e6:.0f} MB",
        )


def startup(setting: Setting) -> Table:
    yield "flags", "seconds to the first token"
    model_folder(SMOLLM2)
    for flags in ("--device cpu", "--num-shard 2 --quantize int4 --kv-cache-dtype int4"):
        seconds = [seconds_until_ready(*flags.split()) for _ in range(1 + setting.rounds)]
        yield f"`{flags}`", spread(seconds[1:])


def streams(setting: Setting) -> Table:
    yield (
        f"{STREAMS:,} streams over",
        "threads added",
        "MB added",
        "µs of CPU a token",
        "tokens a second",
    )
    costs = collections.defaultdict(list)
    for _ in range(setting.rounds):
        for route in (*BODIES, "gRPC"):
            costs[route].append(router_cost(route, setting.scratch))
        costs["bare gRPC"].append(bare_grpc_cost(costs["gRPC"][-1].tokens_per_second))
    for name, rounds in costs.items():
        yield (
            name,
            str(max(cost.threads for cost in rounds)),
            f"{max(cost.megabytes for cost in rounds):.0f}",
            spread([cost.microseconds for cost in rounds]),
            f"{statistics.median(cost.tokens_per_second for cost in rounds):.0f}",
        )


def prefixes(setting: Setting) -> Table:
    yield "135M, a prompt of 4,000 tokens", "ratio"
    with setting.serve(Shape("135m"), *INT4) as server:
        prompts = [random_prompt(4000) for _ in range(setting.rounds)]
        pairs = [[seconds_to_first_token(server, prompt) for _ in range(2)] for prompt in prompts]
        yield "first token, new against repeated", ratios(*zip(*pairs, strict=True))
        pairs = [
            [
                longest_pause(server, random_prompt(4000)),
                seconds_to_first_token(server, random_prompt(512)),
            ]
            for _ in range(setting.rounds)
        ]
        yield (
            "another stream's longest pause, against one chunk",
            ratios(*zip(*pairs, strict=True)),
        )


def depth(setting: Setting) -> Table:
    yield "135M, int4 cache", "at 31,000 tokens", "at 310,000", "ratio"
    folder = setting.folder_of(Shape("135m"))
    pairs = [
        [decode_at_depth(folder, depth, "int4") for depth in (31_000, 310_000)]
        for _ in range(setting.rounds)
    ]
    for name, field, unit in [
        ("ms a step", "seconds", 1e-3),
        ("MB resident", "resident_bytes", 1e6),
    ]:
        near, far = (
            [getattr(step, field) / unit for step in side] for side in zip(*pairs, strict=True)
        )
        yield (
            name,
            f"{statistics.median(near):.0f}",
            f"{statistics.median(far):.0f}",
            ratios(far, near),
        )


def host_tier(setting: Setting) -> Table:
    yield "cache", "share of the memory's bandwidth"
    heads = {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128}
    folder = write_tiny_config(setting.scratch / "host", num_hidden_layers=4, **heads)
    for cache in ("fp16", "int8", "int4", "int2"):
        tiers = ("--kv-cache-memory", "64MiB", "--kv-host-memory", "2GiB")
        measure = partial(decode_at_depth, folder, 65_536, cache, *tiers)
        pairs = [(measure(), bandwidth()) for _ in range(setting.rounds)]
        yield cache, spread([step.cache_bytes / step.seconds / limit for step, limit in pairs])


def longest(setting: Setting) -> Table:
    yield "tokens", "on the device", "seconds to the first token", "tokens a second"
    folder = write_tiny_config(
        setting.scratch / "longest",
        max_position_embeddings=4096,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    flags = (
        "--model-id",
        folder,
        "--load-format",
        "dummy",
        "--device",
        "cpu",
        "--kv-cache-dtype",
        "int4",
        "--max-concurrent-requests",
        1,
    )
    tiers = ("--kv-cache-memory", "3974KiB", "--kv-host-memory", "48MiB")
    with Server(*flags, *tiers, "--max-total-tokens", 310_000) as server:
        info = server.info()
        start = time.perf_counter()
        arrivals = [
            time.perf_counter()
            for _ in server.stream(random_prompt(309_900), ignore_eos=True, timeout=7200)
        ]
    on_device = info.kv_cache_tokens - 64 * info.load.kv_host_pages_total
    rate = (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])
    yield (
        f"{309_900 + len(arrivals):,}",
        f"{on_device:,}",
        f"{arrivals[0] - start:.0f}",
        f"{rate:.0f}",
    )


def cache_quality(setting: Setting) -> Table:
    if not (data := test_data()):
        return
    yield (
        "cache",
        "bytes a token",
        "KL divergence",
        "same likeliest token",
        "perplexity",
        "facts found",
    )
    for index, cache in enumerate(("int8", "k8v4", "int4", "k4v2", "int2")):
        result = evaluate(data / "wikitext2-test.txt", cache, windows=4)
        comparison = f"{result['kl_divergence']:.2g}", f"{result['top1_agreement']:.1%}"
        for side, columns in [(result["baseline"], ("", "")), (result["chosen"], comparison)][
            min(index, 1) :
        ]:
            found = sum(fact["found"] for fact in side["retrieval"])
            yield (
                side["kv_cache_dtype"],
                f"{side['kv_bytes_per_token']:,}",
                *columns,
                f"{side['perplexity']:.2f}",
                f"{found} of 5",
            )


def tokenizing(setting: Setting) -> Table:
    if not (data := test_data()):
        return
    yield "tokenizer", "text", "Nybble", "`tokenizers`", "ratio"
    for name, (ours_folder, file) in tokenizer_folders(data, setting.scratch).items():
        for kind, texts in texts_to_time(data).items():
            pairs = [
                (time_reference(file, texts), time_our_tokenizer(ours_folder, texts))
                for _ in range(setting.rounds)
            ]
            theirs, ours = zip(*pairs, strict=True)
            medians = (f"{statistics.median(speeds):.1f}" for speeds in (ours, theirs))
            yield name, kind, *medians, ratios(ours, theirs)


def quantizing(setting: Setting) -> Table:
    if not (data := test_data()):
        return
    yield "calibration tokens", "seconds", "peak resident memory"
    flags = ["--model-id", model_folder(SMOLLM2), "--output", setting.scratch / "gptq"]
    flags += ["--calibration", data / "wikitext2-test.txt", "--calibration-tokens", 32768]
    seconds, peak = quantizing_cost(*flags)
    yield "32,768", f"{seconds:.0f}", f"{peak / 1e6:.0f} MB"


SECTIONS = {
    section.__name__: section
    for section in (
        *(q4_peers, q4_dense_peers, q4_long_context, batch_sizes, q4_speed, q4_startup),
        *(gguf_peers, throughput.wide_peers, weight_quality),
        *(cliffs, formats, throughput.checkpoints, throughput.scaling, adapters),
        *(throughput.speculation, throughput.draft_model, draft_rows),
        *(memory, startup, streams, prefixes, depth, host_tier, longest),
        *(mixture_cliffs, mixture_memory, hybrid_peers, conversations),
        *(exact_shards, expert_hits),
        *(structured_output, cache_quality, bf16_sums, tokenizing, quantizing),
    )
}

QUICK = {
    "only": ["q4_peers", "cliffs", "draft_model", "draft_rows", "startup"],
    "models": ["135m"],
    "shapes": ["135m"],
    "rounds": 3,
}


def _print_section(name: str, setting: Setting) -> bool:
    """Returns whether it ran to its end. A failure does not cost the other sections their hour."""
    print(f"\n## {name}\n", flush=True)
    try:
        for index, row in enumerate(SECTIONS[name](setting)):
            print("|", " | ".join(row), "|", flush=True)
            if index == 0:
                print("|---" * len(row) + "|", flush=True)
    except Exception:
        traceback.print_exc()
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run benchmarks", description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR", help="holds llama-bench")
    parser.add_argument("--ik-llama-cpp", type=Path, metavar="DIR", help="the same, of the fork")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for model files, to reuse them")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, help="trained ones")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="for the plot of batch_sizes")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPE_NAMES, default=SHAPE_NAMES)
    parser.add_argument("--rounds", type=int, choices=range(1, 101), metavar="N", default=5)
    parser.add_argument("--quick", action="store_true", help="the main figures, on small models")
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=BUILD_DIR) as scratch:
        setting = Setting(options, Path(scratch))
        print(f"{setting.machine()}, reading {bandwidth() / 1e9:.0f} GB/s")
        failed = [section for section in options.only if not _print_section(section, setting)]
    if failed:
        raise SystemExit(f"These sections failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
