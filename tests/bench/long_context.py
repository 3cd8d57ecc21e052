"""What depth, the host tier and the prefix cache cost or save."""

import itertools
import json
import random
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from harness import BIN_DIR, BUILD_DIR, SMOLLM2, Server
from harness.programs import environment


class DeepStep(NamedTuple):
    seconds: float
    cache_bytes: float
    resident_bytes: float


def steps_at_depth(
    folder: Path, cases: Sequence[tuple[int, int, int]], *flags: object
) -> list[DeepStep]:
    """A case is the number of sequences, their depth, and the rows of each in a step."""
    command = [BUILD_DIR / "tests/bin/steps_at_depth", "--model-id", folder, "--load-format=dummy"]
    command += ["--shard-uds-path=unused", "--max-concurrent-requests", max(cases)[0]]
    command += ["--max-total-tokens", max(depth + rows for _, depth, rows in cases) + 64, *flags]
    output = subprocess.check_output(
        [*map(str, command)],
        input="\n".join(" ".join(map(str, case)) for case in cases),
        text=True,
        env=environment({"LOG_LEVEL": "error"}),
    )
    return [DeepStep(*map(float, line.split())) for line in output.splitlines()]


def decode_at_depth(folder: Path, depth: int, cache: str, *flags: object) -> DeepStep:
    formats = ("--quantize=int4", "--kv-cache-dtype", cache)
    return steps_at_depth(folder, [(1, depth, 1)], *formats, *flags)[0]


def random_prompt(length: int) -> list[int]:
    return random.choices(range(256), k=length)


def seconds_to_first_token(server: Server, prompt: list[int]) -> float:
    start = time.perf_counter()
    server.generate(prompt, max_new_tokens=1, timeout=7200)
    return time.perf_counter() - start


def longest_pause(server: Server, prompt: list[int]) -> float:
    """The longest wait of a running stream for a token, while another prompt is prefilled."""
    stream = server.stream([1], ignore_eos=True, timeout=7200)
    next(stream)
    arrivals = []
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(seconds_to_first_token, server, prompt)
        while not other.done():
            next(stream)
            arrivals.append(time.perf_counter())
    stream.cancel()
    return max(later - earlier for earlier, later in itertools.pairwise(arrivals))


def evaluate(text: Path, cache: str, windows: int) -> Any:
    flags = ["--model-id", SMOLLM2, "--text", text, "--kv-cache-dtype", cache, "--windows", windows]
    command = [BIN_DIR / "nybble", "eval", "--json", "--device", "cpu", *flags]
    return json.loads(
        subprocess.check_output([*map(str, command)], env=environment({"LOG_LEVEL": "warn"}))
    )
