"""Mixtures of experts: files, formats and bits. test_architectures.py has their arithmetic."""

import functools
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import tokenizers
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from harness import (
    GRANITE_MOE,
    PTX_BIN_DIR,
    Server,
    chaos,
    model_folder,
    output_bits,
    reference,
    serve_error,
    web,
    write_tiny_config,
)
from harness.families import MODELS, VOCAB_SIZE, save_random
from harness.routing import without_near_ties

IDS = random.Random(0).choices(range(VOCAB_SIZE), k=120)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return functools.cache(
        lambda name: save_random(tmp_path_factory.mktemp(name), *MODELS[name][:2])
    )


def tensors_of(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


def rewritten(source, folder, tensors, **settings):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


@pytest.mark.parametrize("name", ["granite-moe", "mixtral", "qwen3-moe", "glm4-moe"])
def test_the_names_and_stacks_of_transformers_5_give_the_same_bits(folders, tmp_path, name):
    stacked = save_random(tmp_path, *MODELS[name][:2], save_original_format=False)
    assert tensors_of(stacked).keys() != tensors_of(folders(name)).keys()
    flags = ("--num-shard", 3, "--quantize", "int4")
    first, second = (reference.in_process(f, IDS, *flags) for f in (stacked, folders(name)))
    assert torch.equal(first, second)


def test_stacks_in_a_pytorch_file_give_the_same_bits(folders, tmp_path):
    source = folders("granite-moe")
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").unlink()
    tensors = {
        k: t.mT.contiguous().mT if t.dim() == 3 else t for k, t in tensors_of(source).items()
    }
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    assert torch.equal(reference.in_process(tmp_path, IDS), reference.in_process(source, IDS))


def median_kl(expected, actual):
    """Rounding sends a few tokens to other experts, and those would decide a mean."""
    return (expected.exp() * (expected - actual)).sum(-1).median()


@pytest.mark.parametrize("name", ["granite-moe", "gpt-oss", "gemma4-moe"])
def test_rounds_experts_at_load_as_the_manual_defines_and_leaves_the_router(folders, name):
    floats = reference.logprobs(reference.load(folders(name)), IDS)
    rounded = reference.logprobs(reference.load_quantized(folders(name), 4, 8), IDS)
    actual = reference.in_process(folders(name), IDS, "--num-shard", 2, "--quantize", "int4")
    assert median_kl(rounded, actual) < median_kl(floats, rounded) / 10


@pytest.fixture(scope="module")
def mxfp4(folders, tmp_path_factory):
    """A gpt-oss with random codes, and the same model in floats as transformers decodes them."""
    source, generator = folders("gpt-oss"), torch.Generator().manual_seed(0)
    coded, floats = tensors_of(source), tensors_of(source)
    for name in [name for name in floats if name.endswith("_proj")]:
        experts, inputs, outputs = coded.pop(name).shape
        shape = experts, outputs, inputs // 32
        least = 122 if name.endswith("gate_up_proj") else 116
        draw = functools.partial(torch.randint, dtype=torch.uint8, generator=generator)
        blocks, scales = draw(256, (*shape, 16)), draw(least, least + 3, shape)
        coded |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        floats[name] = convert_moe_packed_tensors(blocks, scales).half().contiguous()
    settings = {"quantization_config": {"quant_method": "mxfp4"}}
    return (
        rewritten(source, tmp_path_factory.mktemp("coded"), coded, **settings),
        rewritten(source, tmp_path_factory.mktemp("floats"), floats),
    )


@pytest.mark.parametrize("shards", [1, 2, 3])
def test_mxfp4_gives_the_weights_that_transformers_decodes(mxfp4, shards):
    coded, floats = mxfp4
    expected = reference.logprobs(reference.load(floats), IDS)
    int4 = reference.logprobs(reference.load_quantized(floats, 4, None), IDS)
    actual = reference.in_process(coded, IDS, "--num-shard", shards)
    assert median_kl(expected, actual) < median_kl(expected, int4) / 100


@pytest.mark.needs_cuda
@pytest.mark.parametrize(
    ("capability", "shards"), [(90, 3), pytest.param(75, 2, marks=pytest.mark.full)]
)
def test_mxfp4_on_the_compiled_ptx_matches_transformers(mxfp4, capability, shards):
    """Two shards split each expert, and each of three holds only some experts."""
    coded, floats = mxfp4
    model = reference.load(floats)
    prompt = without_near_ties(model, IDS[:80])
    flags = ("--model-id", coded, "--num-shard", shards, "--kv-cache-dtype", "fp16")
    flags += ("--max-batch-prefill-tokens", 48, "--max-concurrent-requests", 1)
    flags += ("--device", "cuda", "--disable-fast-paths", "bf16-all-reduce")
    env = {"SIMT_CAPABILITY": capability, "SIMT_GPUS": shards}
    with Server(*flags, env=env, programs=PTX_BIN_DIR) as server:
        details = server.generate(
            prompt, max_new_tokens=4, ignore_eos=True, decoder_input_details=True
        ).details
        assert "Self-test passed" in server.log and "Self-test: " not in server.log
    tokens = [*details.prefill, *details.tokens]
    ids = [token.id for token in tokens]
    expected = reference.of_the_text(reference.logprobs(model, ids), ids)
    errors = (torch.tensor([token.logprob for token in tokens[1:]]) - expected).abs()
    print(f"log-probabilities differ by at most {errors.max():.5f}, on average {errors.mean():.5f}")
    assert errors.max() <= 0.05 and errors.mean() <= 0.005


def test_mxfp4_keeps_its_size_and_lets_the_other_layers_be_quantized(mxfp4):
    def weight_bytes(folder, *flags):
        with Server("--model-id", folder, *flags) as server:
            return server.info().shards[0].weight_bytes

    coded, floats = mxfp4
    weights = sum(t.numel() for name, t in tensors_of(floats).items() if name.endswith("_proj"))
    assert weight_bytes(floats) - weight_bytes(coded) == weights * (16 - 4.25) / 8
    assert weight_bytes(coded, "--quantize", "int8") < weight_bytes(coded)


def test_names_an_mxfp4_scale_that_is_nan(mxfp4, tmp_path):
    tensors = tensors_of(mxfp4[0])
    tensors["model.layers.1.mlp.experts.down_proj_scales"][2, 5, 1] = 255
    error = serve_error("--model-id", rewritten(mxfp4[0], tmp_path, tensors))
    assert "layers.1.mlp.experts.down_proj[2] is NaN" in error


@pytest.mark.parametrize("shards", [1, 3])
def test_names_an_expert_that_is_missing_or_unknown(folders, tmp_path, shards):
    def error(name, tensors, **settings):
        folder = rewritten(folders(name), tmp_path / name, tensors, **settings)
        return serve_error("--model-id", folder, "--num-shard", shards)

    tensors = tensors_of(folders("mixtral"))
    expert = "model.layers.1.block_sparse_moe.experts"
    weight = tensors.pop(f"{expert}.5.w3.weight")
    assert f"has no tensor {expert}.5.w3.weight" in error("mixtral", tensors)
    tensors |= {f"{expert}.{index}.w3.weight": weight.clone() for index in (5, 7)}
    assert f"has a tensor {expert}.7.w3.weight" in error("mixtral", tensors)

    tensors = tensors_of(folders("granite-moe"))
    stack = "model.layers.0.block_sparse_moe.output_linear.weight"
    tensors[stack] = tensors[stack][:6].clone()
    assert f"{stack} stacks 6 experts, but config.json gives 7" in error("granite-moe", tensors)


def test_skips_the_prediction_layer_of_glm(folders, tmp_path):
    source = folders("glm4-moe")
    tensors = tensors_of(source) | {"model.layers.3.eh_proj.weight": torch.ones(96, 192)}
    rewritten(source, tmp_path, tensors)
    assert torch.equal(reference.in_process(tmp_path, IDS), reference.in_process(source, IDS))
    rewritten(source, tmp_path, tensors, num_nextn_predict_layers=0)
    assert "layers.3.eh_proj" in serve_error("--model-id", tmp_path)


@pytest.mark.parametrize(
    "name",
    ["Qwen3-30B-A3B", "Qwen3-235B-A22B-FP8", "Mixtral-8x7B-v0.1", "gpt-oss-20b", "gemma-4-26B-A4B"],
)
def test_published_configs_start_with_one_small_layer(test_data, tmp_path, name):
    config = json.loads((test_data / "configs" / name / "config.json").read_text())
    text = config.get("text_config", config)
    # The experts keep their widths. The rest is cut only to save time.
    text |= {"num_hidden_layers": 1, "layer_types": ["full_attention"], "vocab_size": 512}
    text |= {key: 2 for key in text if key.endswith(("experts", "experts_per_tok"))}
    text["hidden_size"] = min(text["hidden_size"], 2880)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with Server("--model-id", tmp_path, "--load-format", "dummy", "--num-shard", 4) as server:
        assert len(server.generate(IDS[:9], max_new_tokens=2, ignore_eos=True).details.tokens) == 2


@pytest.fixture
def tiny_mixture(tmp_path):
    experts = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 96}
    folder = write_tiny_config(tmp_path, model_type="qwen3_moe", norm_topk_prob=True, **experts)
    return "--model-id", folder, "--load-format", "dummy"


