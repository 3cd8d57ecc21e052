"""Sampling fields and the model's defaults, against transformers."""

import json

import pytest
import torch
from tokenizers import Tokenizer
from transformers import MinPLogitsWarper

from harness import DISTILGPT2, SMOLLM2, Server, model_folder, pb, reference, run_nybble, web

PROMPT = "The three largest cities of Europe are"


@pytest.fixture(scope="module")
def gpt2():
    with Server("--model-id", DISTILGPT2, "--kv-cache-dtype", "fp16", "--num-shard", 2) as server:
        yield server


@pytest.fixture(scope="module")
def model():
    return reference.load(model_folder(DISTILGPT2))


@pytest.fixture(scope="module")
def encode():
    tokenizer = Tokenizer.from_file(str(model_folder(DISTILGPT2) / "tokenizer.json"))
    return lambda text: tokenizer.encode(text).ids


def ids_of(response):
    return [token.id for token in response.details.tokens]


def greedy(model, ids, **options):
    output = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=24, **options)
    return output[0, len(ids) :].tolist()


def test_min_p_keeps_what_transformers_keeps(gpt2, model, encode):
    logits = reference.logprobs(model, encode(PROMPT))[-1:] / 1.8
    kept = set(MinPLogitsWarper(0.6)(None, logits)[0].isfinite().nonzero()[:, 0].tolist())
    fields = {"temperature": 1.8, "min_p": 0.6, "max_new_tokens": 1}
    drawn = {ids_of(gpt2.generate(PROMPT, seed=seed, **fields))[0] for seed in range(60)}
    assert len(kept) > 1 and drawn == kept
    only_the_best = gpt2.generate(PROMPT, temperature=1.8, min_p=1, max_new_tokens=24)
    assert ids_of(only_the_best) == greedy(model, encode(PROMPT))


def test_bans_match_transformers(gpt2, model, encode):
    prompt = "The cat sat on the mat. The cat sat on the mat. The"
    ids = encode(prompt)
    free = greedy(model, ids)
    words = [gpt2.generate(prompt, max_new_tokens=3).generated_text.strip(), "the"]
    runs = [encode(space + word) for word in words for space in ("", " ")]
    allowed = sorted(set(encode(" Paris, London and Rome.")))
    for ours, theirs in [
        ({"bad_words": words}, {"bad_words_ids": runs}),
        ({"no_repeat_ngram_size": 1}, {"no_repeat_ngram_size": 1}),
        ({"no_repeat_ngram_size": 2}, {"no_repeat_ngram_size": 2}),
        ({"allowed_token_ids": allowed}, {"prefix_allowed_tokens_fn": lambda *_: allowed}),
    ]:
        expected = greedy(model, ids, **theirs)
        assert ids_of(gpt2.generate(prompt, max_new_tokens=24, **ours)) == expected != free, ours


def test_a_temperature_of_one_samples_except_on_tgis_routes(gpt2):
    fields = {"max_new_tokens": 12, "seed": 3}
    sampled = gpt2.generate(PROMPT, do_sample=True, **fields).generated_text
    best = gpt2.generate(PROMPT, **fields).generated_text
    assert gpt2.generate(PROMPT, temperature=1, **fields).generated_text == sampled != best
    flags = ("--address", gpt2.address, "--max-new-tokens", 12, "--seed", 3, "--temperature", "1.0")
    assert run_nybble("generate", *flags, PROMPT).stdout == sampled + "\n"
    reply = web.post(gpt2, "/generate", inputs=PROMPT, parameters={"temperature": 1, **fields})
    assert reply.json()["generated_text"] == best


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    """With a generation_config.json under which only the two likeliest tokens can come."""
    folder = tmp_path_factory.mktemp("model")
    for file in model_folder(SMOLLM2).iterdir():
        if file.name != "generation_config.json":
            (folder / file.name).symlink_to(file.resolve())
    config = {"eos_token_id": 2, "do_sample": True, "temperature": 1.9, "top_k": 2}
    (folder / "generation_config.json").write_text(json.dumps(config))
    with Server("--model-id", folder, "--quantize", "int8") as server:
        yield server


QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def test_the_models_defaults_hold_on_openais_routes_and_in_chat(smollm2):
    assert "The model's defaults: sampling, temperature 1.9, top_k 2" in smollm2.log
    fields = {"messages": QUESTION, "seed": 1, "max_tokens": 12}

    def answer(**more):
        reply = web.post(smollm2, "/v1/chat/completions", **fields, **more)
        return reply.json()["choices"][0]["message"]["content"]

    assert answer() == answer(temperature=1.9, top_k=2) != answer(top_k=-1)
    flags = ("--address", smollm2.address, "--seed", 1, "--max-new-tokens", 12)
    chat = run_nybble("chat", *flags, stdin=QUESTION[0]["content"].encode())
    assert chat.stdout == answer() + "\n"
    unfiltered = run_nybble("chat", *flags, "--top-k", 0, stdin=QUESTION[0]["content"].encode())
    assert unfiltered.stdout == answer(top_k=-1) + "\n"
    assert not smollm2.generate("Hello", max_new_tokens=1).details.HasField("seed")


def test_special_tokens_can_be_shown_and_can_stop(smollm2):
    def ask(**fields):
        parameters = pb.Parameters(ignore_eos=True, max_new_tokens=14, **fields)
        request = pb.GenerateRequest(chat=pb.Chat(messages=QUESTION), parameters=parameters)
        return smollm2.stub.Generate(request)

    shown = ask(skip_special_tokens=False)
    assert shown.generated_text == "".join(token.text for token in shown.details.tokens)
    answer, end, _ = shown.generated_text.partition("<|im_end|>")
    assert answer.endswith("Paris.") and end and "<|" not in ask().generated_text

    for fields, text in [
        ({"stop": ["<|im_end|>"]}, answer),
        ({"stop": [".<|im_end|>\n"]}, answer[:-1]),
        ({"stop": [".<|im_end|>\n"], "include_stop_sequence": True}, answer + "\n"),
        ({"stop": ["<|im_end|>"], "skip_special_tokens": False}, answer),
    ]:
        stopped = ask(**fields)
        assert stopped.generated_text == text, fields
        assert stopped.details.finish_reason == pb.FINISH_REASON_STOP_SEQUENCE
    for stop in (["<|im_end|>never"], ["im_end"], ["<|im_end|>never", "im_end"]):
        assert ask(stop=stop).generated_text == ask().generated_text


def test_end_users_do_not_share_cached_prefixes(gpt2):
    memo = list(range(200))
    cached = [
        gpt2.generate(memo, max_new_tokens=1, user=user).details.cached_tokens
        for user in ("first", "second", "first")
    ]
    assert cached == [0, 0, 192]
