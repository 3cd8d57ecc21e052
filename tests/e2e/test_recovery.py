"""Streams that outlive the failure of a shard, and what happens when it does not come back."""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import types

import grpc
import psutil
import pytest
import safetensors.numpy

from harness import (
    BIN_DIR,
    DISTILGPT2,
    Server,
    chaos,
    error_line,
    freeze,
    model_folder,
    run_nybble,
    wait_until,
    web,
    write_tiny_config,
)
from harness.programs import TIMEOUT_SECONDS, environment, only_error_line
from harness.server import lone_router, lone_shard

FIELDS = {"max_new_tokens": 200, "ignore_eos": True, "do_sample": True, "seed": 1}


@pytest.fixture
def sockets():
    with tempfile.TemporaryDirectory() as folder:
        yield ("--shard-uds-path", f"{folder}/shard")


def tokens_of(stream):
    return [message.token for message in stream]


def health(server):
    return [web.request(server, "GET", path).status for path in ("/health", "/live")]


def test_streams_end_bit_identical_through_random_kills_and_freezes(tiny_model):
    with Server(*tiny_model, *chaos.FLAGS) as server:
        assert chaos.survive(server, faults=6, seed=1) >= chaos.STREAMS
        assert web.restarts(server) >= 6
        assert server.info().load.kv_pages_used == 0


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("kills", [True, False])
def test_only_the_shard_that_failed_is_replaced(tiny_model, rank, kills):
    with Server(*tiny_model, "--num-shard", 2, "--shard-timeout", 3) as server:
        expected = tokens_of(server.stream("a", **FIELDS))
        before = server.shards
        freeze(before[rank])
        stream = server.stream("a", **FIELDS)
        if kills:
            server.wait_for_requests(1)
            before[rank].kill()
        assert tokens_of(stream) == expected
        assert [old == new for old, new in zip(before, server.shards, strict=True)] == [
            rank != 0,
            rank != 1,
        ]
        cause = "was ended by signal 9" if kills else "was silent for 3s"
        server.wait_for_log(f"Restarting shard {rank}: shard {rank} {cause}")


def computing_thread(shard):
    def computing():  # The first thread has only loaded the model.
        return [t.id for t in shard.threads() if t.id != shard.pid and t.user_time >= 0.1]

    wait_until(computing, "it computes")
    (busiest,) = computing()
    return busiest


def hold_until_its_process_ends(thread):
    ptrace, seize, interrupt, stopped_too = ctypes.CDLL(None).ptrace, 0x4206, 0x4207, 0x40000000
    if ptrace(seize, thread, None, None) != 0:
        pytest.skip("this system lets no test stop one thread")
    ptrace(interrupt, thread, None, None)

    def has_ended():
        changed, status = os.waitpid(thread, stopped_too | os.WNOHANG)
        return changed != 0 and not os.WIFSTOPPED(status)

    wait_until(has_ended, "the shard ends itself")


@pytest.mark.parametrize("between_steps", [False, True])
def test_a_shard_that_answers_pings_but_whose_thread_hangs_ends_itself(tmp_path, between_steps):
    # The prompt is one long step of short layers, so the thread is stopped inside it.
    folder = write_tiny_config(tmp_path, num_hidden_layers=64, max_position_embeddings=4096)
    flags = ("--model-id", folder, "--load-format", "dummy", "--max-batch-prefill-tokens", 2048)
    with Server(*flags, "--threads", 1, "--step-timeout", 2) as server:
        stream = server.stream([1] * 2048, max_new_tokens=2, ignore_eos=True)
        thread = computing_thread(server.shards[0])
        if between_steps:
            list(stream)
        hold_until_its_process_ends(thread)
        server.wait_for_log("Restarting shard 0: a step has made no progress in 2s")
        if between_steps:
            stream = server.stream("a", max_new_tokens=2, ignore_eos=True)
        assert len(list(stream)) == 2


def test_requests_queue_while_a_shard_is_away_and_the_wrong_one_is_named(
    tiny_model, sockets, tmp_path
):
    flags = (*tiny_model, *sockets)
    with lone_shard(*flags) as first, lone_router(*flags) as router:
        expected = tokens_of(router.stream("a", **FIELDS))
        assert health(router) == [200, 200] and router.is_serving()
        first.process.kill()
        wait_until(
            lambda: health(router) == [503, 200] and not router.is_serving(), "it is unready"
        )
        stream = router.stream("a", **FIELDS)
        router.wait_for_requests(1)

        with lone_shard(*flags, "--model-id", write_tiny_config(tmp_path, vocab_size=300)):
            router.wait_for_log("Shard 0 has llama with config checksum")
        with lone_shard(*flags, "--kv-cache-dtype", "int2"):
            router.wait_for_log("The shards now have .* int2 cache, and had .* int8 cache")
        with lone_shard(*flags):
            assert tokens_of(stream) == expected
            wait_until(lambda: health(router) == [200, 200] and router.is_serving(), "it is ready")


