"""The Python SDK, with the newest and the oldest grpcio and protobuf that it supports."""

import asyncio
import dataclasses
import json
import shutil
import socket
import subprocess
import sys
import threading

import grpc
import pytest

import nybble
from harness import ROOT, Server, pb, pb_grpc
from harness.api import serving
from harness.clients import Blocking
from harness.programs import environment

PROMPT = "The capital of France is"
QUESTION = [{"role": "user", "content": "Name three rivers."}]
QUICK = {"max_retries": 3, "initial_backoff": 0.001}


@pytest.fixture(params=[nybble.Client, Blocking], ids=["sync", "asyncio"])
def connect(request):
    return request.param


@pytest.fixture(scope="module")
def endless(long_model):
    with Server(*long_model, "--threads", 1) as server:
        yield server


class Flaky(pb_grpc.GenerationServicer):
    """Fails its first calls, and every stream after one token."""

    calls, failures, code = 0, 0, None

    def Generate(self, request, context):
        self.calls += 1
        if self.calls <= self.failures:
            context.abort(self.code, "scripted")
        return pb.GenerateResponse(generated_text="ok")

    def GenerateStream(self, request, context):
        yield pb.GenerateStreamResponse(text=self.Generate(request, context).generated_text)
        context.abort(grpc.StatusCode.UNAVAILABLE, "lost")


@pytest.fixture
def flaky():
    with serving(Flaky()) as script:
        yield script


def test_the_types_have_every_field_of_the_proto():
    assert {*nybble.Parameters.__annotations__} == {*pb.Parameters.DESCRIPTOR.fields_by_name}
    pairs = [
        (nybble.Info, pb.InfoResponse),
        (nybble.Shard, pb.ShardInfo),
        (nybble.Load, pb.Load),
        (nybble.Token, pb.Token),
        (nybble.Chat, pb.Chat),
        (nybble.Tool, pb.Tool),
        (nybble.ToolChoice, pb.ToolChoice),
        (nybble.ToolCall, pb.ToolCall),
        (nybble.ToolCallPiece, pb.ToolCallPiece),
        (nybble.Score, pb.Score),
        (nybble.Pooling, pb.Pooling),
    ]
    for ours, message in pairs:
        assert {*ours.__annotations__} == {*message.DESCRIPTOR.fields_by_name}
    positional = {"inputs", "input_ids", "chat", "continuations"}
    for ours, message in [
        (nybble.ScoreParameters, pb.ScoreRequest),
        (nybble.EmbedParameters, pb.EmbedRequest),
    ]:
        assert {*ours.__annotations__} == {*message.DESCRIPTOR.fields_by_name} - positional


class Recorder(pb_grpc.GenerationServicer):
    """Keeps the last request."""

    def Generate(self, request, context):
        self.request = request
        call = {"id": "i", "name": "f", "arguments": '{"x": 1}'}
        details = {"finish_reason": 4, "reasoning": "r", "tool_calls": [call]}
        return pb.GenerateResponse(generated_text="t", details=details)

    def Embed(self, request, context):
        self.request = request
        return pb.EmbedResponse(embeddings=[{"values": [0.5, 2]}], input_length=3, cached_tokens=1)


@pytest.fixture
def recorded(connect):
    with serving(Recorder()) as recorder, connect(recorder.address) as client:
        yield client, recorder


