"""Each architecture, as a small random checkpoint that transformers wrote, against transformers."""

import functools
import json
import random
import shutil

import pytest
import safetensors.torch
import torch
import transformers

from harness import EMULATED_BIN_DIR, SMOLLM2, Server, model_folder, reference

TOKENS = 300
VOCAB_SIZE = 331
IDS = random.Random(0).choices(range(VOCAB_SIZE), k=TOKENS)

LLAMA = {
    "hidden_size": 96,
    "intermediate_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
FALCON = {
    "hidden_size": 6 * 64,
    "ffn_hidden_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
}
LINEAR = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 128,
}
PHI3 = LLAMA | {
    "hidden_size": 3 * 96,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "head_dim": 96,
}

# A name, a model type, its settings, and a change to them that the comparison must notice.
MODELS = {
    "llama-yarn": (
        "llama",
        LLAMA | {"rope_parameters": YARN, "max_position_embeddings": 512},
        {"rope_parameters": YARN | {"beta_fast": 8.0}},
    ),
    "llama-linear": (
        "llama",
        LLAMA | {"rope_parameters": LINEAR},
        {"rope_parameters": LINEAR | {"factor": 3.9}},
    ),
    "mistral": ("mistral", LLAMA | {"sliding_window": 70}, {"sliding_window": 71}),
    "qwen2": (
        "qwen2",
        LLAMA | {"use_sliding_window": True, "sliding_window": 50, "max_window_layers": 1},
        {"layer_types": ["sliding_attention"] * 2},
    ),
    "qwen3": ("qwen3", LLAMA | {"tie_word_embeddings": True}, {"rms_norm_eps": 0.1}),
    "phi3": ("phi3", PHI3 | {"sliding_window": 200}, {"sliding_window": 199}),
    "falcon-7b": ("falcon", FALCON, {"activation": "silu"}),
    "falcon-40b": (
        "falcon",
        FALCON | {"new_decoder_architecture": True, "num_kv_heads": 2},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 11000.0}},
    ),
    "falcon-11b": (
        "falcon",
        FALCON
        | {"new_decoder_architecture": True, "num_kv_heads": 3, "num_ln_in_parallel_attn": 1},
        {"activation": "silu"},
    ),
    "falcon-rw": (
        "falcon",
        FALCON | {"alibi": True, "bias": True, "multi_query": False, "parallel_attn": False},
        {"alibi": False},
    ),
}


@pytest.fixture(scope="module", autouse=True)
def exact_alibi():
    """transformers rounds the bias to bf16 even for an fp32 model, and drifts with length."""
    falcon = transformers.models.falcon.modeling_falcon
    bloom = transformers.models.bloom.modeling_bloom
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(falcon, "build_alibi_tensor", bloom.build_alibi_tensor)
        yield


