"""Runs the packaged programs as a container would, without a container engine.

Bubblewrap gives each a read-only root with the host's /usr and little else. Neither the checkout
nor its environments are in it.
"""

import contextlib
import dataclasses
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil
import pytest

from harness.programs import BIN_DIR, ROOT, TIMEOUT_SECONDS

ENVIRONMENTS = (ROOT / ".env").resolve()
TOOLS = ENVIRONMENTS / "deploy-test/bin"

_DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", " ")
_BASE_STAGE = re.split(r"^FROM \S+ AS (?:base|cuda)$", _DOCKERFILE, flags=re.MULTILINE)[1]
ENTRYPOINT: list[str] = json.loads(re.findall(r"^ENTRYPOINT (.*)", _BASE_STAGE, re.MULTILINE)[0])
IMAGE_VARIABLES: dict[str, str] = dict(
    setting.split("=", 1)
    for line in re.findall(r"^ENV (.*)", _BASE_STAGE, re.MULTILINE)
    for setting in shlex.split(line)
)


def pack(output: Path, *options: str, programs: Path = BIN_DIR) -> Path:
    """Packs as `./run package` does, and returns the one thing that this put in `output`."""
    script = (ENVIRONMENTS / "package/bin/python", "-m", "deploy.packaging.archive")
    places = ("--programs", programs, "--prefix", ENVIRONMENTS / "build", "--output", output)
    command = list(map(str, [*script, *places, *options]))
    subprocess.run(command, cwd=ROOT, check=True, timeout=TIMEOUT_SECONDS)
    [result] = output.iterdir()
    return result


def skip_without_namespaces() -> None:
    result = Sandbox({}, own_network=True).run("/bin/true")
    if result.returncode != 0:
        pytest.skip(f"this system allows no user namespaces: {result.stderr.strip()}")


@dataclasses.dataclass
class Sandbox:
    """What a container sees. The keys of the mounts are paths inside it."""

    read_only: dict[str, Path]
    writable: dict[str, Path] = dataclasses.field(default_factory=dict)
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    user: int = 0
    own_network: bool = False
    own_processes: bool = True  # And users. Only root can do without.

    def command(self, *program: object) -> list[str]:
        options: list[object] = ["--die-with-parent", "--clearenv", "--chdir", "/"]
        if self.own_processes:
            options += ["--unshare-pid", "--as-pid-1", "--unshare-user", "--uid", self.user]
        if self.own_network:  # Docker too lets a container take port 80.
            options += ["--unshare-net", "--cap-add", "CAP_NET_BIND_SERVICE"]
        for folder in ("/usr", "/bin", "/lib", "/lib64", "/sys"):
            options += ["--ro-bind-try", folder, folder]
        for folder in map(str, (ROOT, ENVIRONMENTS)):
            if folder.startswith("/usr/"):
                options += ["--tmpfs", folder]
        options += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for kind, mounts in (("--bind", self.writable), ("--ro-bind", self.read_only)):
            for inside, outside in mounts.items():
                options += [kind, outside, inside]
        options += ["--remount-ro", "/"]
        sanitizers = {name: value for name, value in os.environ.items() if "SAN_OPTIONS" in name}
        for name, value in {"CUDA_VISIBLE_DEVICES": "", **sanitizers, **self.env}.items():
            options += ["--setenv", name, value]
        return list(map(str, [TOOLS / "bwrap", *options, "--", *program]))

    def run(self, *program: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.command(*program),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )


class Process:
    """Runs while the `with` block does. If that fails, the log is printed."""

    def __init__(self, command: Sequence[object]) -> None:
        self._command = list(map(str, command))

    def __enter__(self) -> Self:
        self._log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            process_group=0,
        )
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        if error_type is not None:
            print(self.log[-20_000:])
        self._log.close()

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text(errors="backslashreplace")

    def check_running(self) -> bool:
        assert self.process.poll() is None, self.log[-20_000:]
        return True


class Container(Process):
    """Takes the result of `Sandbox.command`."""

    @property
    def main(self) -> psutil.Process:
        [child] = psutil.Process(self.process.pid).children()
        return child

    def stop(self) -> int:
        self.main.terminate()
        return self.process.wait(TIMEOUT_SECONDS)
