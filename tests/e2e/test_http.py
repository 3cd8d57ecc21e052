"""HTTP itself, and what all routes share: bad input, disconnects, keys and stopping."""

import contextlib
import gzip
import http.client
import json
import signal
import socket

import grpc
import pytest

from harness import Server, freeze, serve_error, web

TEMPLATE = ("--chat-template", "{% for m in messages %}{{ m.content }}{% endfor %}")
LIMIT = 100_000
MESSAGES = [{"role": "user", "content": "a"}]
SMALL = json.dumps({"inputs": "a", "parameters": {"max_new_tokens": 3}}).encode()

# Requests that run until they are stopped.
ENDLESS = [
    ("/generate", {"inputs": "a"}),
    ("/generate_stream", {"inputs": "a"}),
    ("/v1/completions", {"prompt": "a", "max_tokens": 60000, "n": 2}),
    ("/v1/chat/completions", {"messages": MESSAGES}),
    ("/v1/chat/completions", {"messages": MESSAGES, "stream": True}),
]


@pytest.fixture(scope="module")
def server(long_model):
    flags = ("--payload-limit", LIMIT, "--max-concurrent-requests", 4, "--threads", 1)
    with Server(*long_model, *TEMPLATE, *flags) as running:
        yield running


@pytest.fixture(scope="module")
def answer(server):
    return {"generated_text": server.generate("a", max_new_tokens=3).generated_text}


def raw_socket(server):
    host, port = server.http_address.split(":")
    return socket.create_connection((host, port), timeout=60)


def head(length, *lines, path="/generate", version="1.1"):
    lines = [f"POST {path} HTTP/{version}", "Host: x", f"Content-Length: {length}", *lines, "", ""]
    return "\r\n".join(lines).encode()


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return web.read_reply(response)


@contextlib.contextmanager
def started(server, path, fields):
    with contextlib.closing(web.connect(server)) as connection:
        connection.request("POST", path, json.dumps(fields))
        yield connection


