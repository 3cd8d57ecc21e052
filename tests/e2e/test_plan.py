"""`nybble plan`, --quantize auto, and the refusal of what does not fit."""

import json
import re
import subprocess

import pytest

from harness import (
    BIN_DIR,
    EMULATED_BIN_DIR,
    SMOLLM2,
    Server,
    emulated_server,
    error_line,
    gguf_files,
    model_folder,
    run_nybble,
    serve_error,
    write_tiny_config,
)
from harness.kinds import KINDS, model_of
from harness.programs import environment
from mock_downloads import MODEL, NEEDED, sharded

pytest_plugins = ["mock_downloads"]

GIB = 1 << 30
LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LLAMA_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
LLAMA_8B |= {"max_position_embeddings": 1 << 20}
LLAMA_70B = LLAMA_8B | {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
LLAMA_70B |= {"num_attention_heads": 64}
QWEN_30B = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "head_dim": 128,
}
QWEN_30B |= {"num_attention_heads": 32, "num_key_value_heads": 4, "vocab_size": 151936}
QWEN_30B |= {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
QWEN_30B |= {"max_position_embeddings": 40960}

GPU_SHAPE = {"head_dim": 64, "num_attention_heads": 6, "num_key_value_heads": 6}
ON_GPUS = ("--max-batch-prefill-tokens", 16, "--max-concurrent-requests", 1)
ON_GPUS += ("--disable-fast-paths", "cublas,graphs")


def plan(*flags, env=None, programs=BIN_DIR):
    command = [programs / "nybble", "plan", "--json", *map(str, flags)]
    done = subprocess.run(command, env=environment(env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_allocates(server, planned):
    info = server.info()
    assert len(info.shards) == len(planned["shards"])
    for held, shard in zip(info.shards, planned["shards"], strict=True):
        total = held.weight_bytes + held.workspace_bytes + held.kv_cache_bytes
        print(f"planned {shard['device_bytes']}, allocated {total}")
        assert shard["device_bytes"] == pytest.approx(total, rel=0.02)
        assert shard["weight_bytes"] == pytest.approx(held.weight_bytes, rel=0.02)
    assert planned["kv_cache_tokens"] == pytest.approx(info.kv_cache_tokens, rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_the_cpu_allocates_what_was_planned(tmp_path, kind):
    for flags in (
        (),
        ("--quantize", "q4", "--num-shard", 3, "--kv-cache-dtype", "int4"),
        ("--quantize", "int8", "--shard-shares", "2,1", "--kv-host-memory", "8MiB")
        + (("--resident-experts", 3) if kind != "dense" else ()),
    ):
        model = (*model_of(kind, tmp_path), "--max-concurrent-requests", 8, *flags)
        with Server(*model) as server:
            assert_allocates(server, plan(*model))


@pytest.mark.parametrize("weights", ["none", "int4", pytest.param("q4", marks=pytest.mark.full)])
def test_the_config_alone_gives_a_trained_models_size(tmp_path, weights):
    (tmp_path / "config.json").write_bytes((model_folder(SMOLLM2) / "config.json").read_bytes())
    flags = ("--quantize", weights, "--kv-cache-memory", "64MiB")
    planned = plan(tmp_path, *flags)
    assert planned["sizes_are_estimates"]
    with Server("--model-id", SMOLLM2, *flags) as server:
        assert_allocates(server, planned)


@pytest.mark.needs_cuda
def test_unequal_gpus_hold_more_than_twice_the_smaller(tmp_path):
    """Of 96 and 48 MiB, half is left for the driver. Equal shards would need 17 MiB of 16."""
    model = model_of("dense", tmp_path, **GPU_SHAPE, hidden_size=128, intermediate_size=21504)
    flags = (*model, *ON_GPUS, "--max-total-tokens", 1024)
    machine = {"SIMT_MEMORY_MIB": 96, "SIMT_LATER_MEMORY_MIB": 48, "SIMT_MULTIPROCESSORS": 1}
    with emulated_server(*flags, memory_mib=96, later_memory_mib=48, multiprocessors=1) as server:
        first, second = server.info().shards
        assert first.weight_bytes / second.weight_bytes == pytest.approx(2, rel=0.15)
        assert re.findall(r"(\d) KV heads", server.log) == ["4", "2"]
        assert_allocates(server, plan(*flags, env=machine, programs=EMULATED_BIN_DIR))
        assert_allocates(server, plan(*flags, "--gpus", "96MiB,48MiB"))
        assert len(server.generate([1], max_new_tokens=1).details.tokens) == 1
    equal = serve_error(*flags, "--shard-shares", "1,1", env=machine, programs=EMULATED_BIN_DIR)
    assert re.search(r"it fits with --shard-shares 6\d,3\d$", equal)


@pytest.mark.needs_cuda
def test_auto_serves_its_plan_and_names_the_flags_that_keep_it(tmp_path):
    model = model_of("hybrid", tmp_path, **GPU_SHAPE, num_experts=256, moe_intermediate_size=256)
    flags = (*model, *ON_GPUS, "--max-total-tokens", 512)
    planned = plan(*flags, "--gpus", "64MiB")
    assert planned["weight_format"] == "q4" and planned["host_weight_bytes"] > 0
    with emulated_server(
        *flags, "--quantize", "AUTO", "-q", "modelopt", gpus=1, memory_mib=64, multiprocessors=1
    ) as server:
        assert_allocates(server, planned)
        pinned = server.wait_for_log(r"Plan: (.*); give these flags")[1].split()
        assert pinned == " ".join(planned["flags"]).replace("=", " ").split()
        assert len(server.generate([1], max_new_tokens=2, ignore_eos=True).details.tokens) == 2
    assert plan(*flags, *pinned, "--gpus", "64MiB")["shards"] == planned["shards"]


def test_auto_leaves_a_model_that_fits_as_it_is(tiny_model):
    with Server(*tiny_model, env={"QUANTIZE": "auto"}) as server:
        assert server.info().weight_format == "fp16"
        assert "Plan: --quantize none --kv-cache-dtype int8;" in server.log


# Llama 8B has 15 GiB of weights, or 4.1 in q4. A token takes 67 KiB in int8, and 35 in int4.
@pytest.mark.parametrize(
    ("config", "gpus", "tokens", "weights", "cache", "on_host"),
    [
        (LLAMA_8B, "24GiB", 32768, "fp16", "int8", ""),
        (LLAMA_8B, "16GiB", 32768, "int8", "int8", ""),
        (LLAMA_8B, "11GiB", 32768, "q6", "int8", ""),
        (LLAMA_8B, "7GiB", 32768, "q4", "int4", ""),
        (LLAMA_8B, "12GiB", 500_000, "q4", "int8", "cache"),
        (LLAMA_70B, "2x16GiB", 512, "q3", "int8", ""),
        (QWEN_30B, "24GiB", 32768, "q5", "int8", ""),
        (QWEN_30B, "12GiB", 32768, "q4", "int8", "weight"),
    ],
)
def test_auto_takes_the_gpu_then_the_host_then_fewer_bits(
    tmp_path, config, gpus, tokens, weights, cache, on_host
):
    hardware = ("--gpus", gpus, "--host-memory", "64GiB")
    planned = plan(write_tiny_config(tmp_path, **config), *hardware, "--max-total-tokens", tokens)
    assert (planned["weight_format"], planned["kv_cache_dtype"]) == (weights, cache)
    assert planned["max_total_tokens"] == tokens
    for tier in ("cache", "weight"):
        assert (planned[f"host_{tier}_bytes"] > 0) == (tier == on_host)


def test_auto_keeps_what_other_flags_fix(tmp_path):
    model = (write_tiny_config(tmp_path, **LLAMA_8B), "--gpus", "20GiB")
    planned = plan(*model, "--kv-cache-dtype", "fp16")
    assert (planned["weight_format"], planned["kv_cache_dtype"]) == ("int8", "fp16")
    assert plan(*model, "--kv-cache-dtype", "auto", env={"MODEL_ID": "/other"}) == plan(*model)


def test_a_fixed_head_is_named_where_other_formats_would_fit(tmp_path):
    model = (write_tiny_config(tmp_path, **LLAMA_8B), "--gpus", "8GiB")
    assert "without --quantize-head" in error_line(
        run_nybble("plan", *model, "--quantize-head=int8")
    )
    assert plan(*model)["shards"][0]["device_bytes"] <= 8 * GIB


def test_shares_by_memory_never_hold_less_than_equal_ones(tmp_path):
    """By memory, one of the larger GPUs would get three of the eight KV heads."""
    model = (write_tiny_config(tmp_path, **LLAMA_8B), "--gpus", "2x80GiB,2x60GiB")
    equal = plan(*model, "--shard-shares", "1,1,1,1")
    assert plan(*model)["kv_cache_tokens"] >= equal["kv_cache_tokens"]


def test_the_table_gives_the_bandwidth_limit_and_marks_estimates(tmp_path):
    model = (write_tiny_config(tmp_path, **LLAMA_8B), "--gpus", "24 gib + 12 GiB")
    planned = plan(*model[:2], "80GiB", "--gpu-bandwidth", "1500GB/s")
    # A token reads all of the 8.03 billion weights but the embedding's 0.53.
    assert planned["decoding_limit"] == pytest.approx(1500 / (2 * 7.505), rel=0.01)
    table = run_nybble("plan", *model).stdout
    assert re.search(r"Weights +fp16 +int8 +q4 +q3\n", table)
    assert re.search(r"GPU 1: weights +~", table) and "~ marks an estimate" in table
    assert re.search(r"\nC: --quantize q4 --kv-cache-dtype int8 --shard-shares 67,33\n", table)


@pytest.mark.parametrize("sizes", [[12], [24], [24, 12], [80] * 4], ids=str)
def test_every_published_config(test_data, sizes):
    """A dense model cannot use the host for weights, so these need about so many GiB of GPUs."""
    too_large = {"Llama-3.1-70B-Instruct-FP8": 70, "Gemma-4-31B-IT-NVFP4": 21}
    too_large |= {"Qwen3.6-27B-NVFP4": 19, "Qwen3.5-27B": 13, "gemma-3": 13}
    hardware = ("--gpus", ",".join(f"{size}GiB" for size in sizes), "--host-memory", "256GiB")
    folders = sorted((test_data / "configs").iterdir())
    assert len(folders) >= 15
    for folder in folders:
        result = run_nybble("plan", folder, *hardware, "--json")
        if sum(sizes) < too_large.get(folder.name, 0):
            assert re.search("too little; no plan fits.* more memory", error_line(result)), folder
            continue
        assert result.returncode == 0, (folder, result.stderr)
        planned = json.loads(result.stdout)
        for shard, size in zip(planned["shards"], sizes, strict=True):
            assert 0 < shard["weight_bytes"] < shard["device_bytes"] <= size * GIB, folder
        assert planned["host_weight_bytes"] + planned["host_cache_bytes"] <= 256 * GIB
        assert planned["max_total_tokens"] >= 32768 and planned["sequences"] >= 1, folder


def test_a_config_that_keeps_some_modules_in_floats_counts_them(tmp_path):
    def weight_bytes(**settings):
        quantization = {"quant_method": "modelopt", "quant_algo": "FP8", **settings}
        folder = write_tiny_config(tmp_path, **LLAMA_8B, quantization_config=quantization)
        return plan(folder, "--gpus", "80GiB")["shards"][0]["weight_bytes"]

    mlp = 3 * 4096 * 14336
    whole = weight_bytes()
    for patterns, layers in [
        (["model.layers.1.mlp*", "mtp.layers.2*", 7], 1),
        (["model.language_model.layers.*.mlp"], 32),
        (["re:.*mlp\\..*_proj$", "re:.*self_attn.q$"], 32),
    ]:
        assert weight_bytes(ignore=patterns) - whole == pytest.approx(layers * mlp, rel=0.03)


def large_files(hub):
    return [r.path for r in hub.requests if r.at_cdn and "range" not in r.headers]


@pytest.mark.parametrize("files", [NEEDED, sharded("a.safetensors", "b.safetensors")])
def test_no_weights_are_downloaded_for_a_plan_or_for_a_refusal(hub, env, files):
    huge = {"model_type": "llama", **LLAMA_70B, "num_hidden_layers": 800}
    tokenizer = (model_folder(SMOLLM2) / "tokenizer.json").read_bytes()
    hub.publish(files | {"config.json": json.dumps(huge).encode(), "tokenizer.json": tokenizer})
    assert plan(MODEL, "--gpus", "16x80GiB", env=env)["weight_format"] == "int8"
    assert re.search("does not fit.*TiB for weights", serve_error(MODEL, env=env))
    assert large_files(hub) == []


def test_a_gguf_on_the_hub_is_planned_from_its_headers(hub, env, tmp_path):
    types = dict.fromkeys(["ffn_up", "ffn_gate", "attn_q", "attn_k", "attn_v"], "Q4_K")
    types |= dict.fromkeys(["ffn_down", "attn_output", "token_embd", "output"], "Q6_K")
    llama = gguf_files.llama().gguf.with_random_blocks(types)
    llama.write(tmp_path / "parts/tiny-Q4_K_M.gguf", tensors_per_part=12)
    parts = sorted((tmp_path / "parts").iterdir())
    hub.publish({part.name: part.read_bytes() for part in parts})
    remote, local = plan(f"{MODEL}:Q4_K_M", env=env), plan(parts[0])
    assert large_files(hub) == []
    assert remote["sizes_are_estimates"] and not local["sizes_are_estimates"]
    expected = local["shards"][0]["weight_bytes"]
    assert remote["shards"][0]["weight_bytes"] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        (
            QWEN_30B,
            ("--quantize", "q4"),
            "GiB too little; for \\d+ tokens, it fits with --resident-experts \\d+$",
        ),
        (
            LLAMA_8B,
            ("--quantize", "none"),
            "GiB too little; for \\d+ tokens, it fits with --quantize int8$",
        ),
        (
            LLAMA_70B,
            ("--quantize-head", "int8"),
            "with that head, the nearest.* needs .* more memory; without --quantize-head",
        ),
        (
            LLAMA_70B,
            (),
            "too little; no plan fits, and the nearest, with --quantize q3 .* needs 1\\d",
        ),
        (
            QWEN_30B,
            ("--quantize", "int8", "--host-experts", "--host-memory", "20GiB"),
            "the host needs 2\\d.* for experts.* little; .* it fits with --quantize q4 --resident",
        ),
        (
            LLAMA_8B,
            ("--max-total-tokens", 1 << 20, "--host-memory", "1GiB"),
            "too little; for \\d+ tokens, it fits with .*--max-total-tokens 262144$",
        ),
    ],
)
def test_a_refusal_gives_the_shortfall_and_the_nearest_plan(tmp_path, config, flags, cause):
    model = (write_tiny_config(tmp_path, **config), "--gpus", "12.5GiB", "--host-memory", "64GiB")
    line = error_line(run_nybble("plan", *model, *flags))
    assert re.search(cause, line), line
    if advice := re.search("it fits with (.*)", line):
        assert plan(*model, *flags, *advice[1].split())["sequences"] >= 1


def test_a_server_refuses_a_host_tier_beyond_its_memory(tmp_path):
    mixture = write_tiny_config(
        tmp_path, **QWEN_30B | {"hidden_size": 16384, "moe_intermediate_size": 16384}
    )
    flags = ("--model-id", mixture, "--load-format", "dummy", "--resident-experts", 1)
    assert re.search(
        "the host needs .* for experts.* too little; no plan fits", serve_error(*flags)
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("plan", "--gpus", "24"), "such as 24GiB,12GiB"),
        (("plan", "--gpus", "0x24GiB"), "such as 24GiB,12GiB"),
        (("plan", "--host-memory", "64"), "such as 64GiB"),
        (("plan", "--gpus", "24GiB", "--num-shard", 2), "2 shards need a GPU each"),
        (("plan", "--gpus", "24GiB", "--device", "cpu"), "contradicts"),
        (("plan", "--gpus", "24GiB"), "have 32 channels, and on a GPU they need 64"),
        (("serve", "--quantize", "auto", "--quantize-head", "int8"), "leave out --quantize-head"),
        (("host", "--quantize", "auto", "--shard-addresses", "a:1"), "flags that `nybble plan"),
    ],
)
def test_names_a_bad_flag(tiny_model, arguments, cause):
    assert cause in error_line(run_nybble(*arguments, *tiny_model))