def test_past_the_deadline_clients_are_told_and_the_server_exits(tmp_path):
    flags = ("--model-id", write_tiny_config(tmp_path), "--load-format", "dummy")
    with Server(*flags, "--recovery-timeout", 3) as server:
        (tmp_path / "config.json").unlink()
        server.shards[0].kill()
        with pytest.raises(grpc.RpcError) as failure:
            server.generate("a")
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
        assert "--recovery-timeout" in failure.value.details()
        assert server.wait() == 1
        line = only_error_line(server.log)
        assert "have not come back in 3s" in line and "config.json" in line
        assert "Restarting shard 0 in 1s" in server.log


def test_the_launcher_restarts_a_killed_router_over_the_same_shards(tiny_model):
    with Server(*tiny_model, "--num-shard", 2) as server:
        expected = web.post(server, "/generate", inputs="a", parameters=FIELDS).json()
        shards = server.shards
        server.router.kill()
        server.http_address = server.wait_for_log(r"(?s)Restarting the router.* HTTP on (\S+)")[1]
        assert web.post(server, "/generate", inputs="a", parameters=FIELDS).json() == expected
        assert server.shards == shards


def test_a_second_router_takes_over_when_the_first_leaves(tiny_model, sockets):
    flags = (*tiny_model, *sockets, "--num-shard", 2)
    with lone_shard(*flags, "--rank", 0) as shard, lone_shard(*flags, "--rank", 1):
        with lone_router(*flags) as first, contextlib.closing(lone_router(*flags)) as second:
            second.start()
            expected = web.post(first, "/generate", inputs="a", parameters=FIELDS).json()
            assert "Ready" not in second.log
            assert first.stop() == 0
            second.http_address = second.wait_for_log(r"HTTP on (\S+)")[1]
            assert web.post(second, "/generate", inputs="a", parameters=FIELDS).json() == expected
            assert shard.stop() == 0
        assert not os.path.lexists(sockets[1] + "-0")


def test_a_waiting_router_does_not_take_the_shards_during_a_recovery(tiny_model, sockets):
    flags = (*tiny_model, *sockets, "--num-shard", 2)
    with contextlib.ExitStack() as running:
        running.enter_context(lone_shard(*flags, "--rank", 0))
        shard = running.enter_context(lone_shard(*flags, "--rank", 1))
        first = running.enter_context(lone_router(*flags, "--recovery-timeout", 30))
        second = running.enter_context(contextlib.closing(lone_router(*flags)))
        second.start()
        expected = tokens_of(first.stream("a", **FIELDS))
        for _ in range(4):
            shard.close()
            shard = running.enter_context(lone_shard(*flags, "--rank", 1))
            assert tokens_of(first.stream("a", **FIELDS)) == expected
        assert "Ready" not in second.log


def test_a_shard_that_keeps_dying_while_idle_is_restarted_with_pauses(tiny_model):
    with Server(*tiny_model) as server:
        for count in (1, 2, 3):
            server.shards[0].kill()
            wait_until(lambda count=count: web.restarts(server) == count, "it is back")
        assert "Restarting shard 0 in 1s" in server.log


def test_the_pauses_end_once_a_request_has_been_answered(tiny_model):
    with Server(*tiny_model, "--num-shard", 2) as server:
        for count in range(4):
            server.shards[count % 2].kill()
            wait_until(lambda n=count: server.log.count("Restarting") > n, "it has been noticed")
            server.generate("a", max_new_tokens=1)
        assert re.findall(r"Restarting shard \d( in)?", server.log) == [""] * 4


def test_recovers_after_a_cleaner_has_removed_the_sockets(tiny_model):
    with Server(*tiny_model, "--num-shard", 2, "--recovery-timeout", 60) as server:
        expected = tokens_of(server.stream("a", **FIELDS))
        survivor, victim = server.shards
        [folder] = server.temp_dir.iterdir()
        shutil.rmtree(folder)
        victim.kill()
        assert tokens_of(server.stream("a", **FIELDS)) == expected
        assert server.shards[0] == survivor
        assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0] * 3


def test_ends_if_the_folder_of_the_sockets_is_no_longer_private(tiny_model):
    with Server(*tiny_model) as server:
        [folder] = server.temp_dir.iterdir()
        folder.chmod(0o777)
        assert server.wait() == 1
        assert "no longer private" in only_error_line(server.log)


def test_a_router_that_dies_during_a_drain_is_a_failure(long_model):
    with Server(*long_model) as server:
        stream = server.stream("a", ignore_eos=True)
        next(stream)
        server.process.terminate()
        server.wait_for_log("Draining")
        server.router.kill()
        assert server.wait() == 1
        assert "WARN  nybble: Any open requests are lost" in server.log
        assert "the router was ended by signal 9" in only_error_line(server.log)


