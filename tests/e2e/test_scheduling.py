"""A running server under load: the queue, cancellation, preemption, and losing a shard."""

import contextlib
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import Server, freeze, pb, pb_grpc, wait_until

PLACES = 4


@pytest.fixture(scope="module")
def server(long_model):
    with Server(*long_model, "--max-concurrent-requests", PLACES) as running:
        yield running


def start_unary(server):
    return server.stub.Generate.future(pb.GenerateRequest(inputs="a"), timeout=300)


@contextlib.contextmanager
def frozen(process):
    freeze(process)
    try:
        yield
    finally:
        process.resume()


def failure(call):
    with pytest.raises(grpc.RpcError) as error:
        call()
    return error.value


def test_cancelling_a_stream_frees_its_pages(server):
    with server.abandoned_work():
        stream = server.stream("a")
        next(stream)
        assert server.info().load.kv_pages_used > 0
        stream.cancel()
    server.wait_for_log("outcome=CANCELLED")


def test_cancelling_a_unary_call_frees_its_pages(server):
    with server.abandoned_work():
        call = start_unary(server)
        wait_until(lambda: server.info().load.kv_pages_used, "the request runs")
        call.cancel()


def test_a_disconnect_frees_the_pages(server):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with server.abandoned_work(), grpc.insecure_channel(server.address, options) as channel:
        stub = pb_grpc.GenerationStub(channel)
        stream = stub.GenerateStream(pb.GenerateRequest(inputs="a"))
        next(stream)


def test_a_deadline_frees_the_pages(server):
    with server.abandoned_work():
        error = failure(lambda: server.generate("a", timeout=0.2))
        assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_request_can_be_cancelled_before_its_first_step(server):
    with server.abandoned_work():
        running = server.stream("a")
        next(running)
        with frozen(server.shards[0]):
            queued = server.stream("a" * 77)
            server.wait_for_requests(2)
            queued.cancel()
            server.wait_for_log("outcome=CANCELLED prompt_tokens=77 generated_tokens=0")
        server.wait_for_requests(1)
        running.cancel()


def test_a_full_queue_refuses_new_requests_and_spares_the_others(server):
    alone = server.generate("a", max_new_tokens=20).details.tokens
    with frozen(server.shards[0]):
        streams = [server.stream("a", max_new_tokens=20) for _ in range(PLACES)]
        server.wait_for_requests(PLACES)
        for call in (lambda: server.generate("a"), lambda: next(server.stream("a"))):
            error = failure(call)
            assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            assert "--max-concurrent-requests" in error.details()
        assert server.tokenize("a") == [97]
    for stream in streams:
        assert [message.token for message in stream] == list(alone)


def test_as_many_clients_as_places_are_never_refused(server):
    def client(_):
        for _ in range(25):
            assert server.generate("a", max_new_tokens=2).details.generated_tokens == 2
            assert len(list(server.stream("a", max_new_tokens=2))) == 2

    with ThreadPoolExecutor(PLACES) as pool:
        list(pool.map(client, range(PLACES)))


def test_a_client_that_does_not_read_delays_nobody(server):
    # Far more than the 64 KiB that this channel lets the server send ahead.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
    parameters = pb.Parameters(max_new_tokens=1500, top_n_tokens=20)
    with grpc.insecure_channel(server.address, options) as channel:
        request = pb.GenerateRequest(inputs="a", parameters=parameters)
        unread = pb_grpc.GenerationStub(channel).GenerateStream(request, timeout=300)
        first = next(unread)
        other = server.generate("a", max_new_tokens=1500)
        assert server.info().load.kv_pages_used == 0
        assert [message.token for message in (first, *unread)] == list(other.details.tokens)


@pytest.mark.parametrize(("dtype", "memory"), [("fp16", "320KiB"), ("int4", "512KiB")])
def test_no_page_leaks_through_preemptions_and_early_endings(tiny_model, dtype, memory):
    with Server(*tiny_model, "--kv-cache-dtype", dtype, "--kv-cache-memory", memory) as server:
        total = server.info().max_total_tokens

        def client(seed):
            length = random.Random(seed).randint(1, 100)
            fields = {"seed": seed, "temperature": 100}
            stream = server.stream("a" * length, stop=["z"] * (seed % 4 == 1), **fields)
            for message in stream:
                if seed % 4 == 2 and message.index == length:
                    stream.cancel()
                    return
            if seed % 4 != 1:
                assert message.index == total - length

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(client, range(8)))
        server.wait_for_requests(0)
        load = server.info().load
        assert load.preemptions > 0
        assert load.kv_pages_used == 0
        assert server.generate("a" * (total - 1)).details.generated_tokens == 1


def open_requests(server):
    """Returns, for a stream and a unary call in progress, functions that wait for their end."""
    stream, unary = server.stream("a", timeout=300), start_unary(server)
    server.wait_for_requests(2)
    return [lambda: list(stream), unary.result]


@pytest.mark.parametrize(("how", "seconds"), [(signal.SIGTERM, 1), (signal.SIGINT, 3600)])
def test_stopping_fails_the_requests_that_get_no_more_time(long_model, how, seconds):
    with Server(*long_model, "--graceful-termination-timeout", seconds) as server:
        requests = open_requests(server)
        with ThreadPoolExecutor(len(requests)) as pool:
            errors = pool.map(failure, requests)
            assert server.stop(how) == 0
        assert {error.code() for error in errors} == {grpc.StatusCode.UNAVAILABLE}
