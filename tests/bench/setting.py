"""What all sections of the benchmarks share: the options, the machine, and how ratios are taken."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness import BUILD_DIR, GRANITE_MOE, SMOLLM2, Server
from peer_files import PeerFiles
from shapes import Shape

INT4 = ("--quantize", "int4", "--quantize-head", "int4")
MODELS = {"135m": SMOLLM2, "360m": "HuggingFaceTB/SmolLM2-360M-Instruct", "granite": GRANITE_MOE}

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


def _machine_limits() -> list[bytes]:
    return subprocess.check_output([BUILD_DIR / "tests/bin/machine_limits"]).split()


def bandwidth() -> float:
    """In bytes a second. On a shared host it changes by the minute, so it is a side of a ratio."""
    return float(_machine_limits()[1]) * 1e9


class Setting:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.rounds: int = options.rounds
        self.llama_cpp: Path | None = options.llama_cpp
        self.ik_llama_cpp: Path | None = options.ik_llama_cpp
        self.models = [MODELS[name] for name in options.models]
        self.plot: Path | None = options.plot
        self.shapes = [Shape(name) for name in options.shapes]
        self.scratch = scratch
        self.kept: Path = (options.keep or scratch).resolve()  # For files that take long to make.
        self.kept.mkdir(parents=True, exist_ok=True)
        self.calibration_cache = ("--calibration-cache", self.kept / "calibrated")
        self.cores = int(_machine_limits()[0])

    def machine(self) -> str:
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        with self.serve(Shape("135m")) as server:
            device = server.info().shards[0].device
        return f"{name[1] if name else 'Unnamed CPU'} {device.removeprefix('cpu ')}"

    def has_peer(self) -> bool:
        if self.llama_cpp is None and self.ik_llama_cpp is None:
            print("This section needs --llama-cpp or --ik-llama-cpp.", file=sys.stderr)
            return False
        return True

    def peer_files(self) -> PeerFiles | None:
        if self.llama_cpp is not None:
            return PeerFiles(self.llama_cpp, self.kept)
        print("This section needs --llama-cpp.", file=sys.stderr)
        return None

    def folder_of(self, shape: Shape, **config: object) -> Path:
        return shape.write_config(Path(tempfile.mkdtemp(dir=self.scratch)), **config)

    def serve(self, shape: Shape, *flags: object, **config: object) -> Server:
        folder = self.folder_of(shape, **config)
        return Server("--model-id", folder, "--load-format", "dummy", "--device", "cpu", *flags)

    def alternate[T](self, *sides: Callable[[], T], warm_up: bool = True) -> list[tuple[T, ...]]:
        """Measures the sides in turn, and returns each one's rounds."""
        rounds = [[side() for side in sides] for _ in range(warm_up + self.rounds)]
        return list(zip(*rounds[warm_up:], strict=True))
