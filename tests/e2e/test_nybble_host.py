"""nybble-host, beside a stand-in for nybble-shard."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from harness import ROOT, wait_until
from harness.container import Process

SHARD = """#!/bin/bash
trap 'kill $!; exit 0' TERM
sleep 600 &
echo "$$ $(printf '<%s>' "$@")"
wait
"""


@pytest.fixture
def host(tmp_path):
    (tmp_path / "nybble-shard").write_text(SHARD)
    (tmp_path / "nybble-shard").chmod(0o755)
    return shutil.copy(ROOT / "deploy/nybble-host.sh", tmp_path / "nybble-host")


def shards(running, starts):
    """From the arguments of each to its latest process id."""
    wait_until(lambda: running.log.count("<--rank") == starts, f"{starts} have started")
    lines = [line.split(" ", 1) for line in running.log.splitlines() if "<--rank" in line]
    return {arguments: int(pid) for pid, arguments in lines}


def test_restarts_only_the_shard_that_died(host):
    with Process(["env", "NYBBLE_HOST_HEALTHY_SECONDS=0", host, 1, 2, "--a b", ""]) as running:
        before = shards(running, 2)
        first, second = "<--a b><><--rank=2>", "<--a b><><--rank=3>"
        assert before.keys() == {first, second}
        os.kill(before[second], signal.SIGTERM)
        after = shards(running, 3)
        assert after[first] == before[first] and after[second] != before[second]
        running.process.terminate()
        assert running.process.wait(60) == 0
        assert not any(map(psutil.pid_exists, after.values()))


def test_gives_up_on_a_shard_that_dies_at_once(host):
    with Process([host, 0, 2]) as running:
        pids = shards(running, 2)
        os.kill(pids["<--rank=1>"], signal.SIGTERM)
        assert running.process.wait(60) == 1
        assert "error: shard 1 ended" in running.log
        assert not psutil.pid_exists(pids["<--rank=0>"])


@pytest.mark.parametrize("arguments", [[], ["0"], ["0", "0"], ["$(HOST_INDEX)", "2"], ["08", "1"]])
def test_shows_its_usage(host, arguments):
    result = subprocess.run([host, *arguments], capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith("Usage: nybble-host INDEX COUNT")