@pytest.mark.parametrize("kind", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_the_content_type_does_not_matter(server, answer, kind):
    headers = {"Content-Type": kind} if kind else {}
    assert web.request(server, "POST", "/generate", SMALL, headers).json() == answer


@pytest.mark.parametrize(
    "body",
    [
        b'{"inputs": "a", "parameters": {"max_new_tokens": 3.0}}',
        b'{"inputs": "a", "x": [{}], "parameters": {"max_new_tokens": 3, "y": 1, "stop": null}}',
        b'{"inputs": "b", "inputs": "a", "parameters": {"max_new_tokens": 3e0, "details": null}}',
        b'\xef\xbb\xbf{\r\n"inputs": "\\u0061",\r\n"parameters": {"max_new_tokens": 3}}\r\n',
        SMALL + b" " * (LIMIT - len(SMALL)),
    ],
    ids=range(5),
)
def test_ordinary_bodies(server, answer, body):
    assert web.request(server, "POST", "/generate", body).json() == answer


@pytest.mark.parametrize("path", ["/generate/", "//generate", "/generate?x=1", "http://x/generate"])
def test_spellings_of_a_path(server, answer, path):
    with raw_socket(server) as connection:
        connection.sendall(head(len(SMALL), path=path) + SMALL)
        assert reply_on(connection).json() == answer


def test_one_connection_serves_chunked_streamed_and_refused_requests(server, answer):
    with contextlib.closing(web.connect(server)) as connection:
        connection.connect()
        first_socket = connection.sock
        for _ in range(2):
            connection.request("POST", "/generate", iter([SMALL[:5], SMALL[5:]]))
            assert web.read_reply(connection.getresponse()).json() == answer
            connection.request("POST", "/generate_stream", SMALL)
            assert len(web.read_reply(connection.getresponse()).events()) == 3
            connection.request("POST", "/generate", b"{")
            assert web.read_reply(connection.getresponse()).status == 400
            connection.request("HEAD", "/info")
            assert web.read_reply(connection.getresponse()).status == 200
        assert connection.sock is first_socket


def test_expect_continue(server, answer):
    with raw_socket(server) as connection:
        connection.sendall(head(len(SMALL), "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(SMALL)
        assert reply_on(connection).json() == answer


def test_a_request_may_arrive_byte_by_byte_or_with_the_next(server, answer):
    whole = head(len(SMALL)) + SMALL
    with raw_socket(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in whole:
            connection.sendall(bytes([byte]))
        assert reply_on(connection).json() == answer
        connection.sendall(whole + b"\r\n" + head(len(SMALL), "Connection: close") + SMALL)
        assert connection.makefile("rb").read().count(b'{"generated_text":') == 2


def test_a_stream_over_http_1_0_ends_with_the_connection(server):
    with raw_socket(server) as connection:
        connection.sendall(head(len(SMALL), path="/generate_stream", version="1.0") + SMALL)
        reply = reply_on(connection)
    assert "transfer-encoding" not in reply.headers and len(reply.events()) == 3


@pytest.mark.parametrize("path", ["/generate_stream", "/v1/completions"])
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not valid JSON at byte 1: it is empty"),
        (b'{"inputs": "secret" x}', 400, "at byte 21"),
        (b"[]", 400, "must be a JSON object"),
        (b'{"inputs": "secret\xff"}', 400, "in `inputs`: invalid string: ill-formed UTF-8"),
        (b'{"a": {"b": [1, "\\ud800"]}}', 400, "in `a.b[1]`"),
        (b'{"top_p": 1e999}', 400, "in `top_p`: a number is too large"),
        (b'{"deep": ' + b"[" * 50_000, 400, "limit of 64 levels, in `deep[0]"),
        (b" " * (LIMIT + 1), 413, "--payload-limit"),
        (b" " * 20_000_000, 413, "--payload-limit"),
    ],
    ids=range(9),
)
def test_bodies_that_cannot_be_read(server, path, body, status, cause):
    reply = web.request(server, "POST", path, body)
    error = reply.json()["error"]
    message = error["message"] if path.startswith("/v1") else error
    assert reply.status == status and cause in message and "secret" not in message


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400),
        (head("many"), 400),
        (head(0, "Cookie: " + "x" * 70_000), 431),
        (head(LIMIT + 1, "Expect: 100-continue"), 413),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfffff\r\n", 413),
        (head(23, "Content-Encoding: gzip") + gzip.compress(b"{ }"), 415),
    ],
    ids=range(7),
)
def test_requests_that_cannot_be_read(server, data, status):
    with raw_socket(server) as connection:
        connection.sendall(data)
        reply = reply_on(connection)
        assert reply.status == status and reply.json()["error"]
        assert connection.recv(1) == b""


def test_unknown_routes_and_methods(server):
    reply = web.request(server, "GET", "/generate")
    assert (reply.status, reply.headers["allow"]) == (405, "POST")
    reply = web.post(server, "/chat/completions")
    assert reply.status == 404 and "/v1" in reply.json()["error"]
    assert "/v1/moderations" in web.post(server, "/v1/moderations").json()["error"]["message"]


@pytest.mark.parametrize(("path", "fields"), ENDLESS)
def test_a_disconnect_cancels(server, path, fields):
    with server.abandoned_work(), started(server, path, fields):
        server.wait_for_requests(fields.get("n", 1))


def test_a_full_queue_refuses_before_any_stream_starts(server):
    with server.abandoned_work(), contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(started(server, *ENDLESS[0]))
        server.wait_for_requests(3)
        assert web.post(server, "/v1/completions", prompt="a", n=2).status == 429
        stack.enter_context(started(server, *ENDLESS[0]))
        server.wait_for_requests(4)
        for path, fields in ENDLESS:
            reply = web.post(server, path, **fields)
            assert (reply.status, reply.json()["error_type"]) == (429, "overloaded")
        assert web.request(server, "GET", "/health").status == 200
    reply = web.post(server, "/v1/completions", prompt="a", n=5)
    assert (reply.status, reply.json()["error"]["param"]) == (400, "n")


