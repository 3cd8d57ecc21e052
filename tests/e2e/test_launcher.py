"""`nybble serve`: bad input, stopping, and what is left afterwards.

Server and serve_error check each time that no process and no socket outlives the launcher.
"""

import os
import re
import signal
import socket
import stat
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from harness import (
    BIN_DIR,
    DISTILGPT2,
    Server,
    error_line,
    freeze,
    model_folder,
    run_nybble,
    serve_error,
    wait_until,
    web,
    write_tiny_config,
)
from harness.programs import LOG_LINE, environment


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--quantize", "int3"], ["--quantize", "int3", "int8, int4, nf4"]),
        (["--kv-cache-memory", "lots"], ["--kv-cache-memory", "512MiB"]),
        (["--shards", 2], ["--shards", "--num-shard"]),
        (["--num-shard", 5], ["--num-shard", "at most 4"]),
        (["--max-input-tokens", 4096], ["--max-input-tokens", "at most 2047"]),
        (["--model-id", "./no\nsuch"], ["no folder ./no\\nsuch"]),
    ],
)
def test_bad_flags(tiny_model, flags, words):
    line = serve_error(*tiny_model, *flags)
    assert all(word in line for word in words), line


def test_bad_variables(tiny_model):
    assert "NUM_SHARD" in serve_error(*tiny_model, env={"NUM_SHARD": "two"})
    assert "LOG_LEVEL" in serve_error(*tiny_model, env={"LOG_LEVEL": "loud"})


def test_bad_folders(tmp_path):
    assert "has no config.json" in serve_error("--model-id", tmp_path)
    write_tiny_config(tmp_path, model_type="mamba")
    assert "is a file" in serve_error("--model-id", tmp_path / "config.json")
    assert "mamba" in (line := serve_error("--model-id", tmp_path)) and "llama" in line