def save_random(folder, model_type, settings):
    torch.manual_seed(0)
    special = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=VOCAB_SIZE, **special, **settings
    )
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    # At the default scale attention is nearly uniform, and a model passes even without positions.
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.normal_(mean=1.0 if name.endswith("weight") else 0.0, std=0.2)
        else:
            weight.normal_(std=1.3 * weight.shape[1] ** -0.5)
    model.half().save_pretrained(folder)
    vocabulary = {f"t{i}": i for i in range(VOCAB_SIZE)}
    tokenizer = json.loads((model_folder(SMOLLM2) / "tokenizer.json").read_text())
    tokenizer["added_tokens"] = []
    tokenizer["model"] |= {"vocab": vocabulary, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return functools.cache(
        lambda name: save_random(tmp_path_factory.mktemp(name), *MODELS[name][:2])
    )


@functools.cache
def expected(folder):
    return of_the_text(reference.load(folder), TOKENS)


def of_the_text(model, length):
    return reference.of_the_text(reference.logprobs(model, IDS[:length]), IDS[:length])


def served(folder, *flags, length=TOKENS, **options):
    return reference.served(folder, IDS[:length], *flags, **options)


def agree(actual, wanted):
    errors = (actual - wanted).abs()
    print(f"log-probabilities differ by at most {errors.max():.5f}, on average {errors.mean():.5f}")
    return errors.max() <= 0.05 and errors.mean() <= 0.005


@pytest.mark.parametrize("shards", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_matches_transformers(folders, name, shards):
    flags = ("--num-shard", shards, "--max-batch-prefill-tokens", 90)
    assert agree(served(folders(name), *flags), expected(folders(name)))


@pytest.mark.skipif(not EMULATED_BIN_DIR.exists(), reason="this build has no CUDA back end")
@pytest.mark.parametrize("name", ["mistral", "qwen3", "phi3", "falcon-40b", "falcon-rw"])
def test_matches_transformers_on_two_emulated_gpus(folders, name):
    flags = ("--max-batch-prefill-tokens", 90, "--max-concurrent-requests", 1)
    # Sums in bf16 would hide a small mistake. test_ptx_server.py bounds what they add.
    flags += ("--disable-fast-paths", "bf16-all-reduce")
    actual = served(folders(name), "--device", "cuda", *flags, programs=EMULATED_BIN_DIR)
    assert agree(actual, expected(folders(name)))


@pytest.mark.parametrize("name", MODELS)
def test_the_comparison_would_notice_a_wrong_setting(folders, name):
    wrong = reference.load(folders(name), **MODELS[name][2])
    assert not agree(of_the_text(wrong, TOKENS), expected(folders(name)))


def test_the_comparison_would_notice_falcons_heads_in_another_order(folders):
    model = reference.load(folders("falcon-40b"))
    for layer in model.transformer.h:
        heads = layer.self_attention.query_key_value.weight.view(10, -1)
        heads.copy_(heads[[0, 1, 2, 6, 8, 3, 4, 5, 7, 9]])  # As if queries, keys, values.
    assert not agree(of_the_text(model, TOKENS), expected(folders("falcon-40b")))


@pytest.mark.parametrize("name", MODELS)
def test_greedy_decoding_matches_transformers(folders, name):
    with Server("--model-id", folders(name), "--kv-cache-dtype", "fp16") as server:
        tokens = server.generate(IDS[:120], max_new_tokens=90, ignore_eos=True).details.tokens
    ids = [token.id for token in tokens]
    logprobs = reference.logprobs(reference.load(folders(name)), IDS[:120] + ids)[119:-1]
    assert agree(torch.tensor([token.logprob for token in tokens]), logprobs.amax(-1))


@pytest.mark.parametrize("scaling", ["linear", "dynamic"])
def test_the_rope_flags_scale_as_transformers_does(tmp_path, scaling):
    folder = save_random(tmp_path, "llama", LLAMA | {"max_position_embeddings": 64})
    rope = {"rope_type": scaling, "rope_theta": 1e4, "factor": 3.0}
    # transformers fixes a dynamic scaling by the length of the text, which is the limit here.
    logprobs = reference.logprobs(reference.load(folder, rope_parameters=rope), IDS[:192])
    actual = served(folder, "--rope-scaling", scaling, "--rope-factor", 3, length=191)
    assert agree(actual, reference.of_the_text(logprobs, IDS[:191]))
    assert not agree(actual, served(folder, "--max-total-tokens", 192, length=191))


def rewrite(source, folder, config, rename=lambda name: name):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    renamed = {rename(name): tensor for name, tensor in tensors.items()}
    safetensors.torch.save_file(renamed, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("falcon-40b", {"model_type": "RefinedWeb", "n_head_kv": 2}),
        ("falcon-7b", {"model_type": "RefinedWebModel", "multi_query": True}),
    ],
)
def test_reads_the_first_falcon_configs(folders, tmp_path, name, keys):
    config = keys | {"n_embed": 6 * 64, "n_layer": 2, "n_head": 6, "parallel_attn": True}
    config |= {"vocab_size": VOCAB_SIZE, "ffn_hidden_size": 136}
    assert agree(served(rewrite(folders(name), tmp_path, config)), expected(folders(name)))


def test_reads_the_first_yi_checkpoints(tmp_path):
    llama = save_random(tmp_path / "llama", "llama", LLAMA)
    config = json.loads((llama / "config.json").read_text()) | {"model_type": "Yi"}

    def rename(name):
        return name.replace("input_layernorm", "ln1").replace("post_attention_layernorm", "ln2")

    assert agree(served(rewrite(llama, tmp_path / "yi", config, rename)), expected(llama))
