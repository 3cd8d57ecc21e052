"""Schemas, tools, reasoning, `n`, scores and embeddings over gRPC: by the Python SDK, by generated
stubs and by the command line, and the same as over HTTP."""

import dataclasses
import json
import math
import re
import subprocess
import sys
from typing import Literal

import grpc
import pydantic
import pytest

import nybble
from harness import ROOT, Server, error_line, pb, run_nybble, web, write_tiny_config
from harness.clients import Blocking
from harness.embedding_files import add_pooling
from harness.programs import environment

TRAINED_MODELS = ["ibm-granite/granite-4.0-350m"]

# Its prompt ends inside the reasoning. Earlier reasoning shows only under the system prompt "keep".
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>"
    "{% if m.reasoning_content and messages[0].content == 'keep' %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant><think>"
    "{% if enable_thinking is false %}</think>{% endif %}{% endif %}"
)
END = 1  # The tiny model's end-of-sequence token.
LETTERS = dict.fromkeys(b"abcdefgh", 50)
SAMPLED = {"temperature": 1, "seed": 7, "logit_bias": LETTERS | {END: 40}}
QUESTION = [{"role": "user", "content": "Which pet?"}]


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    tame: bool


class Home(pydantic.BaseModel):
    pet: Pet
    rooms: int = pydantic.Field(ge=1, le=9)


