"""Constrained answers of a random model, which by itself would never write anything valid."""

import contextlib
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import psutil
import pytest

from harness import (
    EMULATED_BIN_DIR,
    PTX_BIN_DIR,
    Server,
    freeze,
    output_bits,
    wait_until,
    web,
    write_tiny_config,
)
from harness.schemas import SLOW_REGEX, random_schema
from harness.vocabulary import write_vocabulary

VOCABULARY = 1001
END = VOCABULARY - 1
# Without these, a random model would seldom close a string or a list.
CLOSING = {ord('"'): 5, ord("]"): 2, ord("}"): 2, ord(","): 2, ord("@"): 4, ord("."): 2, END: 3}
PAIR = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}
PAIR_TEXT = r'\{\s?"a"\s?:\s?[12]\s?\}'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_tiny_config(tmp_path_factory.mktemp("model"), vocab_size=VOCABULARY, head_dim=64)
    write_vocabulary(folder, VOCABULARY)
    template = ("--chat-template", "{{ messages[0].content }}")
    return ("--model-id", folder, "--load-format", "dummy", *template)


@pytest.fixture(scope="module")
def server(model):
    with Server(*model, "--threads", 1) as server:
        yield server


def complete(server, **fields):
    body = {"prompt": "a", "max_tokens": 600, "temperature": 1.2, "seed": 1, "logit_bias": CLOSING}
    return web.request(server, "POST", "/v1/completions", body | fields)


def text_of(reply):
    assert reply.status == 200, reply.body
    [choice] = reply.json()["choices"]
    assert choice["finish_reason"] == "stop"
    return choice["text"]


def helpers(server):
    return server.router.children(recursive=True)


def test_200_varied_schemas_give_only_valid_answers(server):
    def check(seed):
        schema = random_schema(seed)
        form = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
        reply = complete(server, response_format=form, seed=seed, n=2)
        assert reply.status == 200, (schema, reply.body)
        texts = [c["text"] for c in reply.json()["choices"] if c["finish_reason"] == "stop"]
        assert texts, (schema, reply.body)
        draft = jsonschema.Draft202012Validator
        validator = draft(schema, format_checker=draft.FORMAT_CHECKER)
        for text in texts:
            validator.validate(json.loads(text))
            assert not re.search(r"\s{3}", re.sub(r'"(\\.|[^"\\])*"', '""', text))
        return texts

    with ThreadPoolExecutor(4) as pool:
        answers = [text for texts in pool.map(check, range(200)) for text in texts]
    assert len(set(answers)) > 300
    wait_until(lambda: len(helpers(server)) == 1 + 32, "only the cached grammars have processes")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": PAIR}}}, PAIR_TEXT),
        ({"response_format": {"type": "json_object", "schema": PAIR}}, PAIR_TEXT),
        ({"response_format": {"type": "json_object"}}, r"\{.*\}"),
        ({"grammar": {"type": "json", "value": json.dumps(PAIR)}}, PAIR_TEXT),
        ({"grammar": {"type": "json_schema", "value": {"name": "p", "schema": PAIR}}}, PAIR_TEXT),
        ({"grammar": {"type": "regex", "value": r"\d{5}"}}, r"\d{5}"),
        ({"grammar": 'root ::= "x" [0-3]{4}'}, "x[0-3]{4}"),
        ({"json_schema": PAIR}, PAIR_TEXT),
        ({"json_schema": json.dumps(PAIR), "grammar": ""}, PAIR_TEXT),
        ({"regex": "é[世界]{3}"}, "é[世界]{3}"),
        ({"ebnf": 'root ::= "yes" | "no"'}, "yes|no"),
        ({"guided_json": PAIR}, PAIR_TEXT),
        ({"guided_regex": "a{9}"}, "a{9}"),
        ({"guided_choice": ["a.", "<|end|>"]}, r"a\.|<\|end\|>"),
        ({"guided_grammar": 'root ::= "g"'}, "g"),
        ({"structured_outputs": {"json": PAIR, "json_object": False}}, PAIR_TEXT),
        ({"structured_outputs": {"json_object": True}}, r"\{.*\}"),
        ({"structured_outputs": {"regex": "r+"}}, "r+"),
        ({"structured_outputs": {"choice": ["one"]}}, "one"),
        ({"structured_outputs": {"grammar": 'root ::= "g"'}}, "g"),
    ],
)
def test_each_servers_fields_on_each_route(server, fields, expected):
    shared = {"seed": 2, "temperature": 1.2, "logit_bias": CLOSING, "max_tokens": 600} | fields
    chat = web.post(
        server, "/v1/chat/completions", messages=[{"role": "user", "content": "a"}], **shared
    )
    tgi = web.post(server, "/generate", inputs="a", parameters=shared)
    text = text_of(complete(server, **shared))
    assert re.fullmatch(expected, text, re.DOTALL)
    assert chat.json()["choices"][0]["message"]["content"] == text == tgi.json()["generated_text"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"json_schema": {"items": {"not": PAIR}}}, "`json_schema` has `not` at #/items"),
        ({"json_schema": "{"}, "`json_schema` "),
        ({"json_schema": 1}, "`json_schema` must be an object or a string"),
        ({"response_format": {"type": "json_schema"}}, "`response_format.json_schema`"),
        ({"response_format": {"type": "yaml"}}, "`response_format.type` must be"),
        ({"regex": "a" * 300_000}, "`regex` may have at most 256 KiB"),
        ({"ebnf": "root ::= secret"}, "`ebnf` cannot be compiled"),
        ({"regex": "a", "guided_choice": ["a"]}, "`guided_choice` cannot be given with `regex`"),
        ({"regex": "a", "allowed_token_ids": [1]}, "`allowed_token_ids` cannot be given with"),
        ({"grammar": 'root ::= "a"', "grammar_lazy": True}, "`grammar_lazy` is not supported"),
    ],
)
def test_refusals_come_before_the_stream(server, fields, message):
    reply = complete(server, stream=True, **fields)
    assert reply.status == 400 and reply.json()["error"]["message"].startswith(message)
    assert "secret" not in server.log


