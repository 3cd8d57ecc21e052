"""The gRPC API of a real server: text, sampling, stopping, refusals and the standard services."""

import json
import math
import re
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grpc
import pytest

from harness import DISTILGPT2, Server, model_folder, pb, serve_error, write_tiny_config

PROMPT = "The capital of France is"
EOS_IDS = {10, 20, 30}


@pytest.fixture(scope="module")
def gpt2():
    with Server("--model-id", model_folder(DISTILGPT2)) as server:
        yield server


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A byte is a token. Of 300 ids, the last 44 are beyond the tokenizer's vocabulary."""
    folder = write_tiny_config(tmp_path_factory.mktemp("eos"), vocab_size=300, eos_token_id=10)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [20, 30]}))
    flags = ("--load-format", "dummy", "--max-input-tokens", 1000)
    with Server("--model-id", folder, *flags) as server:
        yield server


def ids(response):
    return [token.id for token in response.details.tokens]


def choices(response):
    """Each chosen token with the likeliest tokens at its position."""
    details = response.details
    return zip(details.tokens, (top.tokens for top in details.top_tokens), strict=True)


def random_bytes(server, **fields):
    return server.generate("a", temperature=100, **fields)


def test_split_characters_arrive_whole(tiny):
    fields = {"temperature": 100, "seed": 1, "max_new_tokens": 600, "ignore_eos": True}
    messages = list(tiny.stream("a", **fields))
    tokens = [message.token.id for message in messages]
    expected = bytes(token for token in tokens if token < 256).decode(errors="replace")
    assert re.search("[^\0-\x7f\ufffd]", expected), "no character spans tokens"
    assert max(tokens) >= 256

    assert "".join(message.text for message in messages) == expected
    assert messages[-1].generated_text == expected
    assert tiny.generate("a", **fields).generated_text == expected


def test_a_stream_carries_what_the_unary_call_returns(gpt2):
    fields = {"max_new_tokens": 6, "top_n_tokens": 2, "seed": 3, "do_sample": True}
    unary = gpt2.generate(PROMPT, decoder_input_details=True, **fields)
    messages = list(gpt2.stream(PROMPT, decoder_input_details=True, **fields))

    assert [message.index for message in messages] == [1, 2, 3, 4, 5, 6]
    assert [(m.token, list(m.top_tokens)) for m in messages] == [
        (token, list(top)) for token, top in choices(unary)
    ]
    assert [message.HasField("details") for message in messages] == [False] * 5 + [True]
    assert messages[-1].details == pb.Details(
        finish_reason=pb.FINISH_REASON_LENGTH,
        generated_tokens=6,
        seed=3,
        input_length=5,
        prefill=unary.details.prefill,
    )


def test_the_first_token_keeps_its_leading_space(gpt2):
    assert gpt2.generate("Once upon a", max_new_tokens=1).generated_text == " time"


def test_tokenize_gives_the_ids_that_a_prompt_gets(gpt2):
    assert gpt2.tokenize("Hello world") == [15496, 995]
    assert gpt2.generate([15496, 995], max_new_tokens=4) == gpt2.generate(
        "Hello world", max_new_tokens=4
    )
    tokens = gpt2.stub.Tokenize(pb.TokenizeRequest(inputs="a 한<|endoftext|>")).tokens
    assert "".join(token.text for token in tokens) == "a 한<|endoftext|>"
    assert [token.id for token in tokens if token.special] == [50256]
    assert gpt2.tokenize(" word" * 5000) == gpt2.tokenize(" word") * 5000


def test_prompt_logprobs_are_those_of_generating_the_same_tokens(gpt2):
    first = gpt2.generate(PROMPT, max_new_tokens=4)
    assert not first.details.prefill
    prompt = gpt2.tokenize(PROMPT) + ids(first)
    prefill = gpt2.generate(prompt, max_new_tokens=1, decoder_input_details=True).details.prefill
    assert "".join(token.text for token in prefill) == PROMPT + first.generated_text
    assert [token.HasField("logprob") for token in prefill] == [False] + [True] * 8
    assert prefill[5:] == list(first.details.tokens)


def test_truncate_keeps_the_last_tokens(gpt2):
    truncated = gpt2.generate("Filler. " * 2000 + "Once upon a", truncate=3, max_new_tokens=3)
    assert truncated == gpt2.generate(" Once upon a", max_new_tokens=3)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"top_p": 1, "typical_p": 1, "top_k": 0, "min_p": 0, "seed": 5},
        {"temperature": 0, "do_sample": True, "top_k": 50},
    ],
)
def test_decoding_is_greedy_unless_told_otherwise(gpt2, fields):
    response = gpt2.generate(PROMPT, max_new_tokens=8, top_n_tokens=3, **fields)
    assert not response.details.HasField("seed")
    for token, top in choices(response):
        assert token == top[0]
        assert top[0].logprob >= top[1].logprob >= top[2].logprob


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 1e-4},
        {"temperature": 1e-45},
        {"top_p": 1e-4},
        {"top_p": 1e-45},
        {"top_k": 1, "temperature": 3e38},
    ],
)
def test_extreme_sampling_keeps_the_best_token(gpt2, fields):
    sampled = gpt2.generate(PROMPT, max_new_tokens=8, seed=1, **fields)
    assert sampled.details.tokens == gpt2.generate(PROMPT, max_new_tokens=8).details.tokens


