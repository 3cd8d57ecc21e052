"""Measures the time and peak memory of starting a server, and of quantizing a model."""

import contextlib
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


def peak_resident_bytes(pid: int) -> int:
    """0 once the child has ended. getrusage would count the peak of its parent too."""
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 if peak else 0


def quantizing_cost(*flags: object) -> tuple[float, int]:
    """The seconds and the peak resident bytes of `nybble quantize`, mapped files included."""
    start = time.perf_counter()
    command = [str(part) for part in (BIN_DIR / "nybble", "quantize", *flags)]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, peak_resident_bytes(process.pid))
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - start, peak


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
