"""/v1/embeddings, against transformers' hidden states of a model saved as Qwen3-Embedding is."""

import base64
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import tokenizers
import torch
import transformers

from harness import Server, emulated_server, families, freeze, run_nybble, wait_until, web
from harness.embedding_files import add_pooling

END = "<|endoftext|>"
TEXTS = ["A", "Which river flows through Paris?", "東京 is large. " * 12, "stones and rivers " * 20]
EXACT = ("--kv-cache-dtype", "fp16", "--max-batch-prefill-tokens", 48)

# From a text's states, [tokens][hidden].
POOLINGS = {
    "lasttoken": lambda states: states[-1],
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.max(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, weights=range(1, len(states) + 1)),
}


def save_bare_model(folder):
    """Without a head, though its config ties none, or `model.` in its names. A text ends in END."""
    whole = families.save_random(folder / "whole", "qwen3", families.LLAMA)
    transformers.AutoModel.from_pretrained(whole).save_pretrained(folder)
    shutil.rmtree(whole)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], vocab_size=257, special_tokens=[END], show_progress=False)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        f"$A {END}", special_tokens=[(END, 0)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer._tokenizer, eos_token=END, pad_token=END
    ).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return save_bare_model(tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="module")
def encode(bare):
    return tokenizers.Tokenizer.from_file(str(bare / "tokenizer.json")).encode


@pytest.fixture(scope="module")
def expected(bare, encode):
    model = transformers.AutoModel.from_pretrained(bare, dtype=torch.float32).requires_grad_(False)

    def pool(text, mode="lasttoken"):
        ids = encode(text).ids if isinstance(text, str) else text
        return POOLINGS[mode](model(torch.tensor([ids])).last_hidden_state[0].numpy())

    return pool


def with_pooling(bare, tmp_path, *settings):
    return add_pooling(shutil.copytree(bare, tmp_path / "model"), *settings)


@pytest.fixture(scope="module")
def server(bare, tmp_path_factory):
    folder = with_pooling(bare, tmp_path_factory.mktemp("served"))
    with Server("--model-id", folder, *EXACT, "--max-total-tokens", 512) as server:
        yield server


def embed(server, inputs, **fields):
    reply = web.post(server, "/v1/embeddings", input=inputs, **fields)
    assert reply.status == 200, reply.body
    return [item["embedding"] for item in reply.json()["data"]]


def unit(vector):
    return vector / np.linalg.norm(vector)


def error_of(actual, wanted):
    """The largest distance between two vectors, as a share of the wanted one's length."""
    distances = np.linalg.norm(np.subtract(actual, wanted), axis=-1)
    return np.max(distances / np.linalg.norm(wanted, axis=-1))


def test_the_openai_package_gets_unit_vectors_of_the_last_token(server, expected, encode):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        answer = client.embeddings.create(model="any", input=TEXTS)  # It asks for Base64.
    assert [item.index for item in answer.data] == [0, 1, 2, 3]
    actual = [item.embedding for item in answer.data]
    assert error_of(actual, [unit(expected(text)) for text in TEXTS]) < 0.003
    assert answer.usage.prompt_tokens == sum(len(encode(text).ids) for text in TEXTS)
    without_end = [unit(expected(encode(text).ids[:-1])) for text in TEXTS]
    assert error_of(actual[-1], without_end[-1]) > 0.1
    assert error_of(embed(server, TEXTS, add_special_tokens=False), without_end) < 0.003


def test_every_form_of_input_and_output_gives_the_same_bits(server, encode):
    vectors = np.float32(embed(server, TEXTS)).tolist()
    ids = [encode(text).ids for text in TEXTS]
    assert embed(server, ids) == embed(server, TEXTS)
    assert embed(server, ids[1]) == embed(server, TEXTS[1]) == embed(server, TEXTS)[1:2]
    packed = embed(server, TEXTS, encoding_format="base64")
    assert [np.frombuffer(base64.b64decode(text), "<f4").tolist() for text in packed] == vectors


