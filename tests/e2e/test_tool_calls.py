"""Calls and reasoning on /v1/chat/completions, through the `openai` package.

These need the environment of applications.
"""

import json

import jsonschema
import pydantic
import pytest

from harness import Server, serve_error, web
from harness.chat_formats import CHAT_FAMILIES, serve_family
from harness.schemas import random_schema
from test_openai_routes import client_of

QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
SCHEMAS = {
    "plan": {
        "type": "object",
        "properties": {
            "title": {"type": "string"},
            "days": {"type": "integer", "minimum": 1, "maximum": 30},
            "unit": {"enum": ["C", "F", 7]},
            "note": {"type": ["string", "null"]},
            "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "maxItems": 2},
            "code": {"type": "string", "pattern": "^[A-Z]{2}$"},
            "exact": {"type": "boolean"},
        },
        "required": ["days", "stops"],
        "additionalProperties": False,
        "$defs": {
            "stop": {"type": "object", "properties": {"at": {"type": "string"}}, "required": ["at"]}
        },
    },
    "drop.plan": {"type": "object", "properties": {}, "additionalProperties": False},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}
    for name, schema in SCHEMAS.items()
]


def bias(server, strength, *texts):
    """For those of `texts` that are one token."""
    tokens = (server.tokenize(text, add_special_tokens=False) for text in texts)
    return {str(ids[0]): strength for ids in tokens if len(ids) == 1}


def summary(choice):
    message = choice.message
    calls = [(c.function.name, c.function.arguments) for c in message.tool_calls or []]
    reasoning = getattr(message, "reasoning_content", "")
    return reasoning, message.content or "", calls, choice.finish_reason


def streamed(client, **request):
    """What each choice's deltas join to. A call that was cut short is among them."""
    choices = {}
    for chunk in client.chat.completions.create(stream=True, **request):
        for choice in chunk.choices:
            reasoning, text, calls, _ = choices.get(choice.index, ("", "", [], None))
            for piece in choice.delta.tool_calls or []:
                assert bool(piece.id) == bool(piece.function.name) == (piece.index == len(calls))
                if piece.id:
                    calls.append((piece.function.name, ""))
                name, arguments = calls[piece.index]
                calls[piece.index] = name, arguments + piece.function.arguments
            reasoning += getattr(choice.delta, "reasoning_content", "")
            choices[choice.index] = (
                reasoning,
                text + choice.delta.content,
                calls,
                choice.finish_reason,
            )
    return [choices[index] for index in sorted(choices)]


@pytest.mark.parametrize("name", [name for name in CHAT_FAMILIES if name != "granite4"])
def test_even_a_random_model_makes_valid_calls(name, test_data, tmp_path):
    family = CHAT_FAMILIES[name]
    with serve_family(family, test_data, tmp_path) as server, client_of(server) as client:
        assert web.request(server, "GET", "/info").json()["tool_format"] == family.format
        # Without these it would hardly ever end a string.
        enders = ['"', '<|"|>', "</parameter>", "</arg_value>", family.special.split()[0]]
        request = {
            "model": "any",
            "messages": QUESTION,
            "tools": TOOLS,
            "n": 12,
            "seed": 1,
            "max_tokens": 400,
            "logit_bias": bias(server, 3, *enders),
            "extra_body": {"thinking_token_budget": 3},
        }
        answer = client.chat.completions.create(**request, tool_choice="required")
        whole = [summary(choice) for choice in answer.choices]
        ended = [parts for parts in whole if parts[3] != "length"]
        assert len(ended) >= 9
        assert all(not text and calls and why == "tool_calls" for _, text, calls, why in ended)
        calls = [call for parts in whole for call in parts[2]]
        assert {called for called, _ in calls} == set(SCHEMAS)
        for called, arguments in calls:
            jsonschema.validate(json.loads(arguments), SCHEMAS[called])
        ids = [call.id for choice in answer.choices for call in choice.message.tool_calls or []]
        assert len(set(ids)) == len(calls)
        joined = streamed(client, **request, tool_choice="required")
        assert [parts for parts in joined if parts[3] != "length"] == ended

        # The answer, as the package gives it, is a history that the template takes.
        message = next(c.message for c in answer.choices if c.finish_reason == "tool_calls")
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "1"} for c in message.tool_calls
        ]
        request |= {"messages": [*QUESTION, message, *results], "n": 2}
        named = {"type": "function", "function": {"name": "drop.plan"}}
        for choice in client.chat.completions.create(**request, tool_choice=named).choices:
            assert summary(choice)[1:] == ("", [("drop.plan", "{}")], "tool_calls")


