"""What depth, the host tier and the prefix cache cost or save."""

import itertools
import json
import random
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from footprint import peak_resident_bytes
from harness import BIN_DIR, BUILD_DIR, SMOLLM2, Server
from harness.programs import environment


class DeepStep(NamedTuple):
    seconds: float
    cache_bytes: float
    resident_bytes: float


type Case = tuple[int, int, int]  # The number of sequences, their depth, and the rows of each.


@contextmanager
def step_timer(
    folder: Path, cases: Sequence[Case], *flags: object
) -> Iterator[Callable[[Case], DeepStep]]:
    """Keeps a shard loaded, and gives a function that times one of `cases` for a short turn."""
    command = [BUILD_DIR / "tests/bin/steps_at_depth", "--model-id", folder, "--load-format=dummy"]
    command += ["--shard-uds-path=unused", "--max-concurrent-requests", max(cases)[0]]
    command += ["--max-total-tokens", max(depth + rows for _, depth, rows in cases) + 64, *flags]
    with subprocess.Popen(
        [*map(str, command)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment({"LOG_LEVEL": "error"}),
    ) as shard:

        def time_case(case: Case) -> DeepStep:
            assert shard.stdout is not None
            print(*case, file=shard.stdin, flush=True)
            if not (line := shard.stdout.readline()):
                raise RuntimeError(f"steps_at_depth ended with status {shard.wait()}")
            seconds, cache_bytes = map(float, line.split())
            return DeepStep(seconds, cache_bytes, peak_resident_bytes(shard.pid))

        yield time_case


def decode_at_depth(folder: Path, depth: int, cache: str, *flags: object) -> DeepStep:
    case = (1, depth, 1)
    with step_timer(folder, [case], "--quantize=int4", "--kv-cache-dtype", cache, *flags) as timer:
        return sorted(timer(case) for _ in range(5))[2]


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
