"""A `nybble serve` process, from its start to the proof that nothing of it is left."""

import contextlib
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import grpc
import psutil

from harness.api import pb, pb_grpc
from harness.programs import (
    BIN_DIR,
    EMULATED_BIN_DIR,
    TIMEOUT_SECONDS,
    environment,
    only_error_line,
)

Prompt = str | Sequence[int]


def wait_until(condition: Callable[[], object], what: str, timeout: float = 60) -> None:
    """Polls for something that must happen. The timeout only turns a hang into a failure."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)


def freeze(process: psutil.Process) -> None:
    """A process runs on until one of its threads has taken the signal."""
    process.suspend()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED, "the process has stopped")


def _request(prompt: Prompt, fields: Mapping[str, object]) -> Any:
    parameters = pb.Parameters(**fields)
    if isinstance(prompt, str):
        return pb.GenerateRequest(inputs=prompt, parameters=parameters)
    return pb.GenerateRequest(input_ids=pb.TokenIds(ids=prompt), parameters=parameters)


def output_bits(response: Any) -> bytes:
    """A GenerateResponse, so that floats compare bit for bit, less how much of it was cached."""
    copy = pb.GenerateResponse.FromString(response.SerializeToString())
    copy.details.ClearField("cached_tokens")
    return bytes(copy.SerializeToString())


class Server:
    """Serves on free ports while the `with` block runs.

    Leaving the block stops the server and checks that it exits with 0, unless the test has taken
    the exit code itself with `wait` or `stop`. `command` may also be a router or a shard alone.
    """

    address: str  # HOST:PORT, for gRPC.
    http_address: str
    channel: Any
    stub: Any

    def __init__(
        self,
        *flags: object,
        env: Mapping[str, object] | None = None,
        programs: Path = BIN_DIR,
        command: Sequence[object] = (),
    ) -> None:
        command = command or [programs / "nybble", "serve"]
        self._command = [*map(str, command), "--grpc-port", "0", *map(str, flags)]
        self._env = {"PORT": 0, **(env or {})}
        self._lines: list[str] = []
        self._log_ended = False
        self._log_changed = threading.Condition()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.start()
        try:
            ready = self.wait_for_log(r"Ready: gRPC on (\S+) and HTTP on ([^\s\"]+)")
        except BaseException:
            self.close()
            raise
        self.address, self.http_address = ready.groups()
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self.channel = self._cleanup.enter_context(grpc.insecure_channel(self.address, options))
        self.stub = pb_grpc.GenerationStub(self.channel)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is not None:
                print(self.log)
            elif self.process.returncode is None:
                self.channel.close()
                assert self.stop(signal.SIGINT) == 0, self.log
        finally:
            self.close()

    def start(self) -> None:
        """Starts without waiting for the Ready line. Pair it with `close`."""
        self.temp_dir = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.process = subprocess.Popen(
            self._command,
            env=environment({"TMPDIR": self.temp_dir, **self._env}),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._cleanup.close()

    def _read_log(self) -> None:
        assert self.process.stderr is not None
        with self.process.stderr as stream:
            for line in stream:
                with self._log_changed:
                    self._lines.append(line.decode(errors="backslashreplace"))
                    self._log_changed.notify_all()
        with self._log_changed:
            self._log_ended = True
            self._log_changed.notify_all()

    @property
    def log(self) -> str:
        """What all of its processes have written to standard error so far."""
        with self._log_changed:
            return "".join(self._lines)

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        regex = re.compile(pattern, re.MULTILINE)
        with self._log_changed:
            self._log_changed.wait_for(
                lambda: self._log_ended or regex.search(self.log), TIMEOUT_SECONDS
            )
        match = regex.search(self.log)
        assert match, f"no {pattern!r} in the log:\n{self.log}"
        return match

    @property
    def url(self) -> str:
        return f"http://{self.http_address}"

    @property
    def children(self) -> list[psutil.Process]:
        """The router and the shards."""
        return list(psutil.Process(self.process.pid).children())

    @property
    def router(self) -> psutil.Process:
        return next(child for child in self.children if child.name() == "nybble-router")

    @property
    def shards(self) -> list[psutil.Process]:
        """By rank."""
        shards = [child for child in self.children if child.name() == "nybble-shard"]
        return sorted(shards, key=lambda shard: int(shard.cmdline()[1].removeprefix("--rank=")))

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.wait()

    def wait(self) -> int:
        """Returns the exit code, having checked that no process and no socket is left."""
        code = self.process.wait(TIMEOUT_SECONDS)
        # Every process of the group holds the log open, so its end proves that all are gone.
        self._reader.join(60)
        assert self._log_ended, f"a process outlived nybble serve:\n{self.log}"
        assert not list(self.temp_dir.iterdir())
        return code

    def generate(self, prompt: Prompt, *, timeout: float = TIMEOUT_SECONDS, **fields: Any) -> Any:
        """Takes text or token ids, and the fields of Parameters. Returns a GenerateResponse."""
        return self.stub.Generate(_request(prompt, fields), timeout=timeout)

    def stream(self, prompt: Prompt, *, timeout: float = TIMEOUT_SECONDS, **fields: Any) -> Any:
        """Returns the call: an iterator of GenerateStreamResponse that has `cancel()`."""
        return self.stub.GenerateStream(_request(prompt, fields), timeout=timeout)

    def tokenize(self, text: str, **fields: Any) -> list[int]:
        request = pb.TokenizeRequest(inputs=text, **fields)
        return [token.id for token in self.stub.Tokenize(request, timeout=TIMEOUT_SECONDS).tokens]

    def info(self) -> Any:
        return self.stub.Info(pb.InfoRequest(), timeout=TIMEOUT_SECONDS)

    def is_serving(self) -> bool:
        """By gRPC's health check, whose answer has the status in field 1."""
        reply = self.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60)
        assert reply in (b"\x08\x01", b"\x08\x02")
        return bool(reply == b"\x08\x01")

    def prompt_logprobs(self, ids: Sequence[int], **fields: Any) -> list[float]:
        """Of each token but the first."""
        details = self.generate(ids, max_new_tokens=1, decoder_input_details=True, **fields).details
        return [token.logprob for token in details.prefill[1:]]

    def wait_for_requests(self, count: int) -> None:
        def reached() -> bool:
            load = self.info().load
            return bool(load.queued_requests + load.running_requests == count)

        wait_until(reached, f"the server has {count} requests")

    @contextlib.contextmanager
    def abandoned_work(self) -> Iterator[None]:
        """Checks that what the block started is dropped, not run to its end, and leaves no page."""
        steps = self.info().load.steps
        yield
        self.wait_for_requests(0)
        info = self.info()
        assert info.load.kv_pages_used == 0
        assert info.load.steps - steps < info.max_total_tokens // 2


