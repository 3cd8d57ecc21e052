"""/openapi.json, held to the routes that there are and to what they really take and answer.

These need the environment of applications.
"""

import json
import re
import struct

import jsonschema
import openapi_spec_validator
import pytest

from harness import ROOT, TINY_CONFIG, Server, web, write_tiny_config
from harness.embedding_files import add_pooling

FILE = json.loads((ROOT / "router/api/pages/openapi.json").read_text())
OPERATIONS = {
    (method.upper(), path): operation
    for path, operations in FILE["paths"].items()
    for method, operation in operations.items()
}
KEY = {"Authorization": "Bearer the-key"}
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
TEMPLATE += "{% if enable_thinking %}<think>{% endif %}"

SCHEMA = {"type": "object", "properties": {"warm": {"type": "boolean"}}, "required": ["warm"]}
SCHEMA |= {"additionalProperties": False}
FUNCTION = {"name": "look", "parameters": SCHEMA}
DETAILS = {"max_new_tokens": 3, "details": True, "top_n_tokens": 2, "do_sample": True}

# What to add to a route's example, so that its answers have their optional parts too.
VARIANTS = {
    "/generate": [{"parameters": DETAILS | {"best_of": 2, "decoder_input_details": True}}],
    "/generate_stream": [{"parameters": DETAILS}],
    "/v1/chat/completions": [
        {"logprobs": True, "top_logprobs": 2, "stream_options": {"include_usage": True}},
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "weather", "schema": SCHEMA},
            }
        },
        {
            "tools": [{"type": "function", "function": FUNCTION}],
            "tool_choice": {"type": "function", "function": {"name": "look"}},
            "reasoning_effort": "low",
            "thinking_token_budget": 9,
            "max_tokens": 200,
        },
    ],
    "/v1/completions": [{"prompt": [[1, 2], [3]], "echo": True, "logprobs": 2}],
    "/v1/responses": [
        {
            "tools": [{"type": "function", **FUNCTION}],
            "tool_choice": {"type": "function", "name": "look"},
            "reasoning": {"effort": "low"},
            "thinking_token_budget": 9,
            "max_output_tokens": 200,
        }
    ],
    "/v1/messages": [
        {
            "tools": [{"name": "look", "input_schema": SCHEMA}],
            "tool_choice": {"type": "tool", "name": "look"},
            "thinking": {"type": "enabled", "budget_tokens": 9},
            "max_tokens": 200,
        }
    ],
    "/v1/embeddings": [{"input": [1, 2], "encoding_format": "base64", "dimensions": 8}],
    "/tokenize": [{"inputs": None, "prompt": "Hello", "return_token_strs": True}],
}


def write_adapter_of_zeros(folder):
    """In PEFT's files, for which this environment has no packages."""
    width = TINY_CONFIG["hidden_size"]
    header = {
        f"base_model.model.model.layers.0.self_attn.q_proj.lora_{name}.weight": {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [4 * width * index, 4 * width * (index + 1)],
        }
        for index, (name, shape) in enumerate([("A", [1, width]), ("B", [width, 1])])
    }
    text = json.dumps(header).encode()
    tensors = struct.pack("<Q", len(text)) + text + bytes(8 * width)
    (folder / "adapter_model.safetensors").write_bytes(tensors)
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """One that generates, and one that embeds."""
    adapter = write_adapter_of_zeros(tmp_path_factory.mktemp("adapter"))
    flags = ("--load-format", "dummy", "--api-key", "the-key", "--threads", 1)
    flags += ("--lora-adapters", f"tuned={adapter}")
    chats = write_tiny_config(tmp_path_factory.mktemp("chats"), eos_token_id=0)
    embeds = add_pooling(write_tiny_config(tmp_path_factory.mktemp("embeds")))
    with (
        Server(chats, *flags, "--chat-template", TEMPLATE, "--chat-format", "qwen") as generator,
        Server(embeds, *flags) as embedder,
    ):
        yield generator, embedder


