"""Measures a server's start-up time and its peak memory."""

import contextlib
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from harness import Server


def seconds_until_ready(*flags: object) -> float:
    """From starting the process to the first token."""
    start = time.perf_counter()
    with Server(*flags) as server:
        server.generate("Hello", max_new_tokens=1)
        return time.perf_counter() - start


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