def test_a_seed_repeats_a_sample(tiny):
    first, second = (random_bytes(tiny, max_new_tokens=16, ignore_eos=True) for _ in range(2))
    assert ids(first) != ids(second)
    assert random_bytes(tiny, max_new_tokens=16, ignore_eos=True, seed=first.details.seed) == first


def sample(server, **fields):
    return server.generate(
        PROMPT, **{"max_new_tokens": 24, "top_n_tokens": 20, "seed": 1, "ignore_eos": True} | fields
    )


def test_a_higher_temperature_picks_less_likely_tokens(gpt2):
    cold, plain, hot = (
        sum(token.logprob for token in sample(gpt2, do_sample=True, temperature=t).details.tokens)
        for t in (0.3, 1, 3)
    )
    assert cold > plain > hot


def test_top_k_samples_among_the_k_likeliest(gpt2):
    response = sample(gpt2, top_k=3, temperature=10)
    assert {[t.id for t in top].index(token.id) for token, top in choices(response)} == {0, 1, 2}


def test_top_p_samples_within_its_mass(gpt2):
    def largest_mass_ahead(response):
        return max(
            sum(math.exp(other.logprob) for other in top if other.logprob > token.logprob)
            for token, top in choices(response)
        )

    assert 0 < largest_mass_ahead(sample(gpt2, top_p=0.3)) < 0.3
    assert largest_mass_ahead(sample(gpt2, do_sample=True)) > 0.3


def test_a_tiny_typical_p_keeps_one_token_that_need_not_be_the_best(gpt2):
    typical = ids(sample(gpt2, typical_p=1e-6, max_new_tokens=8))
    assert typical == ids(sample(gpt2, typical_p=1e-6, max_new_tokens=8, seed=2))
    assert typical != ids(sample(gpt2, max_new_tokens=8))


@pytest.mark.parametrize(("frequency", "presence"), [(1.5, 0), (0, 2), (-1.5, 0.2)])
def test_penalties_are_subtracted_from_the_logits(gpt2, frequency, presence):
    fields = {"frequency_penalty": frequency, "presence_penalty": presence}
    response = gpt2.generate("He said that", max_new_tokens=40, top_n_tokens=20, **fields)
    counts = Counter()

    def score(token):
        return token.logprob - frequency * counts[token.id] - presence * (counts[token.id] > 0)

    for token, top in choices(response):
        assert score(token) >= max(map(score, top)) - 1e-4
        counts[token.id] += 1
    assert any(token != top[0] for token, top in choices(response))


def test_the_repetition_penalty_covers_the_prompt_and_the_output(tiny):
    def repeats(**fields):
        prompt = list(range(100))
        tokens = prompt + ids(tiny.generate(prompt, max_new_tokens=40, ignore_eos=True, **fields))
        return len(tokens) - len(set(tokens))

    assert repeats() > 0
    assert repeats(repetition_penalty=1000) == 0


def test_no_part_of_a_stop_string_is_streamed(gpt2):
    free = gpt2.generate(PROMPT, max_new_tokens=12, repetition_penalty=2)
    texts = [token.text for token in free.details.tokens]
    stop = texts[3][-1] + texts[4] + texts[5][:1]  # From inside one token to inside another.
    before = free.generated_text[: free.generated_text.index(stop)]
    fields = {"max_new_tokens": 12, "repetition_penalty": 2, "stop": ["never this", stop]}

    messages = list(gpt2.stream(PROMPT, **fields))
    assert "".join(message.text for message in messages) == before
    assert messages[-1].details.finish_reason == pb.FINISH_REASON_STOP_SEQUENCE
    assert len(messages) == 6
    kept = gpt2.generate(PROMPT, include_stop_sequence=True, **fields)
    assert kept.generated_text == before + stop

    cut_short = gpt2.stream(PROMPT, **fields | {"max_new_tokens": 5})
    assert "".join(message.text for message in cut_short) == "".join(texts[:5])
    held_off = gpt2.generate(PROMPT, min_new_tokens=6, **fields)
    assert held_off.generated_text == free.generated_text


def test_a_stop_token_ends_generation_and_adds_no_text(gpt2):
    free = gpt2.generate(PROMPT, max_new_tokens=4, repetition_penalty=2)
    stopped = gpt2.generate(PROMPT, repetition_penalty=2, stop_token_ids=ids(free)[-1:])
    assert stopped.details.finish_reason == pb.FINISH_REASON_EOS_TOKEN
    assert stopped.details.tokens == free.details.tokens
    assert stopped.generated_text == "".join(token.text for token in free.details.tokens[:3])


def test_every_eos_id_ends_generation(tiny):
    assert set(tiny.info().eos_token_ids) == EOS_IDS
    endings = set()
    for seed in range(20):
        response = random_bytes(tiny, seed=seed)
        *body, last = ids(response)
        assert response.details.finish_reason == pb.FINISH_REASON_EOS_TOKEN
        assert not EOS_IDS.intersection(body)
        endings.add(last)
    assert endings == EOS_IDS


