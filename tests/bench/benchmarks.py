"""Measures the figures of docs/performance.md, and prints them as Markdown tables."""

import argparse
import collections
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from engines import LlamaCpp, Work, time_nybble
from footprint import peak_memory, quantizing_cost, seconds_until_ready
from harness import BUILD_DIR, SMOLLM2, Server, model_folder, write_tiny_config
from long_context import (
    decode_at_depth,
    evaluate,
    longest_pause,
    random_prompt,
    seconds_to_first_token,
)
from shapes import SHAPE_NAMES, Shape
from streams import STREAMS, bare_grpc_cost, router_cost
from tokenizing import texts_to_time, time_our_tokenizer, time_reference, tokenizer_folders

INT4 = ("--quantize", "int4", "--quantize-head", "int4")
WORKS: tuple[Work, ...] = ("prefill", "decode")
SECTIONS = (
    "speed",
    "formats",
    "checkpoints",
    "memory",
    "startup",
    "streams",
    "prefixes",
    "depth",
    "host_tier",
    "longest",
    "cache_quality",
    "tokenizing",
    "quantizing",
)
CHECKPOINTS: dict[str, dict[str, object]] = {
    "GPTQ": {"quant_method": "gptq", "group_size": 128},
    "GPTQ, act-order": {"quant_method": "gptq", "group_size": 128, "desc_act": True},
    "AWQ": {"quant_method": "awq", "group_size": 128},
    "NF4": {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
}

type Table = Iterator[Sequence[str]]  # The first row is the header.


def spread(values: Sequence[float], unit: str = "") -> str:
    return f"{statistics.median(values):.2f}{unit} ({min(values):.2f}–{max(values):.2f})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return spread([a / b for a, b in zip(ours, theirs, strict=True)], "×")


def test_data() -> Path | None:
    if folder := os.environ.get("NYBBLE_TEST_DATA"):
        return Path(folder)
    print("This section needs NYBBLE_TEST_DATA.", file=sys.stderr)
    return None


class Benchmarks:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.rounds: int = options.rounds
        self.peer_folder: Path | None = options.llama_cpp
        self.shapes = [Shape(name) for name in options.shapes]
        self.scratch = scratch
        limits = subprocess.check_output([BUILD_DIR / "tests/bin/machine_limits"]).split()
        self.cores, self.bandwidth = int(limits[0]), float(limits[1])

    def machine(self) -> str:
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        with self.serve(Shape("135m")) as server:
            device = server.info().shards[0].device
        return f"{name[1] if name else 'Unnamed CPU'}: {device}, reading {self.bandwidth} GB/s"

    def serve(self, shape: Shape, *flags: object, **config: object) -> Server:
        folder = shape.write_config(Path(tempfile.mkdtemp(dir=self.scratch)), **config)
        return Server("--model-id", folder, "--load-format", "dummy", "--device", "cpu", *flags)

    def speed(self) -> Table:
        if self.peer_folder is None:
            print("No comparison with llama.cpp: give its folder as --llama-cpp.", file=sys.stderr)
            return
        yield "shape", "work", "Nybble", "llama.cpp", "ratio", "of bandwidth", "llama.cpp settings"
        for shape in self.shapes:
            model = shape.write_q4_0(self.scratch / "model.gguf")
            peer = LlamaCpp(self.peer_folder, model, self.cores)
            with self.serve(shape, *INT4, "--kv-cache-dtype", "int4") as server:
                gigabytes = server.info().shards[0].weight_bytes / 1e9
                for work in WORKS:
                    time_nybble(server, work)
                    pairs = [
                        (peer.time(work), time_nybble(server, work)) for _ in range(self.rounds)
                    ]
                    theirs, ours = zip(*pairs, strict=True)
                    share = statistics.median(ours) * gigabytes / self.bandwidth
                    yield (
                        shape.name,
                        work,
                        f"{statistics.median(ours):.1f}",
                        f"{statistics.median(theirs):.1f}",
                        ratios(ours, theirs),
                        f"{share:.0%}" if work == "decode" else "",
                        f"`{peer.best[work]}`",
                    )

    def formats(self) -> Table:
        yield "shape", "work", "16-bit", "int8 against it", "int4 against it"
        for shape in self.shapes:
            with (
                self.serve(shape) as half,
                self.serve(shape, "--quantize", "int8") as int8,
                self.serve(shape, *INT4) as int4,
            ):
                for work in WORKS:
                    rounds = [
                        [time_nybble(server, work) for server in (half, int8, int4)]
                        for _ in range(1 + self.rounds)
                    ]
                    base, *others = zip(*rounds[1:], strict=True)
                    against = [ratios(speeds, base) for speeds in others]
                    yield shape.name, work, f"{statistics.median(base):.1f}", *against

    def checkpoints(self) -> Table:
        yield "shape", "checkpoint", "decoding against int4"
        for shape in self.shapes:
            with self.serve(shape, *INT4) as int4:
                for name, config in CHECKPOINTS.items():
                    with self.serve(
                        shape, "--quantize-head", "int4", quantization_config=config
                    ) as server:
                        pairs = [
                            (time_nybble(server, "decode"), time_nybble(int4, "decode"))
                            for _ in range(1 + self.rounds)
                        ]
                    yield shape.name, name, ratios(*zip(*pairs[1:], strict=True))

    def memory(self) -> Table:
        yield "shape", "shards", "weights", "peak above the weights"
        shape = self.shapes[-1]
        tokenizer = model_folder(SMOLLM2) / "tokenizer.json"
        folder = shape.write_checkpoint(self.scratch / "checkpoint", tokenizer)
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

    def startup(self) -> Table:
        yield "flags", "seconds to the first token"
        model_folder(SMOLLM2)
        for flags in ("--device cpu", "--num-shard 2 --quantize int4 --kv-cache-dtype int4"):
            seconds = [seconds_until_ready(*flags.split()) for _ in range(1 + self.rounds)]
            yield f"`{flags}`", spread(seconds[1:])

    def streams(self) -> Table:
        yield (
            f"{STREAMS:,} streams over",
            "threads added",
            "MB added",
            "µs of CPU a token",
            "tokens a second",
        )
        costs = collections.defaultdict(list)
        for _ in range(self.rounds):
            for route in ("/generate_stream", "/v1/chat/completions", "gRPC"):
                costs[route].append(router_cost(route, self.scratch))
            costs["bare gRPC"].append(bare_grpc_cost(costs["gRPC"][-1].tokens_per_second))
        for name, rounds in costs.items():
            yield (
                name,
                str(max(cost.threads for cost in rounds)),
                f"{max(cost.megabytes for cost in rounds):.0f}",
                spread([cost.microseconds for cost in rounds]),
                f"{statistics.median(cost.tokens_per_second for cost in rounds):.0f}",
            )

    def prefixes(self) -> Table:
        yield "135M, a prompt of 4,000 tokens", "ratio"
        with self.serve(Shape("135m"), *INT4) as server:
            prompts = [random_prompt(4000) for _ in range(self.rounds)]
            pairs = [
                [seconds_to_first_token(server, prompt) for _ in range(2)] for prompt in prompts
            ]
            yield "first token, new against repeated", ratios(*zip(*pairs, strict=True))
            pairs = [
                [
                    longest_pause(server, random_prompt(4000)),
                    seconds_to_first_token(server, random_prompt(512)),
                ]
                for _ in range(self.rounds)
            ]
            yield (
                "another stream's longest pause, against one chunk",
                ratios(*zip(*pairs, strict=True)),
            )

    def depth(self) -> Table:
        yield "135M, int4 cache", "at 31,000 tokens", "at 310,000", "ratio"
        folder = Shape("135m").write_config(Path(tempfile.mkdtemp(dir=self.scratch)))
        pairs = [
            [decode_at_depth(folder, depth, "int4") for depth in (31_000, 310_000)]
            for _ in range(self.rounds)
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

    def host_tier(self) -> Table:
        yield "cache", "share of the memory's bandwidth"
        heads = {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128}
        folder = write_tiny_config(self.scratch / "host", num_hidden_layers=4, **heads)
        for cache in ("fp16", "int8", "int4", "int2"):
            tiers = ("--kv-cache-memory", "64MiB", "--kv-host-memory", "2GiB")
            steps = [decode_at_depth(folder, 65_536, cache, *tiers) for _ in range(self.rounds)]
            yield (
                cache,
                spread([step.cache_bytes / step.seconds / 1e9 / self.bandwidth for step in steps]),
            )

    def longest(self) -> Table:
        yield "tokens", "on the device", "seconds to the first token", "tokens a second"
        folder = write_tiny_config(
            self.scratch / "longest",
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

    def cache_quality(self) -> Table:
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

    def tokenizing(self) -> Table:
        if not (data := test_data()):
            return
        yield "tokenizer", "text", "Nybble", "`tokenizers`", "ratio"
        for name, (ours_folder, file) in tokenizer_folders(data, self.scratch).items():
            for kind, texts in texts_to_time(data).items():
                pairs = [
                    (time_reference(file, texts), time_our_tokenizer(ours_folder, texts))
                    for _ in range(self.rounds)
                ]
                theirs, ours = zip(*pairs, strict=True)
                medians = (f"{statistics.median(speeds):.1f}" for speeds in (ours, theirs))
                yield name, kind, *medians, ratios(ours, theirs)

    def quantizing(self) -> Table:
        if not (data := test_data()):
            return
        yield "calibration tokens", "seconds", "peak resident memory"
        flags = ["--model-id", model_folder(SMOLLM2), "--output", self.scratch / "gptq"]
        flags += ["--calibration", data / "wikitext2-test.txt", "--calibration-tokens", 32768]
        seconds, peak = quantizing_cost(*flags)
        yield "32,768", f"{seconds:.0f}", f"{peak / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run benchmarks", description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR", help="holds llama-bench")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPE_NAMES, default=SHAPE_NAMES)
    parser.add_argument("--rounds", type=int, choices=range(1, 101), metavar="N", default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=BUILD_DIR) as scratch:
        benchmarks = Benchmarks(options, Path(scratch))
        print(benchmarks.machine())
        for section in options.only:
            print(f"\n## {section}\n", flush=True)
            for index, row in enumerate(getattr(benchmarks, section)()):
                print("|", " | ".join(row), "|", flush=True)
                if index == 0:
                    print("|---" * len(row) + "|", flush=True)


if __name__ == "__main__":
    main()