def test_tools_and_histories_in_every_form(recorded):
    client, recorder = recorded
    response = client.generate("a")
    [call] = response.tool_calls
    assert (response.finish_reason, call.parse()) == ("tool_calls", {"x": 1})
    with pytest.raises(nybble.IncompleteAnswerError, match="tool_calls"):
        response.parse()

    fields = {"name": "f", "description": "d", "parameters": {"title": "é"}, "strict": True}
    function = {"name": "f", "arguments": call.arguments}
    turn = {"role": "assistant", "content": "t", "name": None}
    sent = {
        "messages": [
            turn | {"reasoning": "r", "tool_calls": [{"id": "i", **function}]},
            {"role": "tool", "content": '["é"]', "tool_call_id": "i"},
        ],
        "tools": [fields | {"parameters": '{"title":"é"}'}],
        "parallel_tool_calls": True,
        "reasoning_budget": 0,
        "separate_reasoning": True,
    }
    in_openai_form = {"id": "i", "type": "function", "function": function}
    for said, tool in [
        (json.loads(json.dumps(response.message)), nybble.Tool(**fields)),
        (turn | {"reasoning": "r", "tool_calls": [call]}, fields),
        (
            turn | {"reasoning_content": "r", "tool_calls": [in_openai_form]},
            {"type": "function", "function": fields},
        ),
    ]:
        client.generate(nybble.Chat([said, call.result(["é"])], tools=[tool], reasoning_budget=0))
        assert recorder.request.chat == pb.Chat(**sent)

    for choice, expected in [
        ("none", {"mode": "MODE_NONE"}),
        ("f", {"name": "f"}),
        ({"type": "function", "function": {"name": "f"}}, {"mode": "MODE_NAMED", "name": "f"}),
        (nybble.ToolChoice("required", allowed=("f",)), {"mode": 3, "allowed": ["f"]}),
    ]:
        client.generate(nybble.Chat(QUESTION, tool_choice=choice))
        assert recorder.request.chat.tool_choice == pb.ToolChoice(**expected)


def test_one_input_to_embed_or_several(recorded):
    client, recorder = recorded
    text, ids = {"text": "ab"}, {"ids": {"ids": [1, 2]}}
    for inputs, expected in [("ab", [text]), ((1, 2), [ids]), (["ab", [1, 2]], [text, ids])]:
        result = client.embed(inputs, dimensions=2, add_special_tokens=False)
        assert result == nybble.Embeddings([[0.5, 2]], input_length=3, cached_tokens=1)
        assert recorder.request == pb.EmbedRequest(
            inputs=expected, dimensions=2, add_special_tokens=False
        )
    for inputs in (b"ab", [b"ab"], None):
        with pytest.raises(TypeError, match="texts or lists"):
            client.embed(inputs)


def test_names_what_it_cannot_send(recorded):
    client, _ = recorded
    for field, prompt, parameters in [
        ("json_schema", "a", {"json_schema": int}),
        ("json_schema", "a", {"json_schema": {"const": float("nan")}}),
        (r"tools\[0\]`", nybble.Chat(QUESTION, tools=[{"type": "web_search"}]), {}),
        (r"tools\[0\].parameters", nybble.Chat(QUESTION, tools=[nybble.Tool("f", "", 1)]), {}),
        ("tool_choice", nybble.Chat(QUESTION, tool_choice=nybble.ToolChoice("any")), {}),
        ("tool_choice", nybble.Chat(QUESTION, tool_choice={"type": "function", "function": 1}), {}),
        (r"messages\[1\]`", [*QUESTION, {"role": "user", "content": ["a"]}], {}),
        (r"messages\[0\].tool_calls\[0\]", [{"role": "assistant", "tool_calls": ["f"]}], {}),
    ]:
        with pytest.raises(nybble.InvalidRequestError, match=field):
            client.generate(prompt, **parameters)
    with pytest.raises(TypeError, match=r"nybble\.Chat\(messages, tools="):
        client.generate(QUESTION, tools=[])