def test_the_grammar_outranks_whatever_else_ends_or_bans(server):
    assert text_of(complete(server, regex="a{3}", min_tokens=9, ignore_eos=True)) == "aaa"
    assert len(text_of(complete(server, regex="1+", min_tokens=9, logit_bias={END: 100}))) >= 9
    assert text_of(complete(server, regex="a,b", stop=",", bad_words=["a", "b"])) == "a,b"
    assert text_of(complete(server, regex="[!#]{9}", bad_words_ids=[[ord("!")]])) == "#" * 9
    stops = {"stop_token_ids": [ord("!")], "logit_bias": {ord("!"): 100}}
    assert text_of(complete(server, regex="[a!]{3}", **stops)) == "aaa"
    [cut] = complete(server, regex="a{99}", max_tokens=3).json()["choices"]
    assert cut["finish_reason"] == "length"


def test_a_model_without_an_end_needs_a_stop_token(tiny_model):
    with Server(*tiny_model) as server:
        assert "`stop_token_ids`" in complete(server, regex="a", logit_bias={}).body.decode()
        assert text_of(complete(server, regex="a", logit_bias={}, stop_token_ids=[0])) == "a"


def test_a_slow_compile_holds_nobody_up_and_ends_with_its_client(server):
    text_of(complete(server, regex="a"))
    before = set(helpers(server))
    slow = server.stream("a", regex=SLOW_REGEX)
    wait_until(lambda: set(helpers(server)) - before, "it is being compiled")
    [compiler] = set(helpers(server)) - before
    freeze(compiler)  # So that it cannot end before the others have.
    assert text_of(complete(server, regex="another")) == "another"
    assert server.generate("a", max_new_tokens=3, ignore_eos=True).details.generated_tokens == 3
    slow.cancel()
    compiler.resume()
    assert last_processor_seconds(compiler) < 5  # The limit would have ended it at 10.


def last_processor_seconds(process):
    """Waits for its end."""
    seconds = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            seconds = sum(process.cpu_times()[:2])
            time.sleep(0.01)
    return seconds


@pytest.mark.full
def test_a_compile_really_ends_at_its_limit(server):
    text_of(complete(server, regex="a"))
    before = set(helpers(server))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(complete, server, regex="limit" + SLOW_REGEX, stream=True)
        wait_until(lambda: set(helpers(server)) - before, "it is being compiled")
        [compiler] = set(helpers(server)) - before
        assert last_processor_seconds(compiler) < 11
    assert reply.result().status == 400
    assert reply.result().json()["error"]["message"].startswith("`regex` takes more than")


