"""Limits on connections and on what they may make the server hold."""

import contextlib
import resource
import select
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import BIN_DIR, BUILD_DIR, Server, freeze, pb, pb_grpc, sockets, wait_until, web

MILLION_TOKENS = {"inputs": "a" * 1_000_000}  # The answer of /tokenize has about 50 MB.
DROPS = "nybble_dropped_answers_total"


@pytest.fixture(scope="module")
def server(long_model):
    with Server(*long_model, "--threads", 1) as running:
        yield running


def connect(server, stack):
    return stack.enter_context(sockets.connect(server.http_address))


def test_idle_connections_give_way_and_streams_do_not(long_model):
    with (
        Server(*long_model, "--max-connections", 4, "--threads", 1) as server,
        contextlib.ExitStack() as stack,
    ):
        stream = connect(server, stack)
        freeze(server.shards[0])
        stack.callback(server.shards[0].resume)
        body = b'{"inputs": "a"}'
        stream.sendall(sockets.head("/generate_stream", len(body)) + body)
        assert stream.recv(4096).startswith(b"HTTP/1.1 200")

        idle = [connect(server, stack) for _ in range(10)]
        assert web.request(server, "GET", "/health").status == 200
        assert [client.recv(1) for client in idle[:8]] == [b""] * 8
        assert not select.select(idle[8:], [], [], 0)[0]
        assert server.info().load.running_requests == 1


def test_grpc_connections_are_limited(tiny_model):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with Server(*tiny_model, "--max-connections", 2) as server, contextlib.ExitStack() as stack:

        def call():
            channel = stack.enter_context(grpc.insecure_channel(server.address, options))
            pb_grpc.GenerationStub(channel).Info(pb.InfoRequest(), timeout=60)

        call()
        call()
        with pytest.raises(grpc.RpcError) as failure:
            call()
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE


def test_connections_leave_descriptors_for_a_recovery(tiny_model):
    command = ("sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", BIN_DIR / "nybble", "serve")
    with Server(*tiny_model, command=command) as server, contextlib.ExitStack() as stack:
        server.info()
        for address in [server.address] * 300 + [server.http_address] * 300:
            stack.enter_context(sockets.connect(address))
        server.shards[0].kill()
        assert web.post(server, "/v1/completions", prompt="a").status == 200
        assert server.generate("a", max_new_tokens=1).details.generated_tokens == 1
        assert server.router.num_fds() < 240


def test_bodies_that_never_end_are_refused_oldest_first(tiny_model):
    part = b" " * (15 << 20)  # 6 of these fit in 96 MiB.
    with Server(*tiny_model) as server, contextlib.ExitStack() as stack:
        clients = [connect(server, stack) for _ in range(9)]
        for client in clients:
            client.sendall(sockets.head("/tokenize", len(part) + 15) + part)
        for client in clients[:3]:
            assert client.recv(4096).startswith(b"HTTP/1.1 429")
        clients[-1].sendall(b'{"inputs": "a"}')
        assert clients[-1].recv(4096).startswith(b"HTTP/1.1 200")


def test_only_stalled_readers_are_cut(tiny_model):
    with Server(*tiny_model) as server, contextlib.ExitStack() as stack:

        def ask():
            client = stack.enter_context(sockets.send(server, "/tokenize", MILLION_TOKENS))
            assert select.select([client], [], [], 120)[0]
            return client

        options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
        channel = stack.enter_context(grpc.insecure_channel(server.address, options))
        tokenize = channel.unary_stream("/nybble.v1.Generation/Tokenize")  # It reads when told to.
        unread = tokenize(pb.TokenizeRequest(inputs="a" * 30_000).SerializeToString(), timeout=300)
        unread.initial_metadata()

        pool = stack.enter_context(ThreadPoolExecutor(1))
        slow = pool.submit(sockets.reads_whole, ask(), bytes_per_second=5e6)
        stalled = [ask() for _ in range(5)]
        assert web.post(server, "/v1/completions", prompt="a").status == 200
        assert slow.result()
        whole = [sockets.reads_whole(client) for client in stalled]
        assert not whole[0] and whole[-1]
        with pytest.raises(grpc.RpcError, match="not read in time") as failure:
            next(unread)
        assert failure.value.code() == grpc.StatusCode.ABORTED
        drops = whole.count(False) + 1
        assert web.metrics(server)[DROPS] == drops
    assert server.log.count("outcome=dropped (The answer was not read") == drops


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "a", "n": 128, "logprobs": 20, "max_tokens": 8000},
        {"prompt": "a", "n": 128, "max_tokens": 8193},
        {"prompt": "a", "n": 128, "ignore_eos": True, "max_tokens": 60000},
        {"prompt": "a" * 400, "n": 128, "logprobs": 20, "echo": True, "stream": True},
    ],
)
def test_a_huge_answer_is_refused_before_it_is_generated(server, fields):
    steps = server.info().load.steps
    reply = web.post(server, "/v1/completions", **fields)
    assert reply.status == 400 and "at most 1048576 tokens" in reply.json()["error"]["message"]
    assert server.info().load.steps == steps


