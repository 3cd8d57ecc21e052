"""The prefix cache on disk: what comes back, what must not, and disks that misbehave."""

import contextlib
import json
import os
import random
import shutil
import stat
import time

import pytest

from harness import Server, output_bits, serve_error, wait_until, web, write_tiny_config

IDS = random.Random(0).choices(range(256), k=700)
CACHED = 640
REQUEST = {"max_new_tokens": 20, "ignore_eos": True}
HYBRID = {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
WINDOWS = {"model_type": "gemma2", "num_hidden_layers": 2, "sliding_window": 100}


def flags_for(tmp_path, *flags, **config):
    folder = tmp_path / "model"
    folder.mkdir(exist_ok=True)
    write_tiny_config(folder, **{"max_position_embeddings": 4096, "head_dim": 64} | config)
    model = ("--model-id", folder, "--load-format", "dummy")
    return (*model, "--kv-disk-path", tmp_path / "kv", *flags)


def entries(tmp_path):
    return sorted((tmp_path / "kv").glob("*/*"))


def ask(server, prompt=IDS, **fields):
    """Returns the bits of the answer and the tokens that were cached, once all is written."""
    reply = server.generate(prompt, **REQUEST, **fields)
    web.wait_for_disk(server)
    return output_bits(reply), reply.details.cached_tokens


def ask_anew(*flags, **fields):
    with Server(*flags) as server:
        return ask(server, **fields)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ({}, ("--kv-cache-dtype", "fp16")),
        (WINDOWS, ("--kv-cache-dtype", "k8v4", "--num-shard", 2)),
        (HYBRID, ("--kv-cache-dtype", "int4", "--num-shard", 2, "--quantize", "int4")),
    ],
    ids=["llama", "windows", "hybrid"],
)
def test_comes_back_after_a_shards_death_and_a_restart(tmp_path, config, flags):
    flags = flags_for(tmp_path, *flags, **config)
    with Server(*flags) as server:
        bits, cached = ask(server)
        assert cached == 0
        server.shards[-1].kill()
        wait_until(lambda: web.restarts(server) == 1, "the shards are back")
        assert ask(server) == (bits, CACHED)
    assert ask_anew(*flags, "--threads", 3, "--max-batch-prefill-tokens", 33) == (bits, CACHED)


