"""Runs the bundle's programs, with its libraries and the host's, and keeps a log of each run."""

import contextlib
import functools
import itertools
import json
import os
import re
import socket
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from processes import Deadline, Process

BUNDLE = Path(__file__).resolve().parent


class Server(NamedTuple):
    address: str  # Of gRPC.
    process: Process


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def failure_of(process: Process) -> RuntimeError:
    """Its first line is for the table."""
    text = process.output()
    excerpt = text if len(text) < 3000 else f"{text[:500]}\n...\n{text[-2500:]}"
    causes = re.findall(r"^nybble[a-z-]*: error: (.*)", text, re.MULTILINE)
    cause = causes[-1] if causes else f"exit code {process.exit_code}"
    return RuntimeError(f"{cause}; see {process.log.name}\n{excerpt}")


def library_path() -> str:
    ours_and_pytorchs = [
        BUNDLE / "lib",
        *(lib for path in sys.path for lib in Path(path).glob("nvidia/*/lib")),
    ]
    hosts = [os.environ.get("LD_LIBRARY_PATH"), "/usr/local/cuda/lib64"]
    return ":".join([*map(str, ours_and_pytorchs), *filter(None, hosts)])


class Host:
    def __init__(
        self, logs: Path, deadline: Deadline, program_seconds: float, rehearsing: bool
    ) -> None:
        """`program_seconds` limits one run or one server's start, so a hang spares the others."""
        self.deadline = deadline
        self.program_seconds = program_seconds
        self.rehearsing = rehearsing
        self.rounds = 1 if rehearsing else 7
        self._logs = logs
        self._log_numbers = itertools.count()
        self._unread_logs: list[Path] = []
        # We read the servers' logs, so they must be plain and whole.
        self._env = {"LD_LIBRARY_PATH": library_path(), "LOG_LEVEL": "info", "JSON_OUTPUT": "false"}

    @functools.cached_property
    def gpus(self) -> Any:
        return self.bench("gpus")

    @functools.cached_property
    def bytes_per_microsecond(self) -> float:
        return float(self.peer("bytes_per_microsecond"))

    def shape(self, name: str) -> Path:
        """The folder of a model's config. A rehearsal has one tiny model of each kind for all."""
        folder = BUNDLE / "shapes" / name
        if not self.rehearsing:
            return folder
        config = json.loads((folder / "config.json").read_text())
        if "linear_num_value_heads" in config:
            return folder.with_name("tiny-hybrid")
        return folder.with_name("tiny-mixture" if "num_experts_per_tok" in config else "tiny")

    def config(self, name: str) -> Any:
        return json.loads((self.shape(name) / "config.json").read_text())

    def new_shape(self, name: str, config: object) -> Path:
        (self._logs / name).mkdir(exist_ok=True)
        (self._logs / name / "config.json").write_text(json.dumps(config))
        return self._logs / name

    def take_logs(self) -> list[Path]:
        """Those of the programs started since the last call."""
        logs, self._unread_logs = self._unread_logs, []
        return logs

    @contextlib.contextmanager
    def start(
        self, name: str, *arguments: object, env: Mapping[str, str] | None = None
    ) -> Iterator[Process]:
        """`name` is one of the bundle's programs, or an absolute path."""
        command = [str(BUNDLE / "bin" / name), *map(str, arguments)]
        log = self._logs / f"{next(self._log_numbers):03}-{Path(name).name}.log"
        process = Process(command, {**os.environ, **self._env, **(env or {})}, log, self.deadline)
        self._unread_logs.append(log)
        try:
            yield process
            process.ask_to_stop()
        finally:
            process.kill_session()

    def run(
        self,
        name: str,
        *arguments: object,
        seconds: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> str:
        """Returns what a program printed."""
        with self.start(name, *arguments, env=env) as process:
            process.wait(self.program_seconds if seconds is None else seconds)
        if process.exit_code != 0:
            raise failure_of(process)
        return process.output()

    def bench(self, command: str, prefix: str = "", **request: object) -> Any:
        request["rounds"] = self.rounds
        output = self.run(f"{prefix}gpu_bench", command, json.dumps(request))
        return json.loads(output.splitlines()[-1])

    def peer(self, function: str, **arguments: object) -> Any:
        """Calls a function of peers.py in a process, since PyTorch holds GPU memory to its end."""
        output = self.run(
            sys.executable,
            BUNDLE / "peers.py",
            function,
            json.dumps({**arguments, "rehearsing": self.rehearsing}),
            # The bundle's C++ library must not replace PyTorch's.
            env={"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")},
        )
        return json.loads(re.findall(r"^Result: (.*)", output, re.MULTILINE)[-1])

    @contextlib.contextmanager
    def serve(self, name: str, *arguments: object) -> Iterator[Server]:
        """Starts `nybble serve` or a router."""
        with self.start(name, *arguments, "--grpc-port=0", "--port=0") as process:

            def address() -> list[str]:
                return re.findall(r"Ready: gRPC on (\S+) and", process.output())

            process.wait(self.program_seconds, until=address)
            if process.exit_code is not None:
                raise failure_of(process)
            yield Server(address()[0], process)

    def generate(
        self, server: Server, prompt: str, tokens: int, *flags: object, seconds: float | None = None
    ) -> Any:
        flags += ("--address", server.address, "--max-new-tokens", tokens, "--ignore-eos", "--json")
        output = self.run("nybble", "generate", *flags, prompt, seconds=seconds)
        return json.loads(output)["details"]