def test_generate_and_stream(smollm2, connect):
    options = {
        "max_new_tokens": 5,
        "seed": 2**64 - 1,
        "top_k": 9,
        "top_n_tokens": 2,
        "logit_bias": {30: -5},
    }
    expected = smollm2.generate(PROMPT, **options)
    with connect(smollm2.address) as client:
        response = client.generate(PROMPT, decoder_input_details=True, top_p=None, **options)
        chunks = list(client.generate_stream(client.tokenize(PROMPT).ids, **options))
    assert response.text == expected.generated_text == "".join(chunk.text for chunk in chunks)
    assert response.tokens == [
        nybble.Token(t.id, t.text, t.logprob, t.special) for t in expected.details.tokens
    ]
    assert (response.finish_reason, response.seed, response.input_length) == (
        "length",
        2**64 - 1,
        5,
    )
    assert response.prefill[0] == nybble.Token(smollm2.tokenize("The")[0], "The", None, False)
    assert [(c.token, c.top_tokens) for c in chunks] == [
        *zip(response.tokens, response.top_tokens, strict=True)
    ]
    summary = dataclasses.replace(response, prefill=[], tokens=[], top_tokens=[])
    assert [chunk.response for chunk in chunks] == [None] * 4 + [summary]


def test_chat_tokenize_and_info(smollm2, connect):
    with connect(smollm2.address) as client:
        text = client.tokenize(QUESTION).templated_text
        assert text.endswith("rivers.<|im_end|>\n<|im_start|>assistant\n")
        assert client.generate(QUESTION, max_new_tokens=3) == client.generate(
            text, max_new_tokens=3
        )
        open_chat = nybble.Chat(QUESTION, continue_final_message=True)
        assert client.tokenize(open_chat).templated_text.endswith("rivers.")
        assert client.generate(PROMPT, stop="ris").text == " Pa"
        info = client.info()
    assert (
        info.has_chat_template and info.vocab_size == 49152 and info.version == nybble.__version__
    )
    assert info.shards[0].device.startswith("cpu") and info.load.kv_pages_total > 0


def test_exceptions_by_cause(endless, connect):
    with connect(endless.address) as client:
        for field, value in [("top_p", 2), ("top_k", 2**40), ("seed", -1), ("temperature", "hot")]:
            with pytest.raises(nybble.InvalidRequestError, match=field):
                client.generate("a", **{field: value})
        for prompt, cause in [
            ("", "inputs"),
            ("\ud800", "inputs"),
            ("a" * 2**25, "too large"),
            (QUESTION, "--chat-template"),
        ]:
            with pytest.raises(nybble.InvalidRequestError, match=cause):
                list(client.generate_stream(prompt))
        with pytest.raises(TypeError, match=r"max_tokens.*max_new_tokens"):
            client.generate("a", max_tokens=1)
        with endless.abandoned_work(), pytest.raises(nybble.DeadlineExceededError):
            client.generate("a", timeout=0.05)
    with pytest.raises(nybble.CancelledError):
        client.info()
    with pytest.raises(ValueError, match="not a URL"):
        connect(endless.url)


def test_the_api_key(tiny_model, connect):
    with Server(*tiny_model, "--api-key", "k") as server:
        with connect(server.address, api_key="k\n") as client:
            assert len(list(client.generate_stream("a", max_new_tokens=2))) == 2
        with connect(server.address) as client:
            with pytest.raises(nybble.AuthenticationError):
                client.info()
            for call in (client.score, client.embed, client.detokenize):
                with pytest.raises(nybble.AuthenticationError):
                    call([1])


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (grpc.StatusCode.UNAVAILABLE, nybble.UnavailableError),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, nybble.OverloadedError),
    ],
)
def test_retries_but_never_after_a_token(flaky, connect, code, error):
    with connect(flaky.address, **QUICK) as client:
        flaky.code, flaky.failures = code, 3
        assert client.generate("a").text == "ok"

        flaky.calls, flaky.failures = 0, 4
        with pytest.raises(error, match="scripted"):
            client.generate("a")

        flaky.calls, flaky.failures = 0, 1
        stream = client.generate_stream("a")
        assert next(stream).text == "ok"
        with pytest.raises(nybble.UnavailableError, match="lost"):
            next(stream)
        assert flaky.calls == 2

        flaky.calls, flaky.code = 0, grpc.StatusCode.INTERNAL
        with pytest.raises(nybble.GenerationError):
            client.generate("a")