@pytest.fixture(scope="module")
def thinker(test_data, tmp_path_factory):
    """Its prompts end inside the reasoning."""
    folder = tmp_path_factory.mktemp("thinker")
    with serve_family(CHAT_FAMILIES["qwen3.5"], test_data, folder) as server:
        yield server


def ask(server, extra_body=None, **fields):
    """Only small letters are likely, unless `logit_bias` says otherwise."""
    letters = bias(server, 20, *"abcdefgh") | fields.pop("logit_bias", {})
    request = {"model": "any", "messages": QUESTION, "seed": 1, "max_tokens": 12} | fields
    with client_of(server) as client:
        return client.chat.completions.create(**request, logit_bias=letters, extra_body=extra_body)


def test_reasoning_has_a_budget_and_comes_apart(thinker):
    thought, text, _, why = summary(ask(thinker).choices[0])
    assert (len(thought), text, why) == (12, "", "length")

    answer = ask(thinker, {"thinking_token_budget": 5}, logprobs=True, n=2)
    for choice in answer.choices:
        reasoning, text, _, _ = summary(choice)
        assert (len(reasoning), len(text)) == (5, 6)
        assert "".join(t.token for t in choice.logprobs.content) == f"{reasoning}</think>{text}"
    assert answer.usage.completion_tokens_details.reasoning_tokens == 12
    reasoning, text, _, _ = summary(answer.choices[0])
    assert thought.startswith(reasoning)

    def first(**extra):
        return summary(ask(thinker, {"thinking_token_budget": 5} | extra).choices[0])[:2]

    assert first(include_reasoning=False) == ("", text)
    assert first(reasoning_format="none") == ("", f"{reasoning}</think>{text}")
    assert first(stop=[reasoning, text[3:]]) == (reasoning, text[:3])
    thought, text, _, _ = summary(ask(thinker, reasoning_effort="none").choices[0])
    assert (thought, len(text)) == ("", 12)


def test_a_schema_binds_only_what_follows_the_reasoning(thinker):
    schema = {"type": "object", "properties": {"a": {"enum": [1]}}, "required": ["a"]}
    shape = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    answer = ask(thinker, {"thinking_token_budget": 5}, response_format=shape, max_tokens=40)
    reasoning, text, _, why = summary(answer.choices[0])
    assert (len(reasoning), json.loads(text), why) == (5, {"a": 1}, "stop")


def test_a_call_that_the_model_begins_is_held_and_a_cut_one_is_not_whole(thinker):
    begin = bias(thinker, 100, "<tool_call>", "</parameter>")
    only = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[:1]}}
    request = {"tools": TOOLS, "tool_choice": only, "logit_bias": begin}
    reasoning, *rest = summary(ask(thinker, **request, max_tokens=30).choices[0])
    assert (reasoning.replace("</parameter>", ""), *rest) == ("", "", [], "length")
    request["logit_bias"] = begin | bias(thinker, 30, "]")
    answer = ask(thinker, **request, parallel_tool_calls=False, max_tokens=400)
    _, _, [(name, arguments)], why = summary(answer.choices[0])
    assert (name, why) == ("plan", "tool_calls")
    jsonschema.validate(json.loads(arguments), SCHEMAS[name])

    request |= {"tool_choice": "none", "logit_bias": begin | bias(thinker, 50, "</parameter>")}
    text = ask(thinker, **request, reasoning_effort="none")
    assert summary(text.choices[0]) == ("", "</parameter>" * 12, [], "length")


@pytest.mark.parametrize("name", ["gpt-oss", "ministral", "gemma"])
def test_markers_that_are_special_tokens(name, test_data, tmp_path):
    family = CHAT_FAMILIES[name]
    with serve_family(family, test_data, tmp_path) as server:
        # The answer must be digits, so the likelier letters can only be reasoning.
        opening = bias(server, 10, "[THINK]", "<|channel>", "<|channel|>")
        opening |= bias(server, 40, "a")  # gpt-oss has to choose the channel "analysis".
        extra = {"thinking_token_budget": 4, "regex": "[0-9]{3}"}
        answer = ask(server, extra, logit_bias=opening, reasoning_effort="low", max_tokens=60)
        reasoning, text, _, why = summary(answer.choices[0])
        assert (len(reasoning), text.isdigit(), len(text), why) == (4, True, 3, "stop")