def test_busy_port(tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = serve_error(*tiny_model, "--grpc-port", port)
    assert f"{port} on 127.0.0.1 is already in use" in line and "--grpc-port" in line


def test_shards_that_find_the_same_fault_give_one_line(tmp_path):
    source = model_folder(DISTILGPT2)
    for name in ("config.json", "tokenizer.json"):
        (tmp_path / name).symlink_to(source / name)
    with (source / "model.safetensors").open("rb") as weights:
        (tmp_path / "model.safetensors").write_bytes(weights.read(1 << 20))
    assert "model.safetensors" in serve_error("--model-id", tmp_path, "--num-shard", 4)


def test_a_program_that_runs_alone_prints_its_own_error(tiny_model, tmp_path):
    line = error_line(run_nybble(*tiny_model, program="nybble-router"))
    assert line.startswith("nybble-router: error: --shard-uds-path")
    flags = ("--shard-uds-path", tmp_path / "s", "--rank", 1)
    assert "--rank" in error_line(run_nybble(*tiny_model, *flags, program="nybble-shard"))


def test_variables_reach_every_process(tiny_model):
    env = {"NUM_SHARD": 2, "KV_CACHE_DTYPE": "INT4", "QUANTIZE": "", "HOSTNAME": "127.0.0.2"}
    with Server(*tiny_model, env=env) as server:
        assert (len(server.info().shards), server.info().kv_cache_dtype) == (2, "int4")
        assert server.address.startswith("127.0.0.1:")
        (sockets,) = server.temp_dir.iterdir()
        assert stat.S_IMODE(sockets.stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["x" * 100, "a#b", "a?b", "a,b", "a%41"])
def test_a_temporary_folder_that_cannot_hold_sockets(tiny_model, tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("t") / name
    folder.mkdir()
    with Server(*tiny_model, env={"TMPDIR": folder}) as server:
        assert server.generate("a", max_new_tokens=1).details.generated_tokens == 1
    assert "--shard-uds-path" in serve_error(*tiny_model, "--shard-uds-path", folder / "s")


def test_a_router_refuses_a_shard_with_another_model(tiny_model, tmp_path_factory):
    other = write_tiny_config(tmp_path_factory.mktemp("t"), vocab_size=300)
    flags = (*tiny_model, "--shard-uds-path", other / "s", "--grpc-port=0", "--port=0")
    command = [BIN_DIR / "nybble-shard", *flags, "--model-id", other]
    with subprocess.Popen(command, env=environment()) as shard:
        try:
            line = error_line(run_nybble(*flags, program="nybble-router"))
        finally:
            shard.kill()
    assert "Shard 0 has llama with config checksum" in line and "--model-id" in line


def test_more_threads_than_the_system_gives(tiny_model, tmp_path_factory):
    if b"__asan_init" in (BIN_DIR / "nybble-shard").read_bytes():
        pytest.skip("AddressSanitizer cannot start under a limit on address space")
    flags = (
        *tiny_model,
        "--shard-uds-path",
        tmp_path_factory.mktemp("t") / "s",
        "--threads",
        "999",
    )
    limited = [
        "bash",
        "-c",
        'ulimit -s 8192 -v 2000000 && exec "$@"',
        "-",
        BIN_DIR / "nybble-shard",
    ]
    result = subprocess.run(
        [*limited, *flags], env=environment(), capture_output=True, text=True, timeout=60
    )
    assert "cannot start 999 threads" in error_line(result)


def test_the_start_up_report(tiny_model):
    flags = "--num-shard 2 --threads 3 --quantize int4 --kv-cache-dtype fp16 --kv-cache-memory 1MiB"
    with Server(*tiny_model, *flags.split(), "--max-total-tokens", 64) as server:
        log = server.log
    assert "Formats: weights int4, embedding and head int8, KV cache fp16" in log
    cpu = Path("/proc/cpuinfo").read_text()
    vectors = "AVX-512" if "avx512bw" in cpu else "AVX2" if "avx2" in cpu else "(NEON|SSE2)"
    # A layer's slice has 73,728 weights of 4.375 bits, the two tables 32,768 of 8.1875 bits, and
    # the five norms 640 floats. A page is 2 layers of 64 keys and values of 32 fp16 numbers.
    assert re.search(
        rf"Shard 1: cpu \({vectors}.*\), 2 threads; 2 query and 1 KV heads; "
        r"weights 114.0 KiB, KV cache 1.0 MiB, workspace \d",
        log,
    )
    assert "holds 4096 tokens; up to 64 sequences run at once" in log


def test_a_cached_model_starts_offline():
    commit = model_folder(DISTILGPT2).name
    with Server("--model-id", DISTILGPT2, env={"HF_HUB_OFFLINE": 1}) as server:
        assert server.info().model_sha == commit


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_foreground_group_stops_it_cleanly(tiny_model, how):
    if signal.getsignal(how) == signal.SIG_IGN and how == signal.SIGHUP:
        pytest.skip("the tests run under nohup")
    with Server(*tiny_model, "--num-shard", 2) as server:
        os.killpg(server.process.pid, how)  # As a terminal does.
        assert server.wait() == 0
        levels = {LOG_LINE.match(line)[1] for line in server.log.splitlines()}
        assert levels == {"INFO "}, server.log


@pytest.mark.parametrize("frozen", [False, True])
def test_nothing_outlives_a_killed_launcher(tiny_model, frozen):
    with Server(*tiny_model, "--num-shard", 2) as server:
        assert len(server.children) == 3
        for child in server.children if frozen else []:
            freeze(child)
        assert server.stop(signal.SIGKILL) == -signal.SIGKILL


@pytest.mark.parametrize("everyone", [False, True])
def test_sigterm_turns_unready_and_lets_open_requests_finish(tiny_model, everyone):
    fields = {"max_new_tokens": 300, "ignore_eos": True}
    with Server(*tiny_model, "--num-shard", 2) as server:
        expected = server.generate("a", **fields)
        processes = [server.process, *server.children] if everyone else [server.process]
        shards = server.shards
        freeze(shards[0])
        stream = server.stream("a", **fields)
        server.wait_for_requests(1)
        for process in processes:  # systemd signals them all.
            process.terminate()
        server.wait_for_log("Draining")

        assert [web.request(server, "GET", path).status for path in ("/health", "/live")] == [
            503,
            200,
        ]
        assert not server.is_serving()
        assert web.post(server, "/generate", inputs="a").status == 503
        shards[0].resume()
        assert [message.token for message in stream] == list(expected.details.tokens)
        assert server.wait() == 0
        assert " WARN " not in server.log


def test_every_thread_sleeps_when_idle(tiny_model):
    """A thread that spins is always runnable, however little of the CPU it is given."""
    with Server(*tiny_model, "--num-shard", 2, "--threads", 4) as server:
        server.generate("wake them", max_new_tokens=8)
        processes = [psutil.Process(server.process.pid), *server.children]

        def all_asleep():
            time.sleep(0.01)
            try:
                threads = [psutil.Process(t.id) for p in processes for t in p.threads()]
                return all(thread.status() == psutil.STATUS_SLEEPING for thread in threads)
            except psutil.NoSuchProcess:  # gRPC has retired a thread.
                return False

        wait_until(lambda: all(all_asleep() for _ in range(10)), "all threads stay asleep")
