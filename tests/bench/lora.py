"""The section on what LoRA adapters cost."""

from functools import partial
from statistics import median

from engines import DECODE, PREFILL, STREAMS, time_nybble
from setting import INT4, Setting, Table, ratios

ADAPTERS = ("a", "b", "c", "d")
RANK = 16


def adapters(setting: Setting) -> Table:
    """Requests that choose adapters, against requests to the same server that choose none."""
    yield "shape", "work", "with adapters", "without", "ratio"
    shape = setting.shapes[-1]
    folder = shape.write_adapter(setting.scratch / "adapter", RANK)
    entries = ",".join(f"{name}={folder}" for name in ADAPTERS)  # Each has its own memory.
    with setting.serve(shape, *INT4, "--lora-adapters", entries) as server:
        for work in (STREAMS, DECODE, PREFILL):
            measure = partial(time_nybble, server, work)
            speeds = setting.alternate(partial(measure, ADAPTERS), measure)
            yield shape.name, work.name, *(f"{median(s):.1f}" for s in speeds), ratios(*speeds)