TOOLS = [nybble.Tool("adopt", "Takes a pet home.", Pet, strict=True), nybble.Tool("wait")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_tiny_config(tmp_path_factory.mktemp("tiny"), eos_token_id=END)
    model = ("--model-id", folder, "--load-format", "dummy", "--threads", 1)
    with Server(*model, "--chat-template", TEMPLATE, "--chat-format", "qwen") as running:
        yield running


@pytest.fixture(params=[nybble.Client, Blocking], ids=["sync", "asyncio"])
def connect(request):
    return request.param


@pytest.fixture
def client(server, connect):
    with connect(server.address) as connected:
        yield connected


def over_http(server, path, **fields):
    reply = web.post(server, path, **fields)
    assert reply.status == 200, reply.body
    return reply.json()


def refusal(method, request):
    with pytest.raises(grpc.RpcError) as raised:
        method(request)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT, raised.value
    return raised.value.details()


def test_a_pydantic_class_an_adapter_or_a_schema(server, client):
    schema = Home.model_json_schema()
    response = client.generate("a", json_schema=Home, **SAMPLED)
    home = response.parse(Home)
    assert isinstance(home, Home) and response.parse() == home.model_dump()
    for same in (schema, json.dumps(schema), pydantic.TypeAdapter(Home)):
        assert client.generate("a", json_schema=same, **SAMPLED).text == response.text
    assert response.parse(pydantic.TypeAdapter(Home)) == home

    form = {"type": "json_schema", "json_schema": {"name": "home", "schema": schema}}
    body = {"prompt": "a", "max_tokens": 500, "response_format": form, **SAMPLED}
    assert over_http(server, "/v1/completions", **body)["choices"][0]["text"] == response.text

    with pytest.raises(nybble.IncompleteAnswerError, match="'length' after 5 tokens"):
        client.generate("a", json_schema=Home, max_new_tokens=5).parse(Home)


def test_the_other_constraints(client):
    assert re.fullmatch(r"\d{3}-[xy]", client.generate("a", regex=r"\d{3}-[xy]").text)
    assert client.generate("a", allowed_texts=["sí", "no"]).text in ("sí", "no")
    assert client.generate("a", ebnf='root ::= "<" ("p" | "q") ">"').text in ("<p>", "<q>")
    assert client.generate("a", json_object=True, logit_bias={ord("}"): 100}).parse() == {}


def test_reasoning_comes_apart_and_a_schema_binds_what_follows(server, client):
    chat = nybble.Chat(QUESTION, reasoning_budget=6)
    response = client.generate(chat, json_schema=Pet, **SAMPLED)
    assert re.fullmatch("[a-h]{6}", response.reasoning) and isinstance(response.parse(Pet), Pet)
    assert 6 <= response.reasoning_tokens <= response.generated_tokens - len(response.text)

    chunks = list(client.generate_stream(chat, json_schema=Pet, **SAMPLED))
    assert "".join(chunk.reasoning for chunk in chunks) == response.reasoning
    assert "".join(chunk.text for chunk in chunks) == response.text
    assert chunks[-1].response.message == response.message

    form = {"type": "json_schema", "json_schema": {"name": "p", "schema": Pet.model_json_schema()}}
    body = {"messages": QUESTION, "response_format": form, "thinking_token_budget": 6, **SAMPLED}
    message = over_http(server, "/v1/chat/completions", **body)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == (response.reasoning, response.text)

    off = client.generate(nybble.Chat(QUESTION, reasoning_effort="none"), json_schema=Pet)
    assert off.reasoning == "" and isinstance(off.parse(Pet), Pet)


def test_reasoning_stays_in_the_text_for_a_client_that_knows_nothing_of_it(server):
    def answer(parameters=None, **chat):
        fields = SAMPLED | {"max_new_tokens": 5} | (parameters or {})
        request = pb.GenerateRequest(chat={"messages": QUESTION, **chat}, parameters=fields)
        response = server.stub.Generate(request)
        return response.details.reasoning, response.generated_text

    reasoning, text = answer()
    assert reasoning == "" and re.fullmatch("[a-h]{5}", text)
    assert answer(separate_reasoning=False, reasoning_effort="high") == ("", text)
    assert answer(separate_reasoning=True) == answer(reasoning_effort="high") == (text, "")
    assert answer(reasoning_budget=99) == answer({"json_object": True}) == (text, "")


def test_calls_are_whole_streamed_and_the_same_as_over_http(server, client):
    chat = nybble.Chat(QUESTION, tools=TOOLS, tool_choice="adopt", reasoning_effort="none")
    response = client.generate(chat, **SAMPLED)
    [call] = response.tool_calls
    assert (response.finish_reason, response.text, call.name) == ("tool_calls", "", "adopt")
    assert call.id and isinstance(call.parse(Pet), Pet)
    assert call.result(Pet(kind="cat", tame=True))["content"] == '{"kind":"cat","tame":true}'

    chunks = list(client.generate_stream(chat, **SAMPLED))
    first, *rest = pieces = [piece for chunk in chunks for piece in chunk.tool_call_pieces]
    assert chunks[-1].response.tool_calls == [dataclasses.replace(call, id=first.id)]
    assert first.name == "adopt" and {(p.index, p.id, p.name) for p in rest} == {(0, "", "")}
    assert "".join(piece.arguments for piece in pieces) == call.arguments
    assert [piece.ends_call for piece in pieces] == [False] * len(rest) + [True]

    adopt = dataclasses.asdict(TOOLS[0]) | {"parameters": Pet.model_json_schema()}
    body = {
        "tools": [{"type": "function", "function": tool} for tool in (adopt, {"name": "wait"})],
        "tool_choice": {"type": "function", "function": {"name": "adopt"}},
        "reasoning_effort": "none",
        **SAMPLED,
    }
    reply = over_http(server, "/v1/chat/completions", messages=QUESTION, **body)
    said = reply["choices"][0]["message"]
    assert said["tool_calls"][0]["function"] == {"name": "adopt", "arguments": call.arguments}
    assert reply["usage"]["prompt_tokens"] == response.input_length

    history = dataclasses.replace(chat, messages=[*QUESTION, response.message, call.result("Rex")])
    text = client.tokenize(history).templated_text
    assert "Rex" in text and call.parse(Pet).kind in text.partition("Which pet?")[2]
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Rex"}
    tokenized = over_http(server, "/chat_tokenize", messages=[*QUESTION, said, result], **body)
    assert tokenized["templated_text"] == text

    cut = client.generate(chat, max_new_tokens=response.generated_tokens // 2, **SAMPLED)
    assert (cut.finish_reason, cut.tool_calls) == ("length", [])


def test_the_ways_to_choose_tools(client):
    def names(choice):
        chat = nybble.Chat(
            QUESTION,
            tools=TOOLS,
            tool_choice=choice,
            parallel_tool_calls=False,
            reasoning_effort="none",
        )
        response = client.generate(chat, max_new_tokens=120, n=12, **SAMPLED)
        return {tuple(call.name for call in choice.tool_calls) for choice in response.choices}

    assert names(nybble.ToolChoice("required", allowed=["wait"])) == {("wait",)}
    assert names("required") <= {("adopt",), ("wait",)}
    assert names("none") == names("auto") == {()}


def test_n_choices_whole_streamed_and_as_over_http(server, client):
    options = {"n": 3, "stop": "ab", **SAMPLED}
    # Each choice's last message describes the long prompt, and so is written by a worker.
    prompt, details = "x" * 1100, {"max_new_tokens": 60, "decoder_input_details": True}
    choices = client.generate(prompt, **details, **options).choices
    texts = [choice.text for choice in choices]
    assert len(set(texts)) == 3
    assert {(choice.finish_reason, choice.stop_sequence) for choice in choices} <= {
        ("stop_sequence", "ab"),
        ("length", ""),
    }
    reply = over_http(server, "/v1/completions", prompt=prompt, max_tokens=60, **options)
    assert [choice["text"] for choice in reply["choices"]] == texts

    chunks = list(client.generate_stream(prompt, **details, **options))
    for index, choice in enumerate(choices):
        own = [chunk for chunk in chunks if chunk.choice == index]
        assert [chunk.token for chunk in own] == choice.tokens
        assert own[-1].response == dataclasses.replace(choice, tokens=[])


def test_scores_are_the_log_probabilities_of_the_prompt(smollm2, connect):
    prompt = "The capital of France is"
    with connect(smollm2.address) as client:
        [whole] = client.score(prompt + " Paris", top_n_tokens=2)
        paris, rome = client.score(prompt, [" Paris", " Rome, of course"])
        [merged] = client.score(prompt + " Pa", "ris")  # " Paris" is one token.
        expected = client.generate(
            prompt + " Rome, of course", max_new_tokens=1, decoder_input_details=True
        )
        assert client.score(client.tokenize(prompt + " Paris").ids, top_n_tokens=2) == [whole]
    assert rome.tokens == expected.prefill[5:] and rome.top_tokens == []
    assert rome.logprob == pytest.approx(math.fsum(t.logprob for t in rome.tokens), rel=1e-12)
    assert merged == paris and paris.tokens == whole.tokens[5:]
    assert (paris.greedy, rome.greedy, whole.greedy) == (True, False, False)

    body = {"prompt": prompt + " Paris", "max_tokens": 0, "echo": True, "logprobs": 2}
    logprobs = over_http(smollm2, "/v1/completions", **body)["choices"][0]["logprobs"]
    assert [token.logprob for token in whole.tokens] == pytest.approx(logprobs["token_logprobs"])
    assert whole.top_tokens[0] == []
    for ours, theirs in zip(whole.top_tokens[1:], logprobs["top_logprobs"][1:], strict=True):
        assert [token.text for token in ours] == list(theirs)[:2]


def test_a_chats_own_answer_scores_as_it_was_generated(smollm2):
    question = [{"role": "user", "content": "Name a river."}]
    with nybble.Client(smollm2.address) as client:
        answer = client.generate(question, max_new_tokens=4)
        [score] = client.score(question, answer.text)
        begun = [*question, {"role": "assistant", "content": answer.tokens[0].text}]
        rest = answer.text.removeprefix(answer.tokens[0].text)
        [of_rest] = client.score(nybble.Chat(begun, continue_final_message=True), rest)
    assert score.greedy and score.tokens == answer.tokens and of_rest.tokens == answer.tokens[1:]


def test_detokenize(smollm2, connect):
    text = "한 two<|im_end|>"
    with connect(smollm2.address) as client:
        ids = client.tokenize(text).ids
        assert client.detokenize(ids) == text
        assert client.detokenize(ids, skip_special_tokens=True) == "한 two"
        assert (client.detokenize(ids[:1]), client.detokenize([])) == ("\ufffd", "")
    assert over_http(smollm2, "/detokenize", tokens=ids)["prompt"] == text


def test_embeddings_are_those_of_http(server, tmp_path):
    add_pooling(write_tiny_config(tmp_path), mode="lasttoken", normalize=True)
    inputs = ["one", "another"]
    with Server("--model-id", tmp_path, "--load-format", "dummy") as embedder:
        reply = over_http(embedder, "/v1/embeddings", input=inputs, dimensions=8)
        for connect in (nybble.Client, Blocking):
            with connect(embedder.address) as client:
                result = client.embed(inputs, dimensions=8)
                assert client.embed(list(b"one"), dimensions=8).vectors == result.vectors[:1]
                assert client.embed("one more", truncate=3) == client.embed("one")
                assert client.info().pooling == nybble.Pooling("lasttoken", 128, normalized=True)
            assert result.vectors == [pytest.approx(item["embedding"]) for item in reply["data"]]
            assert result.input_length == reply["usage"]["prompt_tokens"] == 10
        with nybble.Client(embedder.address) as client:
            scopes = [{}, {}, {"user": "ada"}, {"cache_salt": "s"}]
            cached = [client.embed("x" * 300, **scope).cached_tokens > 0 for scope in scopes]
        assert cached == [False, True, False, False]
        for field, request in [
            ("inputs", {}),
            ("inputs", {"inputs": [{}]}),
            ("inputs", {"inputs": [{"text": "a"}] * 2049}),
            ("dimensions", {"inputs": [{"text": "a"}], "dimensions": 129}),
        ]:
            assert f"`{field}" in refusal(embedder.stub.Embed, pb.EmbedRequest(**request))
        assert "embed" in refusal(embedder.stub.Score, pb.ScoreRequest(inputs="a"))
    assert "embed" in refusal(server.stub.Embed, pb.EmbedRequest(inputs=[{"text": "a"}]))


def test_info_has_the_formats_of_http(server, client):
    info, theirs = client.info(), web.request(server, "GET", "/info").json()
    assert (info.tool_format, info.pooling) == ("qwen", None)
    for name in ("tool_format", "weight_format", "head_format"):
        assert getattr(info, name) == theirs[name]
    assert info.kv_cache_dtype == theirs["cache_format"]
    assert info.max_n == theirs["max_best_of"]
    assert info.max_client_batch_size == theirs["max_client_batch_size"]


def chat_with(**fields):
    return {"chat": {"messages": QUESTION, "tools": [{"name": "f"}]} | fields}


def history_with(**fields):
    return chat_with(messages=[{"role": "assistant", **fields}, *QUESTION])


def text_with(**parameters):
    return {"inputs": "a", "parameters": parameters}


def test_bad_fields_are_refused_by_name_before_any_token(server):
    unenforceable = '{"type": "object", "not": {"required": ["a"]}}'
    past_limit = "a" * (2**18 + 1)
    cases = [
        ("`n`", text_with(n=0)),
        ("`n`", text_with(n=129)),
        ("`json_schema` and `regex`", text_with(json_schema="{}", regex="a")),
        ("`json_schema", text_with(json_schema="")),
        ("`json_schema", text_with(json_schema="[" * 100_000)),
        ("`json_schema.*not", text_with(json_schema=unenforceable)),
        ("`json_schema", text_with(json_schema=json.dumps({"const": past_limit}))),
        ("`regex`", text_with(regex="(")),
        ("`regex`", text_with(regex=past_limit)),
        ("`allowed_texts`", text_with(allowed_texts=["a" * 1024] * 257)),
        ("`ebnf`", text_with(ebnf="root ::=  missing")),
        ("`tools", chat_with(tools=[{"name": f"f{i}"} for i in range(1025)])),
        ("`tools", chat_with(tools=[{"name": "f" * 257}])),
        ("`tools", chat_with(tools=[{"name": "f", "parameters": "{"}])),
        ("`tools", chat_with(tools=[{"name": "f", "parameters": "[" * 100_000}])),
        ("not", chat_with(tools=[{"name": "f", "parameters": unenforceable, "strict": True}])),
        ("`tool_choice", chat_with(tool_choice={"name": "g"})),
        ("`tool_choice.mode`", chat_with(tool_choice={"mode": 9})),
        ("`tool_choice.name`", chat_with(tool_choice={"mode": "MODE_NAMED"})),
        ("`tool_choice.name`", chat_with(tool_choice={"mode": "MODE_NONE", "name": "f"})),
        ("`tool_choice.allowed`", chat_with(tool_choice={"name": "f", "allowed": ["f"]})),
        ("`reasoning_budget`", chat_with(reasoning_budget=-1)),
        ("arguments", history_with(tool_calls=[{"name": "f", "arguments": "[" * 100_000}])),
        ("131072 strings", history_with(tool_calls=[{}] * 2**17)),
    ]
    for pattern, fields in cases:
        request = pb.GenerateRequest(**fields)
        message = refusal(lambda given: next(server.stub.GenerateStream(given)), request)
        assert re.search(pattern, message), (pattern, message)


def test_every_new_text_of_a_chat_counts_towards_its_size(server):
    huge = "a" * (9 << 20)
    for fields in [
        chat_with(tools=[{"name": "f", "description": huge}]),
        chat_with(tools=[{"name": "f", "parameters": json.dumps({"title": huge})}]),
        history_with(reasoning=huge),
        history_with(name=huge),
        history_with(tool_call_id=huge),
        history_with(tool_calls=[{"name": "f", "arguments": json.dumps({"a": huge})}]),
        history_with(tool_calls=[{"name": "f", "id": huge}]),
        chat_with(tool_choice={"allowed": [huge]}),
        chat_with(tool_choice={"name": huge}),
        chat_with(reasoning_effort=huge),
    ]:
        request = pb.ScoreRequest(**fields, continuations=["a"] * 8)
        assert "64 MiB" in refusal(server.stub.Score, request)


def test_bad_scores_and_tokens_are_refused_by_name(server):
    for cause, fields in [
        ("`inputs`", {}),
        ("`messages`", {"chat": {}, "continuations": ["a"]}),
        ("`continuations[1]`", {"inputs": "a", "continuations": ["a", ""]}),
        ("`continuations` may have at most 128", {"inputs": "a", "continuations": ["a"] * 129}),
        ("`input_ids`", {"input_ids": {"ids": [5]}, "continuations": ["a"]}),
        ("too long", {"inputs": "a", "continuations": ["a" * 2048]}),
        ("`top_n_tokens`", {"inputs": "a", "top_n_tokens": -1}),
        ("`user`", {"inputs": "a", "continuations": ["a"], "user": "a" * 1025}),
    ]:
        assert cause in refusal(server.stub.Score, pb.ScoreRequest(**fields))
    assert "`tokens`" in refusal(server.stub.Detokenize, pb.DetokenizeRequest(tokens=[256]))
    server.wait_for_requests(0)


def test_generate_with_a_schema_or_a_regex(server):
    generate = ("generate", "--address", server.address, "a")
    schema = ("--json-schema", json.dumps(Home.model_json_schema()))
    Home.model_validate_json(run_nybble(*generate, *schema).stdout)
    assert re.fullmatch(r"\d{3}\n", run_nybble(*generate, "--regex", "[0-9]{3}").stdout)
    assert "cut at 5 tokens" in error_line(run_nybble(*generate, *schema, "--max-new-tokens", 5))


@pytest.mark.parametrize("system", ["keep", "drop"])
def test_chat_leaves_earlier_reasoning_to_the_template(server, system):
    flags = ["--address", server.address, "--system", system, "--reasoning-budget", 6]
    flags += ["--regex", "[a-h]{4}", "--seed", 7, "--temperature", 1]
    flags += [f"--logit-bias={token}={bias}" for token, bias in SAMPLED["logit_bias"].items()]
    result = run_nybble("chat", *flags, stdin=b"one\ntwo")
    assert result.returncode == 0, result.stderr

    history, answers = [{"role": "system", "content": system}], []
    with nybble.Client(server.address) as client:
        for question in ("one", "two"):
            history.append({"role": "user", "content": question})
            chat = nybble.Chat(history, reasoning_budget=6)
            answers.append(client.generate(chat, regex="[a-h]{4}", **SAMPLED))
            history.append(answers[-1].message)
        prompt = client.tokenize(history[:-1]).templated_text
    assert result.stdout.split() == [answer.text for answer in answers]
    assert result.stderr.split() == [answer.reasoning for answer in answers]
    assert (answers[0].reasoning in prompt) == (system == "keep")


@pytest.mark.full
@pytest.mark.parametrize("model", TRAINED_MODELS)
def test_a_trained_model_calls_a_tool_and_uses_its_result(model):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = nybble.Tool("get_weather", "Get the current weather in a city.", city)
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    with Server("--model-id", model, "--quantize", "int8", "--threads", 1) as server:
        with nybble.Client(server.address) as client:
            asked = client.generate(nybble.Chat(messages, tools=[tool]), max_new_tokens=64)
            [call] = asked.tool_calls
            assert (call.name, call.parse()) == ("get_weather", {"city": "Paris"})
            messages += [asked.message, call.result({"city": "Paris", "celsius": 17})]
            answer = client.generate(nybble.Chat(messages, tools=[tool]), max_new_tokens=64)
        assert "17" in answer.text and answer.tool_calls == []

        example = [sys.executable, ROOT / "sdk/python/examples/call_a_tool.py", server.address]
        variables = environment({"PYTHONPATH": ROOT / "sdk/python"})
        assert subprocess.check_output(example, env=variables, text=True) == answer.text + "\n"