def test_a_waiting_stream_gets_its_headers_and_keep_alives(long_model):
    with Server(*long_model, "--max-batch-size", 1, "--threads", 1) as server:
        freeze(server.shards[0])
        try:
            with started(server, *ENDLESS[1]) as connection:
                assert connection.getresponse().readline() == b":\n"
        finally:
            server.shards[0].resume()


def test_a_client_that_reads_late_loses_nothing(server):
    fields = {"inputs": "a", "parameters": {"max_new_tokens": 6000, "top_n_tokens": 20}}
    with started(server, "/generate_stream", fields) as connection:
        response = connection.getresponse()
        server.wait_for_log(r"outcome=length prompt_tokens=1 generated_tokens=6000")
        assert [e["index"] for e in web.read_reply(response).events()] == list(range(1, 6001))


def test_stopping_tells_open_requests(long_model):
    with (
        Server(*long_model, "--threads", 1) as server,
        started(server, *ENDLESS[0]) as unary,
        started(
            server, "/v1/completions", {"prompt": "a", "max_tokens": 60000, "stream": True}
        ) as stream,
        raw_socket(server),
    ):
        server.wait_for_requests(2)
        server.process.send_signal(signal.SIGINT)
        last = web.read_reply(stream.getresponse()).events()[-1]
        assert "stopping" in last["error"]["message"]
        assert web.read_reply(unary.getresponse()).status == 503
        assert server.wait() == 0


def test_the_api_key_guards_all_but_health_and_metrics(tiny_model):
    with Server(*tiny_model, env={"API_KEY": "Sesame"}) as server:
        for key in [None, "Bearer sesame", "Bearer Sesame2", "Bearer ", "Sesame"]:
            headers = {"Authorization": key} if key else {}
            for method, path in [("POST", "/"), ("POST", "/chat_tokenize"), ("GET", "/v1/models")]:
                reply = web.request(server, method, path, None, headers)
                assert reply.status == 401 and reply.json()["error"]
        for path in ("/", "/health", "/ping", "/live", "/metrics"):
            assert web.request(server, "GET", path).status == 200
        assert (
            web.request(server, "POST", "/", SMALL, {"Authorization": "bearer Sesame"}).status
            == 200
        )

        for call in (server.generate, server.tokenize, lambda text: next(server.stream(text))):
            with pytest.raises(grpc.RpcError) as error:
                call("a")
            assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert "Sesame" not in server.log


def test_cors(server, tiny_model):
    allow = "access-control-allow-origin"
    page = {"Origin": "https://a.example", "Access-Control-Request-Headers": "authorization"}
    assert allow not in web.request(server, "OPTIONS", "/generate", None, page).headers
    with Server(*tiny_model, "--cors-allow-origin", page["Origin"], "--api-key", "k") as open_one:
        reply = web.request(open_one, "OPTIONS", "/generate", None, page)
        assert reply.status == 200 and reply.headers[allow] == page["Origin"]
        assert reply.headers["access-control-allow-headers"] == "authorization"
        assert web.request(open_one, "POST", "/", SMALL, page).headers[allow] == page["Origin"]
        assert allow not in web.request(open_one, "GET", "/", None, {"Origin": "https://b"}).headers


def test_tgi_s_hostname_variable_gets_a_notice(tiny_model):
    with Server(*tiny_model, env={"HOSTNAME": "0.0.0.0"}) as server:
        assert server.url.startswith("http://127.0.0.1") and "--hostname 0.0.0.0" in server.log


def test_a_port_in_use_is_named(server, tiny_model):
    port = server.http_address.split(":")[1]
    assert f"{port} on 127.0.0.1 is already in use; choose another with --port" in serve_error(
        *tiny_model, "--port", port
    )