def test_the_flags_override_the_template(test_data, tmp_path, tiny_model):
    flags = ["--chat-format", "Granite", "--reasoning-format", "none"]
    with serve_family(CHAT_FAMILIES["qwen3.5"], test_data, tmp_path, *flags) as server:
        assert summary(ask(server).choices[0])[0] == ""
        answer = ask(server, tools=TOOLS[1:], tool_choice="required", max_tokens=99, logprobs=True)
        assert '"name":' in "".join(token.token for token in answer.choices[0].logprobs.content)
        assert summary(answer.choices[0])[2][0] == ("drop.plan", "{}")
    assert "qwen-xml, glm" in serve_error(*tiny_model, "--chat-format", "other")


def test_faults_are_refused_by_name_before_a_stream(thinker):
    def function(**members):
        return {"tools": [{"type": "function", "function": {"name": "f"} | members}]}

    unique = {"properties": {"a": {"type": "array", "uniqueItems": True}}}
    cases = [
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "`tools[0].type`"),
        ({"tools": [{"type": "function"}]}, "`tools[0].function`"),
        (function(name="a b"), "`tools[0].name`"),
        (function(parameters=[]), "`tools[0].function.parameters`"),
        (function(parameters={"properties": {"a": {"type": "text"}}}), "`tools[0].parameters`"),
        (function(parameters=unique, strict=True), "uniqueItems"),
        (function() | {"tool_choice": "other"}, "`tool_choice`"),
        (function() | {"tool_choice": 1}, "`tool_choice`"),
        (function() | {"tool_prompt": "Call:"}, "`tool_prompt`"),
        ({"reasoning_format": "other"}, "`reasoning_format`"),
    ]
    for fields, cause in cases:
        reply = web.post(thinker, "/v1/chat/completions", messages=QUESTION, stream=True, **fields)
        assert reply.status == 400 and cause in reply.json()["error"]["message"]
    assert ask(thinker, **function(parameters=unique)).choices[0].finish_reason == "length"


class Weather(pydantic.BaseModel):
    """Gives the current weather in a city."""

    city: str


@pytest.mark.full
def test_a_trained_model_calls_two_tools_at_once_and_uses_their_results():
    model = "ibm-granite/granite-4.0-350m"
    function = {
        "name": "get_weather",
        "description": Weather.__doc__,
        "parameters": Weather.model_json_schema(),
        "strict": True,
    }
    request = {"model": "any", "temperature": 0, "max_tokens": 100}
    request["tools"] = [{"type": "function", "function": function}]
    flags = ["--model-id", model, "--quantize", "int8", "--max-total-tokens", 2048]
    with Server(*flags) as server, client_of(server) as client:
        messages = [{"role": "user", "content": "What is the weather in Oslo and in Rome?"}]
        with client.chat.completions.stream(messages=messages, **request) as stream:
            first = stream.get_final_completion()
        message = first.choices[0].message
        cities = [
            Weather.model_validate_json(c.function.arguments).city for c in message.tool_calls
        ]
        assert (cities, first.choices[0].finish_reason) == (["Oslo", "Rome"], "tool_calls")

        messages.append(message)
        for call, degrees in zip(message.tool_calls, (13, 27), strict=True):
            content = json.dumps({"celsius": degrees})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
        second = client.chat.completions.create(messages=messages, **request)
        _, text, calls, why = summary(second.choices[0])
        assert "13" in text and "27" in text
        assert (calls, why) == ([], "stop")
        assert second.usage.prompt_tokens_details.cached_tokens > 0


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 200), marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["qwen3-coder", "glm", "gemma", "lfm"])
def test_varied_schemas_hold_in_the_notations_that_are_not_json(name, seeds, test_data, tmp_path):
    most_tokens = 600
    checked = 0
    with serve_family(CHAT_FAMILIES[name], test_data, tmp_path) as server:
        request = {
            "messages": QUESTION,
            "tool_choice": "f",
            "reasoning_effort": "none",
            "max_tokens": most_tokens,
            "logit_bias": bias(server, 4, '"', '<|"|>', "</parameter>", "</arg_value>"),
        }
        for seed in seeds:
            schema = random_schema(seed)
            if schema.get("type") != "object":
                shared = {key: schema.pop(key) for key in ["$defs"] if key in schema}
                schema = {"properties": {"a": schema}, "required": ["a"]} | shared
            function = {"name": "f", "parameters": schema, "strict": True}
            request |= {"seed": seed, "tools": [{"type": "function", "function": function}]}
            answer = web.post(server, "/v1/chat/completions", **request).json()
            if "error" in answer:
                assert "cannot be enforced" in answer["error"]["message"], schema
            elif answer["usage"]["completion_tokens"] < most_tokens:
                [call] = answer["choices"][0]["message"]["tool_calls"]
                jsonschema.validate(json.loads(call["function"]["arguments"]), schema)
                checked += 1
    assert checked >= len(seeds) // 3  # The others are refused, or meet the token limit.
