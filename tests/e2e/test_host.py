"""`nybble host`, which keeps the shards of one host running."""

import contextlib

import pytest

from harness import BIN_DIR, Server, error_line, run_nybble, wait_until, web
from harness.server import free_ports, lone_router


@pytest.fixture
def flags(tiny_model):
    addresses = ",".join(f"127.0.0.1:{port}" for port in free_ports(4))
    secret = ("--shard-secret", "a secret of some length")
    return (*tiny_model, "--shard-addresses", addresses, *secret, "--shard-timeout", 3)


@contextlib.contextmanager
def host(*flags):
    with contextlib.closing(Server(*flags, command=[BIN_DIR / "nybble", "host"])) as running:
        running.start()
        yield running


def test_restarts_only_the_shard_that_died_or_froze(flags):
    with (
        host("--shards-per-host", 2, *flags) as first,
        host("--host-index=1", "--shards-per-host=2", *flags) as second,
        lone_router(*flags) as router,
    ):
        expected = router.generate("a", max_new_tokens=20)
        others = [*first.shards, second.shards[0]]
        for count, fault in enumerate(["kill", "suspend"], 1):
            getattr(second.shards[1], fault)()
            assert router.generate("a", max_new_tokens=20) == expected
            wait_until(lambda count=count: web.restarts(router) == count, "it has recovered")
        second.wait_for_log("Restarting shard 3.*was silent for 3s")
        assert [*first.shards, second.shards[0]] == others
        assert [first.stop(), second.stop()] == [0, 0]


def test_ends_if_a_shard_cannot_load(flags):
    result = run_nybble("host", "--shards-per-host=2", *flags, "--kv-host-memory", "100TiB")
    assert "has available" in error_line(result)


def test_names_flags_that_do_not_fit(flags):
    assert "--host-index" in error_line(run_nybble("host", "--host-index=$(HOST_INDEX)", *flags))
    result = run_nybble("host", "--host-index=2", "--shards-per-host=2", *flags)
    assert "at least 6 --shard-addresses, and there are 4" in error_line(result)