def test_ignore_eos_and_min_new_tokens_carry_on(tiny):
    natural = ids(random_bytes(tiny, seed=1))
    longer = len(natural) + 300
    ignoring = ids(random_bytes(tiny, seed=1, ignore_eos=True, max_new_tokens=longer))
    assert (ignoring[: len(natural)], len(ignoring)) == (natural, longer)
    held_off = ids(random_bytes(tiny, seed=1, min_new_tokens=longer))
    assert len(held_off) > longer and not EOS_IDS.intersection(held_off[:longer])


def test_by_default_generation_fills_the_context(tiny):
    details = tiny.generate("a" * 1000, ignore_eos=True).details
    assert (details.generated_tokens, details.finish_reason) == (1048, pb.FINISH_REASON_LENGTH)


INVALID = [
    ("inputs", "", {}),
    ("inputs", "a" * 1001, {}),
    ("inputs", "a" * (9 << 20), {"truncate": 1}),
    ("input_ids", [], {}),
    ("input_ids", [300], {}),
    ("input_ids", [1] * 5000, {}),
    ("max_new_tokens", "a", {"max_new_tokens": 0}),
    ("max_new_tokens", "a", {"max_new_tokens": 2048}),
    ("min_new_tokens", "a", {"min_new_tokens": 3, "max_new_tokens": 2}),
    ("temperature", "a", {"temperature": math.nan}),
    ("top_k", "a", {"top_k": -2}),
    ("top_p", "a", {"top_p": 0}),
    ("typical_p", "a", {"typical_p": 0}),
    ("repetition_penalty", "a", {"repetition_penalty": 0}),
    ("frequency_penalty", "a", {"frequency_penalty": math.inf}),
    ("presence_penalty", "a", {"presence_penalty": -3}),
    ("stop", "a", {"stop": [""]}),
    ("stop_token_ids", "a", {"stop_token_ids": [-1]}),
    ("truncate", "a", {"truncate": 0}),
    ("top_n_tokens", "a", {"top_n_tokens": 21}),
]


@pytest.mark.parametrize(("field", "prompt", "fields"), INVALID, ids=[case[0] for case in INVALID])
def test_an_invalid_request_names_its_field_before_any_token(tiny, field, prompt, fields):
    for call in (tiny.generate, lambda *args, **kwargs: next(tiny.stream(*args, **kwargs))):
        with pytest.raises(grpc.RpcError) as refusal:
            call(prompt, **fields)
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert refusal.value.details().startswith(f"`{field}`")


def test_a_request_is_logged_without_its_text(tiny):
    tiny.generate("confidential", max_new_tokens=7, ignore_eos=True, stop=["confidential"])
    tiny.wait_for_log(
        r"Request \w{16}: outcome=length prompt_tokens=12 generated_tokens=7 queue_time=[\d.]+ms "
        r"time_to_first_token=[\d.]+ms time_per_token=[\d.]+ms"
    )
    assert "confidential" not in tiny.log


def test_info_and_the_start_up_report_agree(tiny):
    info = tiny.info()
    assert (info.model_type, info.vocab_size, info.kv_cache_dtype) == ("llama", 300, "int8")
    assert (info.max_input_tokens, info.max_total_tokens) == (1000, 2048)
    assert f"Shard 0: {info.shards[0].device};" in tiny.log
    assert f"holds {info.kv_cache_tokens} tokens" in tiny.log


def test_grpcurl_works_through_reflection(tiny):
    def grpcurl(*arguments, data=None):
        command = [Path(sys.executable).with_name("grpcurl"), "-plaintext"]
        command += ["-d", json.dumps(data)] if data else []
        return subprocess.check_output([*command, tiny.address, *arguments], text=True, timeout=60)

    assert "nybble.v1.Generation" in grpcurl("list").split()
    assert "rpc GenerateStream" in grpcurl("describe")
    for service in ("", "nybble.v1.Generation"):
        health = grpcurl("grpc.health.v1.Health/Check", data={"service": service})
        assert json.loads(health) == {"status": "SERVING"}
    request = {"inputs": "abc", "parameters": {"max_new_tokens": 2, "ignore_eos": True}}
    details = json.loads(grpcurl("nybble.v1.Generation/Generate", data=request))["details"]
    assert (details["input_length"], details["generated_tokens"]) == (3, 2)


def test_a_second_server_cannot_share_the_port(tiny, tiny_model):
    port = tiny.address.rpartition(":")[2]
    assert re.search(f"{port} .*in use.*--grpc-port", serve_error(*tiny_model, "--grpc-port", port))


def test_an_input_limit_that_does_not_fit_names_one_that_does(tiny_model):
    line = serve_error(*tiny_model, "--max-input-tokens", 2048)
    assert "--max-input-tokens" in line and "2047" in line


def test_an_ipv6_hostname_works(tiny_model):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with Server(*tiny_model, "--hostname", "::1") as server:
        assert server.address.startswith("[::1]:")
        assert server.tokenize("a") == [97]