def test_closing_ends_the_wait_for_a_retry(flaky):
    flaky.code, flaky.failures = grpc.StatusCode.UNAVAILABLE, 2
    for call in (
        nybble.Client.generate,
        lambda *given: next(nybble.Client.generate_stream(*given)),
    ):
        client = nybble.Client(flaky.address, initial_backoff=9999, max_backoff=9999)
        threading.Timer(0.2, client.close).start()
        with pytest.raises(nybble.CancelledError):
            call(client, "a")


def test_a_call_waits_for_a_server_that_is_starting(tiny_model, connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with (
            connect(f"127.0.0.1:{port}", **QUICK) as client,
            pytest.raises(nybble.UnavailableError, match=str(port)),
        ):
            client.info()
    server = Server(*tiny_model, "--grpc-port", port)
    server.start()
    try:
        with connect(f"127.0.0.1:{port}", max_retries=600, max_backoff=0.1) as client:
            assert client.info().vocab_size == 256
    finally:
        server.close()


def test_leaving_a_stream_cancels_it(endless):
    with nybble.Client(endless.address) as client:
        stream = client.generate_stream("a")
        with endless.abandoned_work():
            for _ in stream:
                break
        with pytest.raises(nybble.CancelledError):
            next(stream)
        with endless.abandoned_work(), client.generate_stream("a") as stream:
            next(stream)
        with endless.abandoned_work():
            next(client.generate_stream("a"))
        stream = client.generate_stream("a")
        next(stream)
        threading.Timer(0.01, stream.close).start()
        with endless.abandoned_work(), pytest.raises(nybble.CancelledError):
            list(stream)


def test_leaving_an_async_stream_or_cancelling_a_task_cancels_the_call(endless):
    async def requests(count):
        await asyncio.to_thread(endless.wait_for_requests, count)

    async def leave():
        async with nybble.AsyncClient(endless.address) as client:
            stream = client.generate_stream("a")
            async for _ in stream:
                break
            await requests(0)
            async with client.generate_stream("a") as stream:
                await anext(stream)
            await requests(0)
            await anext(client.generate_stream("a"))
            await requests(0)
            stream = client.generate_stream("a" * 60_000)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.01)
            with pytest.raises(nybble.CancelledError):
                await anext(stream)
            await requests(0)
            task = asyncio.create_task(client.generate("a"))
            await requests(1)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            task = asyncio.create_task(client.generate("a"))
            await requests(1)
        with pytest.raises(nybble.CancelledError):
            await task

    with endless.abandoned_work():
        asyncio.run(leave())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_and_runs_its_examples(smollm2, tmp_path, source):
    def run(*command, **variables):
        return subprocess.check_output(command, cwd=tmp_path, env=environment(variables), text=True)

    pip = (sys.executable, "-m", "pip", "--quiet")
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "sdk/python", repository / "sdk/python")
    if source == "wheel":
        run(*pip, "wheel", *offline, repository / "sdk/python")
        [package] = tmp_path.glob("nybble-*-py3-none-any.whl")
    else:
        git = ("git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com")
        for command in (
            ["init", "-q"],
            ["add", "."],
            ["commit", "-q", "--no-gpg-sign", "-m", "SDK"],
        ):
            run(*git, *command)
        package = f"git+file://{repository}#subdirectory=sdk/python"
    run(*pip, "install", *offline, "--target", "site", package)
    assert (tmp_path / "site/nybble/py.typed").exists()

    def example(name):
        script = ROOT / "sdk/python/examples" / name
        return run(sys.executable, script, smollm2.address, PYTHONPATH=tmp_path / "site")

    assert (
        example("generate.py") == smollm2.generate(PROMPT, max_new_tokens=16).generated_text + "\n"
    )
    if source == "wheel":
        assert "Tokyo" in example("many_at_once.py")
        with nybble.Client(smollm2.address) as client:
            assert (
                example("stream_chat.py")
                == client.generate(QUESTION, max_new_tokens=32).text + "\n"
            )
