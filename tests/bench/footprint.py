"""Measures the time and peak memory of starting a server, and of quantizing a model."""

import contextlib
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from harness import BIN_DIR, Server


def seconds_until_ready(*flags: object) -> float:
    """From starting the process to the first token."""
    start = time.perf_counter()
    with Server(*flags) as server:
        server.generate("Hello", max_new_tokens=1)
        return time.perf_counter() - start


def quantizing_cost(*flags: object) -> tuple[float, int]:
    """The seconds and the peak resident bytes of `nybble quantize`, mapped files included."""
    start = time.perf_counter()
    command = [str(part) for part in (BIN_DIR / "nybble", "quantize", *flags)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def _children_memory() -> int:
    """Anonymous and shared bytes. Pages of mapped files are left out: the kernel can drop them."""
    kibibytes = 0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):  # It has just ended.
            status = Path(f"/proc/{child.pid}/status").read_text()
            kibibytes += sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))
    return kibibytes * 1024


def peak_memory(*flags: object) -> tuple[int, int]:
    """Returns the bytes of weights, and the peak of all processes from start-up through a load."""
    peak = 0
    finished = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.02):
            peak = max(peak, _children_memory())

    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(watch)
        try:
            with Server(*flags) as server:

                def request(length: int) -> None:
                    server.generate(
                        list(range(length)), max_new_tokens=8, top_p=0.9, decoder_input_details=True
                    )

                list(pool.map(request, [1100, 200, 100, 30]))
                weights = sum(shard.weight_bytes for shard in server.info().shards)
        finally:
            finished.set()
        watcher.result()
    return weights, peak
