"""Starts programs, waits for them within time limits, and leaves nothing of them behind."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

POLL_SECONDS = 0.05


class TimedOut(Exception):
    """There was no answer in time, so nothing is known about its being right."""


class Deadline:
    """The end of the whole run, which a signal can bring forward."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._reason = "the run's time was up"

    def seconds_left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def end_now(self, reason: str) -> None:
        self._reason = reason
        self._end = 0

    def check(self) -> None:
        if self.seconds_left() == 0:
            raise TimedOut(self._reason)


def session_members(session: int) -> list[int]:
    """The processes of a session that still have a thread, and so may still hold a GPU."""
    members = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # It has just ended.
            # The fields of proc_pid_stat(5) that follow the name.
            fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            state, its_session, threads = fields[0], int(fields[3]), int(fields[17])
            if its_session == session and (state != b"Z" or threads > 1):
                members.append(int(pid))
    return members


class Process:
    """A program that writes to a log, in a session of its own.

    A process group would be too narrow, since `nybble serve` gives each child a group of its own.
    """

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], log: Path, deadline: Deadline
    ) -> None:
        deadline.check()
        self.log = log
        self._name = Path(command[0]).name
        self._deadline = deadline
        self._start = time.monotonic()
        with log.open("w") as file:
            self._popen = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        # Popen.wait with a time limit polls, which would add up to 50 ms to a timed request.
        self._ended = threading.Event()
        threading.Thread(target=self._reap, daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        return self._popen.returncode

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait(self, seconds: float, until: Callable[[], object] = lambda: False) -> None:
        """Waits for the program's end, or for `until` to hold. `seconds` count from its start."""
        while not self._ended.wait(POLL_SECONDS) and not until():
            overdue = time.monotonic() - self._start > seconds
            self._deadline.check()
            if overdue:
                raise TimedOut(f"{self._name} took over {seconds:.0f} s")

    def ask_to_stop(self) -> None:
        self._popen.terminate()
        self._ended.wait(min(5, self._deadline.seconds_left()))

    def kill_session(self) -> None:
        """Also waits for the GPU's memory to be free, unless a process is stuck in the driver."""
        give_up = time.monotonic() + min(20, self._deadline.seconds_left()) + 1
        while members := session_members(self._popen.pid):
            for pid in members:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if time.monotonic() > give_up:
                return
            time.sleep(POLL_SECONDS)

    def _reap(self) -> None:
        self._popen.wait()
        self._ended.set()
