"""Limits on connections and on what they may make the server hold."""

import contextlib
import json
import select
import socket

import grpc
import pytest

from harness import Server, pb, pb_grpc, wait_until, web


def connect(server, stack):
    return stack.enter_context(socket.create_connection(server.http_address.split(":"), 60))


def head(path, length):
    return b"POST %b HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (path, length)


def test_idle_connections_give_way_and_streams_do_not(long_model):
    with (
        Server(*long_model, "--max-connections", 4, "--threads", 1) as server,
        contextlib.ExitStack() as stack,
    ):
        stream = connect(server, stack)
        server.shards[0].suspend()
        stack.callback(server.shards[0].resume)
        body = b'{"inputs": "a"}'
        stream.sendall(head(b"/generate_stream", len(body)) + body)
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


def test_bodies_that_never_end_are_refused_oldest_first(tiny_model):
    part = b" " * (15 << 20)  # 17 of these fit in 256 MiB.
    with Server(*tiny_model) as server, contextlib.ExitStack() as stack:
        clients = [connect(server, stack) for _ in range(20)]
        for client in clients:
            client.sendall(head(b"/tokenize", len(part) + 15) + part)
        for client in clients[:3]:
            assert client.recv(4096).startswith(b"HTTP/1.1 429")
        clients[-1].sendall(b'{"inputs": "a"}')
        assert clients[-1].recv(4096).startswith(b"HTTP/1.1 200")


def test_responses_that_nobody_reads_are_dropped_oldest_first(tiny_model):
    body = json.dumps({"inputs": "a" * 1_000_000}).encode()  # The answer has about 50 MB.
    with Server(*tiny_model) as server, contextlib.ExitStack() as stack:
        clients = [connect(server, stack) for _ in range(8)]
        for client in clients:
            client.sendall(head(b"/tokenize", len(body)) + body)
            assert select.select([client], [], [], 60)[0]

        def is_whole(client):
            tail = b""
            while not tail.endswith(b"}]") and (piece := client.recv(1 << 20)):
                tail = tail[-1:] + piece
            return tail.endswith(b"}]")

        assert is_whole(clients[-1]) and not is_whole(clients[0])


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