@pytest.mark.parametrize("reads_at_last", [False, True])
def test_a_log_that_nobody_reads_stops_neither_requests_nor_the_exit(tiny_model, reads_at_last):
    command = [BIN_DIR / "nybble", "serve", *tiny_model, "--port=0", "--grpc-port=0"]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = next(line for line in process.stderr if "Ready: " in line)
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)  # Some 20 lines.
            server = types.SimpleNamespace(http_address=ready.split()[-1])
            for _ in range(100):
                reply = web.post(server, "/generate", inputs="a", parameters={"max_new_tokens": 1})
                assert reply.status == 200
            process.terminate()
            if reads_at_last:
                assert process.stderr.read().count("outcome=length") == 100
            assert process.wait(TIMEOUT_SECONDS) == 0
        finally:
            process.kill()


def test_a_restarted_router_has_a_deadline_too(tmp_path):
    flags = ("--model-id", write_tiny_config(tmp_path), "--load-format", "dummy")
    with Server(*flags, "--recovery-timeout", 3, "--shard-timeout", 600) as server:
        freeze(server.shards[0])
        server.router.kill()
        server.wait_for_log("Restarting the router")
        assert server.wait() == 1
        assert "has not become ready in 3s" in only_error_line(server.log)


def test_a_fine_tune_with_the_same_config_is_not_mixed_in(sockets, tmp_path):
    base = model_folder(DISTILGPT2)
    tuned = shutil.copytree(base, tmp_path / "tuned")
    tensors = safetensors.numpy.load_file(base / "model.safetensors")
    tensors[next(name for name in tensors if name.endswith("h.3.mlp.c_fc.weight"))] *= 1.01
    safetensors.numpy.save_file(tensors, tuned / "model.safetensors")
    flags = (*sockets, "--model-id", base)
    with lone_shard(*flags) as first, lone_router(*flags) as router:
        first.process.kill()
        with lone_shard(*flags, "--model-id", tuned):
            router.wait_for_log("The shards now have other weights")
    flags += ("--num-shard", 2)
    with lone_shard(*flags), lone_shard(*flags, "--rank", 1, "--model-id", tuned):
        result = run_nybble(*flags, "--port=0", "--grpc-port=0", program="nybble-router")
        assert "Shard 1 has other weights than shard 0" in error_line(result)


def test_a_drain_waits_for_a_response_that_is_being_read(tiny_model):
    with Server(*tiny_model) as server, contextlib.closing(web.connect(server)) as connection:
        connection.request("POST", "/tokenize", json.dumps({"inputs": "a" * 400_000}))
        response = connection.getresponse()
        server.process.terminate()
        server.wait_for_log("Draining")
        time.sleep(1)
        assert len(json.load(response)) == 400_000
        assert server.wait() == 0


def in_own_network(test_name):
    """Runs the test again where it may make links. Returns False in that inner run."""
    if os.environ.get("NYBBLE_IN_OWN_NETWORK"):
        return False
    unshare = ["unshare", "--user", "--map-root-user", "--net"]
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    if not shutil.which("ip", path=path) or subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("this system has no `ip`, or no network namespaces")
    command = [*unshare, sys.executable, "-m", "pytest", "-q", f"{__file__}::{test_name}"]
    env = os.environ | {"NYBBLE_IN_OWN_NETWORK": "1", "PATH": path}
    subprocess.run(command, env=env, timeout=TIMEOUT_SECONDS, check=True)
    return True


def test_a_stream_goes_on_after_the_link_between_hosts_was_cut(tiny_model, request):
    if in_own_network(request.node.name):
        return

    def ip(command, prefix=()):
        subprocess.run([*prefix, "ip", *command.split()], check=True)

    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as host:
        wait_until(lambda: psutil.Process(host.pid).name() == "cat", "the second host exists")
        there = ["nsenter", f"--net=/proc/{host.pid}/ns/net"]
        ip(f"link add name near type veth peer name far netns {host.pid}")
        for link, address, prefix in [("near", "192.0.2.1", ()), ("far", "192.0.2.2", there)]:
            ip(f"address add {address}/24 dev {link}", prefix)
            ip(f"link set {link} up", prefix)
            ip("link set lo up", prefix)
        flags = (*tiny_model, "--shard-addresses", "192.0.2.2:7000,192.0.2.2:7001")
        flags += ("--shard-secret", "a secret of some length", "--shard-timeout", 2)
        with (
            lone_shard(*flags, "--rank", 0, prefix=there) as first,
            lone_shard(*flags, "--rank", 1, "--hostname", "0.0.0.0", prefix=there) as second,
            lone_router(*flags) as router,
        ):
            fields = FIELDS | {"max_new_tokens": 2000}
            expected = tokens_of(router.stream("a", **fields))
            stream = router.stream("a", **fields)
            head = next(stream)
            ip("link set far down", there)
            router.wait_for_log("requests wait up to")
            time.sleep(1)
            ip("link set far up", there)
            assert tokens_of([head, *stream]) == expected
            wait_until(lambda: web.restarts(router) == 1, "the group has formed again")
            assert [shard.stop(signal.SIGINT) for shard in (first, second)] == [0, 0]