@pytest.mark.parametrize("formats", [(), ("--quantize", "int4", "--num-shard", 2)], ids=str)
def test_load_chunks_threads_and_drafts_change_no_bit(tiny_mixture, formats):
    choose = random.Random(1)
    prompts = [choose.choices(range(256), k=choose.randint(1, 90)) * 3 for _ in range(12)]

    def answer(server, prompt):
        return output_bits(server.generate(prompt, max_new_tokens=60, ignore_eos=True))

    with Server(*tiny_mixture, *formats, "--threads", 1) as server:
        alone = [answer(server, prompt) for prompt in prompts]
    flags = ("--threads", 6, "--max-batch-prefill-tokens", 37, "--speculate", 4)
    with Server(*tiny_mixture, *formats, *flags) as server, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(functools.partial(answer, server), prompts)) == alone
        assert [answer(server, prompt) for prompt in prompts] == alone
        assert web.metrics(server)["nybble_accepted_tokens_total"] > 0


def test_the_death_of_a_shard_changes_no_bit(tiny_mixture):
    with Server(*tiny_mixture, *chaos.FLAGS) as server:
        assert chaos.survive(server, faults=1, seed=0) > 0


@pytest.mark.full
def test_the_trained_granite_matches_transformers(test_data):
    folder = model_folder(GRANITE_MOE)
    text = (test_data / "wikitext2-test.txt").read_text("utf-8")[:3000].replace("<unk>", "thing")
    ids = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids[:256]
    expected = reference.logprobs(reference.load(folder), ids)
    for shards in (1, 2, 3):
        actual = reference.in_process(folder, ids, "--num-shard", shards)
        errors = reference.of_the_text(actual - expected, ids).abs()
        print(f"{shards} shards: at most {errors.max():.4f}, on average {errors.mean():.5f}")
        # Among 24 layers, some token always has two experts nearly tied.
        assert errors.quantile(0.95) <= 0.05 and errors.mean() <= 0.005