def test_comes_back_after_eviction(tmp_path):
    with Server(*flags_for(tmp_path, "--kv-cache-memory", "1MiB", **HYBRID)) as server:
        bits, _ = ask(server)
        for seed in range(1, server.info().kv_cache_tokens // len(IDS) + 3):
            ask(server, random.Random(seed).choices(range(256), k=len(IDS)))
        assert web.metrics(server)["nybble_kv_disk_reads_total"] == 0
        assert ask(server) == (bits, CACHED)
        assert web.metrics(server)["nybble_kv_disk_reads_total"] >= CACHED // 64


def test_an_entry_serves_only_the_setting_and_the_tenant_that_made_it(tmp_path):
    flags = flags_for(tmp_path)
    bits, _ = ask_anew(*flags)
    for change in [
        ("--quantize", "int8"),
        ("--quantize-head", "int4"),
        ("--dtype", "bfloat16"),
        ("--kv-cache-dtype", "int4"),
        ("--rope-factor", 2),
        ("--num-shard", 2),
    ]:
        assert ask_anew(*flags, *change)[1] == 0, change
    with Server(*flags) as server:
        assert ask(server, user="another")[1] == 0
        assert ask(server) == (bits, CACHED)
    assert ask_anew(*flags_for(tmp_path, rms_norm_eps=1e-3))[1] == 0


def test_settings_of_quantization_outside_the_config_count_too(tmp_path, test_data):
    released = test_data / "released/14887d5/gptq-8bit-asymmetric-act-order"
    model = shutil.copytree(released, tmp_path / "model", copy_function=shutil.copyfile)
    config = json.loads((model / "config.json").read_text()) | {"max_position_embeddings": 1024}
    settings = config.pop("quantization_config")
    (model / "config.json").write_text(json.dumps(config))
    flags = ("--model-id", model, "--kv-disk-path", tmp_path / "kv")
    for version, cached in [("gptq", 0), ("gptq_v2", 0), ("gptq", CACHED)]:
        (model / "quantize_config.json").write_text(
            json.dumps(settings | {"checkpoint_format": version})
        )
        assert ask_anew(*flags, prompt=[id % 100 for id in IDS])[1] == cached


def test_a_stop_waits_for_the_last_snapshot(tmp_path):
    large = {
        "linear_num_value_heads": 256,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
    }
    flags = flags_for(tmp_path, **HYBRID | large)
    with Server(*flags) as server:
        tokens = server.generate(IDS[:300], max_new_tokens=24, ignore_eos=True).details.tokens
        assert server.stop() == 0
    assert ask_anew(*flags, prompt=IDS[:300] + [token.id for token in tokens])[1] == 320


def test_a_long_conversations_old_snapshots_make_way_for_its_new_ones(tmp_path):
    large = {"linear_num_value_heads": 8, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    flags = flags_for(tmp_path, "--kv-disk-size", "6MiB", **HYBRID | large)
    text = IDS * 4
    with Server(*flags) as server:
        for length in range(300, 2001, 100):
            ask(server, text[:length])
    assert ask_anew(*flags, prompt=text[:2000])[1] == 1984


def test_only_its_owner_can_read_it(tmp_path):
    ask_anew(*flags_for(tmp_path))
    paths = [entries(tmp_path)[0].parent, *entries(tmp_path)]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


def flip_a_bit(path, _):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda path, _: os.truncate(path, path.stat().st_size // 2),
        lambda path, other: shutil.copyfile(other, path),
    ],
    ids=["flipped", "truncated", "foreign"],
)
def test_a_damaged_entry_is_a_miss_and_is_written_again(tmp_path, damage):
    flags = flags_for(tmp_path, "--num-shard", 2, "--kv-cache-dtype", "fp16")
    bits, _ = ask_anew(*flags, prompt=IDS[: CACHED + 1])
    damage(*entries(tmp_path)[:2])
    with Server(*flags) as server:
        again, cached = ask(server, IDS[: CACHED + 1])
        assert again == bits and cached < CACHED
        assert "is damaged" in server.log
    assert ask_anew(*flags, prompt=IDS[: CACHED + 1]) == (bits, CACHED)


def test_two_servers_share_a_folder_and_keep_it_under_its_size(tmp_path):
    flags = flags_for(tmp_path, "--kv-disk-size", "4MiB", "--kv-cache-dtype", "fp16")
    (tmp_path / "kv").mkdir()
    (tmp_path / "kv/notes.txt").write_text("Not the cache's.")
    with Server(*flags) as one, Server(*flags) as other:
        written = set()
        for seed in range(12):
            prompt = random.Random(seed).choices(range(256), k=len(IDS))
            writer, reader = (one, other) if seed % 2 else (other, one)
            bits, _ = ask(writer, prompt)
            assert ask(reader, prompt) == (bits, CACHED)
            sizes = {(path, path.stat().st_size) for path in entries(tmp_path)}
            assert sum(size for _, size in sizes) <= 4 << 20
            written |= sizes
    assert sum(size for _, size in written) > 6 << 20
    assert (tmp_path / "kv/notes.txt").exists()


def test_a_kill_during_writes_leaves_a_usable_cache(tmp_path):
    flags = flags_for(tmp_path, "--num-shard", 2, "--max-batch-prefill-tokens", 64)
    prompt = IDS * 5
    with Server(*flags[:4], *flags[6:]) as server:
        bits, _ = ask(server, prompt)
    with Server(*flags) as server:
        stream = server.stream(prompt, **REQUEST)
        wait_until(lambda: len(entries(tmp_path)) > 8, "entries are being written")
        os.killpg(server.process.pid, 9)
        for child in server.children:
            child.kill()
        server.process.wait()
        stream.cancel()
    again, cached = ask_anew(*flags, prompt=prompt)
    assert again == bits and cached > 0


def test_a_disk_that_vanishes_is_logged_and_used_again_when_it_returns(tmp_path):
    with Server(*flags_for(tmp_path)) as server:
        ask(server)
        shutil.rmtree(tmp_path / "kv")
        (tmp_path / "kv").touch()
        ask(server, IDS[::-1])
        assert "Cache on disk: cannot make" in server.log
        (tmp_path / "kv").unlink()
        ask(server, IDS[::-1])
        assert len(entries(tmp_path)) >= CACHED // 64


@pytest.mark.full
def test_a_disk_that_hangs_is_logged_and_stalls_no_stream(tmp_path):
    flags = flags_for(tmp_path)
    bits, _ = ask_anew(*flags)
    pipes = entries(tmp_path)
    for path in pipes:  # Opening one of these waits for a writer.
        path.unlink()
        os.mkfifo(path)
    with Server(*flags) as server:
        waiting = server.stream(IDS, **REQUEST)
        time.sleep(0.2)
        assert server.generate(IDS[:9], **REQUEST).details.tokens
        assert not waiting.done()
        assert len(list(waiting)) == REQUEST["max_new_tokens"]
        assert output_bits(server.generate(IDS, **REQUEST)) == bits
        assert "has not answered" in server.log
        for path in pipes:
            with contextlib.suppress(OSError):
                os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))


def test_refuses_a_folder_that_cannot_be_made_and_a_cache_that_is_off(tmp_path):
    assert "--prefix-caching" in serve_error(*flags_for(tmp_path, "--prefix-caching", "false"))
    (tmp_path / "kv").touch()
    assert "--kv-disk-path: cannot write to" in serve_error(*flags_for(tmp_path))
