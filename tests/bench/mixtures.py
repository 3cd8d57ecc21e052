"""The sections on a trained mixture of experts, Granite 3.1 1B-A400M."""

from functools import partial

from engines import Work, time_nybble
from footprint import peak_memory
from harness import GRANITE_MOE, Server
from setting import INT4, Setting, Table, ratios

MODEL = ("--model-id", GRANITE_MOE, "--device", "cpu")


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
