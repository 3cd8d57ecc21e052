"""What one caller cannot learn of another or do in its name, and the record of refusals."""

import contextlib
import json

import grpc
import pytest

from harness import Server, pb, web

MEMO = "m" * 200
TEMPLATE = ("--chat-template", "{% for m in messages %}{{ m.content }}{% endfor %}")
SMALL = {"inputs": "a", "parameters": {"max_new_tokens": 1}}


@pytest.fixture(scope="module")
def server(tiny_model):
    with Server(*tiny_model, *TEMPLATE, "--cors-allow-origin", "https://a.example") as running:
        yield running


def cached_over_tgi(server, token):
    body = SMALL | {"inputs": MEMO}
    reply = web.request(server, "POST", "/generate", body, {"Authorization": token})
    return int(reply.headers["x-cached-tokens"])


def cached_over_openai(server, token):
    body = {"messages": [{"role": "user", "content": MEMO}], "max_tokens": 1}
    reply = web.request(server, "POST", "/v1/chat/completions", body, {"Authorization": token})
    return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def cached_over_grpc(server, token):
    request = pb.GenerateRequest(inputs=MEMO, parameters=pb.Parameters(max_new_tokens=1))
    return server.stub.Generate(request, metadata=[("authorization", token)]).details.cached_tokens


def cached_over_grpc_stream(server, token):
    request = pb.GenerateRequest(inputs=MEMO, parameters=pb.Parameters(max_new_tokens=1))
    (last,) = server.stub.GenerateStream(request, metadata=[("authorization", token)])
    return last.details.cached_tokens


WAYS = [cached_over_tgi, cached_over_openai, cached_over_grpc, cached_over_grpc_stream]


def test_bearer_tokens_do_not_share_cached_prefixes(server):
    assert [cached(server, f"Bearer {i}") for i, cached in enumerate(WAYS)] == [0] * 4
    assert [cached(server, "Bearer 0") for cached in WAYS] == [192] * 4


def test_a_flag_makes_them_share(tiny_model):
    with Server(*tiny_model, *TEMPLATE, "--share-prefix-cache") as server:
        found = [cached(server, f"Bearer {i}") for i, cached in enumerate(WAYS)]
    assert found == [0, 192, 192, 192]


@pytest.mark.parametrize(
    ("origin", "host", "status"),
    [
        ("https://a.example", None, 200),
        ("http://127.0.0.1:3000", "127.0.0.1:3000", 200),
        ("http://localhost:3000", "LOCALHOST:3000", 200),
        ("https://proxy.example", "proxy.example:443", 200),
        ("https://b.example", None, 403),
        ("https://a.example.org", None, 403),
        ("null", None, 403),
        ("http://127.0.0.1:3001", "127.0.0.1:3000", 403),
        ("http://rebound.example:3000", "rebound.example:3000", 403),
        ("http://127.0.0.1.example", "127.0.0.1.example", 403),
    ],
)
def test_only_our_pages_and_allowed_ones_may_post(server, origin, host, status):
    headers = {"Origin": origin} | ({"Host": host} if host else {})
    before = web.metrics(server)["tgi_request_count"]
    reply = web.request(server, "POST", "/generate", SMALL, headers)
    assert reply.status == status
    assert status == 200 or "--cors-allow-origin" in reply.json()["error"]
    assert web.metrics(server)["tgi_request_count"] - before == (status == 200)
    assert web.request(server, "GET", "/health", None, headers).status == 200


@pytest.mark.parametrize(
    ("site", "status"), [("same-origin", 200), ("same-site", 403), ("cross-site", 403), (None, 403)]
)
def test_a_page_behind_a_proxy_may_post_if_the_browser_vouches_for_it(server, site, status):
    headers = {"Origin": "https://chat.example"} | ({"Sec-Fetch-Site": site} if site else {})
    reply = web.request(server, "POST", "/generate", SMALL, headers)
    assert reply.status == status
    assert status == 200 or "proxy" in reply.json()["error"]


def test_refusals_are_logged_and_counted(tiny_model):
    key = {"Authorization": "Bearer Sesame"}
    with Server(*tiny_model, "--api-key", "Sesame", "--json-output") as server:
        replies = [
            web.request(server, "POST", "/generate", SMALL, {"Authorization": "Bearer secret"}),
            web.request(server, "GET", "/nowhere?secret", None, key),
            web.request(server, "POST", "/generate", b'{"secret": x', key),
            web.request(server, "POST", "/tokenize", {"inputs": 1}, key),
        ]
        codes = []
        for method, body, token in [
            ("Generate", b"", "Bearer secret"),
            ("Nowhere", b"", "Bearer Sesame"),
            ("Tokenize", b"\x0a\x7fsecret", "Bearer Sesame"),
        ]:
            call = server.channel.unary_unary(f"/nybble.v1.Generation/{method}")
            with pytest.raises(grpc.RpcError) as failure:
                call(body, metadata=[("authorization", token)])
            codes.append(failure.value.code().name)
        with contextlib.closing(web.connect(server)) as connection:
            connection.send(b"not HTTP\r\n\r\n")
            assert connection.sock.recv(12) == b"HTTP/1.1 400"
        counts = web.metrics(server)
    assert codes == ["UNAUTHENTICATED", "UNIMPLEMENTED", "INVALID_ARGUMENT"]
    lines = [line for line in map(json.loads, server.log.splitlines()) if "status" in line]
    assert [line["status"] for line in lines] == [401, 404, 400, 422, 401, 404, 400, 400]
    assert [line["request_id"] for line in lines[:4]] == [
        r.headers["x-request-id"] for r in replies
    ]
    assert lines[1]["route"] == "GET /nowhere" and "secret" not in server.log
    for status, count in {400: 3, 401: 2, 403: 0, 404: 2, 422: 1}.items():
        assert counts[f'nybble_refused_requests_total{{status="{status}"}}'] == count
