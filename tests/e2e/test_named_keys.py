"""Several API keys, each with a name in logs and metrics."""

import json

import grpc
import pytest

from harness import Server, pb, serve_error, web

# As an editor on Windows saves it.
KEYS = (
    '\ufeff# Teams\r\nsearch=s3cret-1\r\n\r\n ada@example.com = "czNjcmV0Mg==" \r\nsearch=s3cret-3'
)


def generate(server, key, **headers):
    body = {"inputs": "abc", "parameters": {"max_new_tokens": 2, "ignore_eos": True}}
    headers["Authorization"] = f"Bearer {key}"
    return web.request(server, "POST", "/generate", body, headers).status


def test_each_key_is_logged_and_counted_by_its_name(tiny_model, tmp_path):
    (tmp_path / "keys").write_bytes(KEYS.encode())
    flags = ("--api-keys-file", tmp_path / "keys", "--api-key", "s3cret-0", "--json-output")
    with Server(*tiny_model, *flags) as server:
        assert web.metrics(server)['nybble_key_prompt_tokens_total{key="search"}'] == 0
        keys = ["s3cret-0", "s3cret-1", "czNjcmV0Mg==", "s3cret-3", "search", "s3cret", ""]
        assert [generate(server, key) for key in keys] == [200] * 4 + [401] * 3
        metadata = [("authorization", "Bearer s3cret-1"), ("x-request-id", "last")]
        with pytest.raises(grpc.RpcError, match="must not be empty"):
            server.stub.Generate(pb.GenerateRequest(inputs=""), metadata=metadata)
        server.wait_for_log("Request last")
        found = web.metrics(server)
        assert web.request(server, "GET", "/chat").status == 200
        assert web.request(server, "GET", "/tokenizer_info").status == 401

    for name, requests in {"default": 1, "search": 2, "ada@example.com": 1}.items():
        assert found[f'nybble_key_requests_total{{key="{name}",outcome="success"}}'] == requests
        assert found[f'nybble_key_prompt_tokens_total{{key="{name}"}}'] == 3 * requests
        assert found[f'nybble_key_generated_tokens_total{{key="{name}"}}'] == 2 * requests
    assert found['nybble_key_requests_total{key="search",outcome="failure"}'] == 1
    names = [line["key"] for line in map(json.loads, server.log.splitlines()) if "key" in line]
    assert names == ["default", "search", "ada@example.com", "search", "search"]
    assert "s3cret" not in server.log + str(found)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"# None yet\n", "has no keys"),
        (b"a=1\ns3cret\n", "line 2 of"),
        (b"# Teams\ra=1\r\ns3cret\r", "line 3 of"),
        (b"s3cretA==\n", "must be NAME=KEY"),
        (b"a=\n", "must be NAME=KEY"),
        (b'a=""\n', "must be NAME=KEY"),
        (b"a b=s3cret\n", "must be NAME=KEY"),
        (b"a=s3cret # Ada's\n", "without spaces or a comment"),
        (b"a=s3cret\nb=s3cret\n", "repeats a key"),
        ("a=s3cret\n".encode("utf-16"), "must be saved as UTF-8"),
        (b"".join(b"a=%d\n" % index for index in range(1025)), "limit of 1024 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_without_quoting_it(tiny_model, tmp_path, contents, cause):
    (tmp_path / "keys").write_bytes(contents)
    error = serve_error(*tiny_model, "--api-keys-file", tmp_path / "keys")
    assert "--api-keys-file" in error and cause in error and "s3cret" not in error


def test_an_empty_variable_does_not_open_the_server(tiny_model):
    assert "API_KEYS_FILE is empty" in serve_error(*tiny_model, env={"API_KEYS_FILE": ""})