def test_the_death_of_the_grammars_processes_fails_only_their_requests(server):
    free = {"max_new_tokens": 300, "ignore_eos": True}
    expected = server.generate("a", **free).generated_text
    [shard] = server.shards
    with ThreadPoolExecutor() as pool:
        freeze(shard)
        doomed = pool.submit(complete, server, regex="z{300}")
        other = pool.submit(server.generate, "a", **free)
        server.wait_for_requests(2)
        victims = helpers(server)
        for victim in victims:
            victim.kill()
        wait_until(lambda: all(map(has_died, victims)), "they have died")
        shard.resume()
        assert other.result().generated_text == expected
        assert doomed.result().status == 500 and b"grammar" in doomed.result().body
    assert text_of(complete(server, regex="z{300}")) == "z" * 300


def has_died(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def mixed_requests(count, new_tokens):
    """The repeats in the regular expressions let drafts be right, and then wrong."""
    shared = {"max_new_tokens": new_tokens, "logit_bias": CLOSING, "top_n_tokens": 2}
    kinds = [
        {"regex": r"((abc){4}[x-z];)+\.", "min_new_tokens": new_tokens},
        {"ignore_eos": True, "temperature": 1},
        {"json_schema": json.dumps(random_schema(1)), "temperature": 1.2, "top_k": 9},
        {"regex": r"(\[1,2,3,\d\])+", "temperature": 1, "min_new_tokens": new_tokens // 2},
        {"json_object": True, "temperature": 1.2, "decoder_input_details": True},
    ]
    return [
        {"prompt": list(range(1 + 23 * seed)), "seed": seed, **shared, **kinds[seed % len(kinds)]}
        for seed in range(count)
    ]


def test_bit_identical_under_load_preemption_speculation_and_a_shards_death(model):
    flags = (*model, "--num-shard", 2, "--kv-cache-dtype", "fp16", "--threads", 1)
    requests = mixed_requests(10, new_tokens=200)
    with Server(*flags) as calm:
        expected = [output_bits(calm.generate(**request)) for request in requests]
    tight = ("--kv-cache-memory", "256KiB", "--max-batch-prefill-tokens", 32, "--speculate", 6)
    with Server(*flags, *tight) as busy, ThreadPoolExecutor(len(requests)) as pool:
        for victim in (None, 0, 1):
            steps = busy.info().load.steps
            answers = pool.map(lambda request: output_bits(busy.generate(**request)), requests)
            if victim is not None:
                wait_until(lambda s=steps: busy.info().load.steps > s + 40, "they are under way")
                busy.shards[victim].kill()
            assert list(answers) == expected
        metrics = web.metrics(busy)
    assert metrics["nybble_shard_restarts_total"] == 2
    assert metrics["nybble_preemptions_total"] > 0
    assert 100 < metrics["nybble_accepted_tokens_total"] < metrics["nybble_drafted_tokens_total"]


@pytest.mark.needs_cuda
@pytest.mark.parametrize(
    ("programs", "gpus", "speculate"),
    [(EMULATED_BIN_DIR, 1, 0), (EMULATED_BIN_DIR, 2, 3), (PTX_BIN_DIR, 2, 0)],
    ids=["one", "two with drafts", "two on the compiled PTX"],
)
def test_on_emulated_gpus(model, programs, gpus, speculate):
    limits = ("--max-batch-prefill-tokens", 16, "--max-concurrent-requests", 3)
    flags = (*model, *limits, "--speculate", speculate, "--skip-self-test")
    patterns = [r"[0-9]{2}!([A-F]!){5}", None, r"(!#){6}[x-z]"]

    def answer(pattern):
        fields = {"regex": pattern} if pattern else {"max_new_tokens": 8, "ignore_eos": True}
        return server.generate("!#", seed=1, temperature=1, **fields)

    with (
        Server(*flags, env={"SIMT_GPUS": gpus}, programs=programs) as server,
        ThreadPoolExecutor() as pool,
    ):
        assert [shard.device[:4] for shard in server.info().shards] == ["cuda"] * gpus
        together = list(pool.map(answer, patterns))
        alone = answer(None)
        assert bool(web.metrics(server)["nybble_accepted_tokens_total"]) == bool(speculate)
    for pattern, response in zip(patterns, together, strict=True):
        assert re.fullmatch(pattern or re.escape(alone.generated_text), response.generated_text)