def test_fewer_dimensions_are_normalized_again(server, expected):
    wanted = [unit(expected(text)[:20]) for text in TEXTS]
    assert error_of(embed(server, TEXTS, dimensions=20), wanted) < 0.005


def test_truncating_keeps_the_start_and_the_end_token(server):
    long = "abcdefghij" * 100
    assert embed(server, [long, "ab"], truncate_prompt_tokens=5) == embed(server, ["abcd", "ab"])
    assert embed(server, long, truncate_prompt_tokens=-1) == embed(server, long[:510])


def test_many_large_batches_at_once_are_all_served(server):
    batches = [[f"{batch}.{index}" for index in range(200)] for batch in range(6)]
    with ThreadPoolExecutor(len(batches)) as pool:
        answers = list(pool.map(lambda batch: embed(server, batch, dimensions=4), batches))
    assert answers[5][199:] == embed(server, "5.199", dimensions=4)
    assert len({tuple(vector) for answer in answers for vector in answer}) == 1200


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({}, "input", "is required"),
        ({"input": []}, "input", "must not be empty"),
        ({"input": ["a", ""]}, "input[1]", "must not be empty"),
        ({"input": [[1], []]}, "input[1]", "at least one token"),
        ({"input": ["a", None]}, "input[1]", "a string or a list of token ids"),
        ({"input": [1, 331]}, "input", "token id 331"),
        ({"input": ["a"] * 2049}, "input", "at most 2048"),
        ({"input": ["a", "b" * 600]}, "input[1]", "set `truncate_prompt_tokens`"),
        ({"input": "a", "dimensions": 97}, "dimensions", "from 1 to 96"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format", "base64"),
        ({"input": "a", "truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "from 1 to 511"),
        ({"input": "a", "truncation_side": "left"}, "truncation_side", "keeps the start"),
        ({"input": "a", "normalize": False}, "normalize", "not supported"),
    ],
)
def test_refuses_by_name(server, fields, param, cause):
    reply = web.post(server, "/v1/embeddings", **fields)
    error = reply.json()["error"]
    assert (reply.status, error["param"]) == (400, param) and cause in error["message"], error


def test_a_model_either_embeds_or_generates(server, tiny_model):
    reply = web.post(server, "/v1/completions", prompt="a")
    assert reply.status == 400 and "use /v1/embeddings" in reply.json()["error"]["message"]
    info = web.request(server, "GET", "/info").json()
    assert info["embeddings"] == {"dimensions": 96, "pooling": "lasttoken", "normalized": True}
    with Server(*tiny_model) as generator:
        reply = web.post(generator, "/v1/embeddings", input="a")
    assert reply.status == 400 and "no modules.json" in reply.json()["error"]["message"]


def test_a_request_is_logged_and_counted_and_ends_with_its_client(server):
    before = web.metrics(server)
    web.request(server, "POST", "/v1/embeddings", {"input": ["ab", "c"]}, {"x-request-id": "e1"})
    server.wait_for_log("Request e1: outcome=embedded prompt_tokens=5 .* inputs=2 ")
    after = web.metrics(server)
    assert after["tgi_request_success"] - before["tgi_request_success"] == 1
    assert after["nybble_prompt_tokens_total"] - before["nybble_prompt_tokens_total"] == 5

    body = json.dumps({"input": [f"{index:04}" * 120 for index in range(2000)]})
    with server.abandoned_work():
        freeze(server.shards[0])
        connection = web.connect(server)
        connection.request("POST", "/v1/embeddings", body, {"x-request-id": "e2"})
        server.wait_for_requests(2000)
        connection.close()
        web.metrics(server)  # The thread that answers this has seen the client leave.
        server.shards[0].resume()
    server.wait_for_log("Request e2: outcome=CANCELLED")


@pytest.mark.parametrize(
    ("mode", "shards"), [("mean", 3), ("max", 1), ("mean_sqrt_len_tokens", 1), ("weightedmean", 2)]
)
def test_the_other_poolings(bare, expected, tmp_path, mode, shards):
    folder = with_pooling(bare, tmp_path, mode, False)
    with Server("--model-id", folder, *EXACT, "--num-shard", shards) as server:
        actual = embed(server, TEXTS)
    for other in POOLINGS:
        error = error_of(actual, [expected(text, other) for text in TEXTS])
        assert error < 0.003 if other == mode else error > 0.03


def test_a_default_prompt_and_a_declared_size_count(bare, expected, tmp_path):
    folder = with_pooling(bare, tmp_path, "lasttoken", False)
    settings = {"prompts": {"query": "Find: "}, "default_prompt_name": "query", "truncate_dim": 40}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    with Server("--model-id", folder, *EXACT) as server:
        assert error_of(embed(server, "Paris"), [expected("Find: Paris")[:40]]) < 0.003


@pytest.mark.needs_cuda
@pytest.mark.parametrize(("mode", "gpus"), [("lasttoken", 1), ("mean", 2)])
def test_on_emulated_gpus(bare, expected, tmp_path, mode, gpus):
    folder = with_pooling(bare, tmp_path, mode, False)
    limits = ("--max-concurrent-requests", 3, "--disable-fast-paths", "bf16-all-reduce")
    with emulated_server("--model-id", folder, *EXACT, *limits, gpus=gpus) as server:
        assert len(server.info().shards) == gpus
        for texts in (TEXTS[:3], [[7]]):  # One row alone looks like a step that decodes.
            assert error_of(embed(server, texts), [expected(text, mode) for text in texts]) < 0.01


def test_a_checkpoint_of_nybble_quantize_still_embeds(bare, expected, tmp_path):
    folder = with_pooling(bare, tmp_path)
    (tmp_path / "text.txt").write_text(" ".join(TEXTS), "utf-8")
    flags = ("--calibration", tmp_path / "text.txt", "--output", tmp_path / "out", "--bits", 8)
    result = run_nybble("quantize", "--model-id", folder, *flags)
    assert result.returncode == 0, result.stderr
    with Server("--model-id", tmp_path / "out") as server:
        assert error_of(embed(server, TEXTS), [unit(expected(text)) for text in TEXTS]) < 0.1


@pytest.mark.parametrize("mode", ["lasttoken", "mean"])
def test_the_bits_survive_chunks_hits_preemption_and_the_death_of_a_shard(bare, tmp_path, mode):
    choose = random.Random(0)
    # The second does not fit beside the first. The others pass it, and must then make way.
    lengths = (150, 900, 400, 300, 1, 64, 65)
    inputs = [choose.choices(range(257), k=length) for length in lengths]
    model = ("--model-id", with_pooling(bare, tmp_path, mode), "--num-shard", 2)
    model += ("--quantize", "int4", "--kv-cache-dtype", "fp16", "--max-total-tokens", 1000)
    with Server(*model, "--threads", 2) as server:
        wanted = [embed(server, ids)[0] for ids in inputs]
        again = web.post(server, "/v1/embeddings", input=inputs).json()
    assert [item["embedding"] for item in again["data"]] == wanted
    hits = sum((length - 1) // 64 * 64 for length in lengths) if mode == "lasttoken" else 0
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == hits

    cramped = ("--max-batch-prefill-tokens", 7, "--kv-cache-memory", "512KiB")
    with Server(*model, *cramped) as server, ThreadPoolExecutor() as pool:
        assert embed(server, inputs) == wanted
        steps = server.info().load.steps
        assert server.info().load.preemptions > 0
        victim = server.shards[1]
        answer = pool.submit(embed, server, inputs * 3, cache_salt="new")
        wait_until(lambda: server.info().load.steps > steps + 5, "it has begun")
        victim.kill()
        assert answer.result() == wanted * 3
        wait_until(lambda: web.restarts(server) == 1, "the shard is back")