def emulated_server(*flags: object, **machine: object) -> Server:
    """A server on emulated GPUs, less the self-test, which takes seconds there.

    `machine` sets the variables of tests/simt/machine.h: `gpus=1` stands for SIMT_GPUS=1.
    """
    env = {f"SIMT_{name.upper()}": value for name, value in machine.items()}
    return Server(*flags, "--skip-self-test", env=env, programs=EMULATED_BIN_DIR)


@contextlib.contextmanager
def lone_shard(*flags: object, prefix: Sequence[object] = (), **options: Any) -> Iterator[Server]:
    """A nybble-shard that nobody restarts. It may still be loading."""
    shard = Server(*flags, command=[*prefix, BIN_DIR / "nybble-shard"], **options)
    shard.start()
    try:
        yield shard
    finally:
        shard.close()


def lone_router(*flags: object, **options: Any) -> Server:
    return Server(*flags, command=[BIN_DIR / "nybble-router"], **options)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as sockets:
        bound = [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in bound]


def serve_error(
    *flags: object, env: Mapping[str, object] | None = None, programs: Path = BIN_DIR
) -> str:
    """Runs a `nybble serve` that must fail and leave nothing behind. Returns its one error line."""
    server = Server(*flags, env=env, programs=programs)
    server.start()
    try:
        server.wait_for_log(r"Ready: gRPC on|: error: ")
        assert "Ready: gRPC on" not in server.log, server.log
        assert server.wait() == 1, server.log
        return only_error_line(server.log)
    finally:
        server.close()