def test_the_copies_of_a_prompt_are_bounded(server):
    parameters = {"best_of": 128, "do_sample": True, "truncate": 1, "return_full_text": True}
    reply = web.post(server, "/generate", inputs="a" * (2**19 + 1), parameters=parameters)
    assert reply.status == 422 and "64 MiB" in reply.json()["error"]


def test_grpc_has_the_same_limit_and_one_on_fields(server):
    chat = pb.Chat(messages=[{}] * (2**17 + 1))
    for call, cause in [
        (lambda: server.generate("a", max_new_tokens=60000, top_n_tokens=20), "at most 1048576"),
        (lambda: server.stub.Generate(pb.GenerateRequest(chat=chat)), "limit of 131072 strings"),
    ]:
        with pytest.raises(grpc.RpcError, match=cause) as failure:
            call()
        assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_long_prompt_is_described_in_a_stream_as_in_a_whole_answer(server):
    fields = {"prompt": "a" * 1100, "echo": True, "logprobs": 1, "max_tokens": 2, "temperature": 0}
    whole = web.post(server, "/v1/completions", **fields).json()["choices"][0]["logprobs"]
    *events, end = web.post(server, "/v1/completions", **fields, stream=True).events()
    streamed = [p for event in events for p in event["choices"][0]["logprobs"]["token_logprobs"]]
    assert (streamed, end) == (whole["token_logprobs"], "[DONE]") and len(streamed) == 1102

    fields = {"max_new_tokens": 2, "decoder_input_details": True}
    *_, last = server.stream("a" * 1100, **fields)
    assert last.details.prefill == server.generate("a" * 1100, **fields).details.prefill


def test_many_choices_keep_nobody_out(server):
    fields = {"prompt": "a", "n": 128, "max_tokens": 60000, "stream": True}
    with server.abandoned_work(), sockets.send(server, "/v1/completions", fields):
        server.wait_for_requests(128)
        assert web.post(server, "/v1/completions", prompt="a").status == 200
        with sockets.send(server, "/v1/completions", fields):
            server.wait_for_requests(256)
            reply = web.post(server, "/v1/completions", prompt="a")
            assert (reply.status, reply.headers["retry-after"]) == (429, "1")
    reply = web.post(server, "/v1/completions", prompt="a", n=128, max_tokens=2)
    assert [choice["index"] for choice in reply.json()["choices"]] == list(range(128))


@pytest.mark.skipif("-" in BUILD_DIR.name, reason="a sanitizer aborts at a failed allocation")
def test_a_failed_allocation_fails_one_request(tiny_model):
    with Server(*tiny_model) as server:
        assert web.post(server, "/tokenize", inputs="a" * 3000).status == 200
        _, most = server.router.rlimit(resource.RLIMIT_AS)
        server.router.rlimit(resource.RLIMIT_AS, (server.router.memory_info().vms + 2**24, most))
        reply = web.post(server, "/tokenize", **MILLION_TOKENS)
        assert reply.status == 429 and "out of memory" in reply.json()["error"]
        assert web.post(server, "/v1/completions", prompt="a").status == 200
        server.router.rlimit(resource.RLIMIT_AS, (most, most))


def test_finished_streams_that_nobody_reads_keep_nobody_out(tiny_model):
    options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
    parameters = pb.Parameters(max_new_tokens=600, top_n_tokens=20, ignore_eos=True)
    with (
        Server(*tiny_model, "--max-concurrent-requests", 1) as server,
        grpc.insecure_channel(server.address, options) as channel,
    ):
        unread = []
        for count in range(1, 4):
            request = pb.GenerateRequest(inputs="a", parameters=parameters)
            unread.append(pb_grpc.GenerationStub(channel).GenerateStream(request, timeout=300))
            wait_until(lambda n=count: web.metrics(server)["tgi_request_success"] == n, "it ends")
        assert [len(list(stream)) for stream in unread] == [600] * 3