def resolved(node):
    """With each reference replaced by its target. The file has no cycles."""
    if isinstance(node, list):
        return [resolved(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return resolved(FILE["components"][kind][name])
    return {key: resolved(value) for key, value in node.items()}


def closed(schema):
    """A schema under which an answer's objects have no members but those that it lists."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    others = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | others


def check_reply(reply, operation):
    described = resolved(operation["responses"]["200" if reply.status == 200 else "default"])
    if "content" not in described:
        assert not reply.body
        return
    media_type = reply.headers.get_content_type()
    values = [reply.body.decode()]
    if media_type == "application/json":
        values = [reply.json()]
    elif media_type == "text/event-stream":
        lines = re.findall(r"^data: (.*)$", values[0], re.MULTILINE)
        values = [line if line == "[DONE]" else json.loads(line) for line in lines]
    validator = jsonschema.Draft202012Validator(closed(described["content"][media_type]["schema"]))
    assert values
    for value in values:
        validator.validate(value)


def request_body(operation):
    return resolved(operation["requestBody"]["content"]["application/json"])


def field_names(schema):
    parts = schema.get("allOf", []) + schema.get("anyOf", [])
    return set(schema.get("properties", {})).union(*map(field_names, parts))


def test_the_router_serves_a_valid_file_without_a_key(servers):
    assert web.request(servers[0], "GET", "/openapi.json").json() == FILE
    openapi_spec_validator.validate(FILE)


def test_it_has_exactly_the_routes_of_the_router():
    table = (ROOT / "router/server/route_table.cc").read_text()
    table = table.replace("kModelPath", re.search(r'kModelPath = (".*")', table)[1])
    routes = re.findall(r'\{"(GET|POST|PUT|PATCH|DELETE)", "(/[^"]*)"', table)
    assert set(routes) == {(method, re.sub(r"{\w+}", "", path)) for method, path in OPERATIONS}


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_answers_and_errors_are_as_described(servers, method, path):
    operation = OPERATIONS[method, path]
    server = servers[path == "/v1/embeddings"]

    def call(body, headers=KEY, server=server):
        reply = web.request(server, method, path.format(model="tuned"), body, headers)
        check_reply(reply, operation)
        return reply

    assert (call(None, headers={}).status == 401) == ("security" not in operation)
    if "requestBody" not in operation:
        assert [call(None, server=either).status for either in servers] == [200, 200]
        return
    assert call({}).status in (400, 422)
    described = request_body(operation)
    answers = operation["responses"]["200"]["content"]
    for variant in [{}, *VARIANTS.get(path, [])]:
        for media_type in answers:
            body = described["example"] | variant
            if len(answers) > 1:
                body["stream"] = media_type == "text/event-stream"
            body = {name: value for name, value in body.items() if value is not None}
            jsonschema.validate(body, described["schema"] | {"unevaluatedProperties": False})
            reply = call(body)
            assert (reply.status, reply.headers.get_content_type()) == (200, media_type), reply.body


@pytest.mark.parametrize(
    "path", [path for method, path in OPERATIONS if path.startswith("/v1/") and method == "POST"]
)
def test_a_model_is_an_adapter_or_is_not_found(servers, path):
    operation = OPERATIONS["POST", path]

    def call(**choice):
        body = request_body(operation)["example"] | choice
        jsonschema.validate(
            body, request_body(operation)["schema"] | {"unevaluatedProperties": False}
        )
        reply = web.request(servers[path == "/v1/embeddings"], "POST", path, body, KEY)
        check_reply(reply, operation)
        return reply

    for reply in (call(model="tuned"), call(adapter_id="tuned")):
        assert reply.status == 200
        assert path.endswith("_tokens") or reply.json()["model"] == "tuned"
    reply = call(model="other")
    error = reply.json()["error"]
    cause = "not_found_error" if path.startswith("/v1/messages") else "model_not_found"
    assert (reply.status, error.get("code", error["type"])) == (404, cause)


def test_the_router_knows_every_field_that_is_described(servers):
    server = servers[0]
    for (_, path), operation in OPERATIONS.items():
        if "requestBody" in operation and path != "/tokenize":  # That one takes any field.
            names = field_names(request_body(operation)["schema"])
            web.request(server, "POST", path, dict.fromkeys(names, False), KEY)
    web.request(server, "POST", "/generate", {"no_such_field": False}, KEY)
    server.wait_for_log('unknown request field "no_such_field"')
    assert server.log.count("unknown request field") == 1, server.log
