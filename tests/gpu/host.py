"""Runs the bundle's programs, with its libraries and the host's, within one deadline."""

import contextlib
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

BUNDLE = Path(__file__).resolve().parent


class Row(NamedTuple):
    check: str
    result: str
    target: str
    verdict: str  # ok, FAILED, missed (a speed target) or not run.


def shape(name: str) -> Path:
    return BUNDLE / "shapes" / name


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Host:
    def __init__(self, output: Path, seconds: float, rehearsing: bool) -> None:
        output.mkdir(parents=True, exist_ok=True)
        self.output = output
        self.rehearsing = rehearsing
        self.rounds = 1 if rehearsing else 7
        self._deadline = time.monotonic() + seconds
        self._log_numbers = itertools.count()
        libraries = [
            BUNDLE / "lib",
            *(lib for path in sys.path for lib in Path(path).glob("nvidia/*/lib")),
        ]
        folders = [*map(str, libraries), os.environ.get("LD_LIBRARY_PATH"), "/usr/local/cuda/lib64"]
        self._env = {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
        self.gpus = self.bench("gpus")

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def run(self, *command: object, seconds: float = 120) -> str:
        """Returns what a program printed, and keeps it. A bare name is one of the bundle's."""
        program = BUNDLE / "bin" / str(command[0])
        log = self._new_log(program.name)
        with log.open("w") as file:
            done = subprocess.run(
                [program, *map(str, command[1:])],
                env=self._env,
                stdout=file,
                stderr=subprocess.STDOUT,
                timeout=min(seconds, self.seconds_left()),
            )
        text = log.read_text(errors="replace")
        if done.returncode != 0:
            excerpt = text if len(text) < 2000 else f"{text[:500]}\n...\n{text[-1500:]}"
            raise RuntimeError(f"{program.name} failed; {log} has:\n{excerpt}")
        return text

    def bench(self, command: str, prefix: str = "", **request: object) -> Any:
        request["rounds"] = self.rounds
        return json.loads(
            self.run(f"{prefix}gpu_bench", command, json.dumps(request)).splitlines()[-1]
        )

    @contextlib.contextmanager
    def start(
        self, name: str, *arguments: object, env: Mapping[str, str] | None = None
    ) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
        log = self._new_log(name)
        command = [str(BUNDLE / "bin" / name), *map(str, arguments)]
        with log.open("w") as file:
            process = subprocess.Popen(command, env={**self._env, **(env or {})}, stderr=file)
        try:
            yield process, log
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()

    @contextlib.contextmanager
    def serve(self, *command: object) -> Iterator[str]:
        """Starts `nybble serve` or a router, and yields its address."""
        with self.start(str(command[0]), *command[1:], "--grpc-port=0", "--port=0") as (
            process,
            log,
        ):
            give_up = self.seconds_left() - 90
            while not (ready := re.search(r"Ready: gRPC on (\S+) and", log.read_text())):
                if process.poll() is not None or self.seconds_left() <= max(give_up, 0):
                    raise RuntimeError(f"no server started; {log} ends:\n{log.read_text()[-1500:]}")
                time.sleep(0.05)
            yield ready[1]

    def generate(
        self, address: str, prompt: str, tokens: int, *flags: object, seconds: float = 120
    ) -> Any:
        flags = ("--address", address, "--max-new-tokens", tokens, "--ignore-eos", "--json", *flags)
        return json.loads(self.run("nybble", "generate", *flags, prompt, seconds=seconds))[
            "details"
        ]

    def _new_log(self, name: str) -> Path:
        return self.output / f"{next(self._log_numbers):03}-{name}.log"
