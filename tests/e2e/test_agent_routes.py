"""/v1/responses and /v1/messages, held to their SDKs' types, and compared with the chat route.

These need the environment of applications. The model is random, so grammars make its calls.
"""

import json
import signal

import anthropic
import jsonschema
import openai
import pytest

from harness import Server, web, write_tiny_config
from harness.programs import TIMEOUT_SECONDS

KEY = "the-key"
CONTEXT = 4096
PAGE = 64  # At least the tokens of a page of the cache.

# Like Qwen3.5's, it takes a system message only at the start.
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for m in messages %}
  {%- if m.role == 'system' and not loop.first %}{{ raise_exception('not first') }}{% endif %}
  {{- '[' + m.role + ']' }}
  {%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
  {{- m.content }}
  {%- for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>
  {%- endfor %}
{%- endfor %}
{%- if add_generation_prompt %}[assistant]{% if enable_thinking %}<think>{% endif %}{% endif %}
"""

ASKED = [{"role": "user", "content": "Hi"}]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "서울"]}, "warm": {"type": "boolean"}},
    "required": ["city", "warm"],
    "additionalProperties": False,
}
FUNCTION = {"type": "function", "name": "look", "parameters": SCHEMA, "strict": True}
TOOL = {"name": "look", "input_schema": SCHEMA, "strict": True}
SEEDED = {"seed": 5}
LETTERS = SEEDED | {"allowed_token_ids": list(b"abcdefgh")}  # Such an answer never ends by itself.
STRICT = {"max_retries": 0, "timeout": TIMEOUT_SECONDS, "_strict_response_validation": True}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    write_tiny_config(folder, eos_token_id=0, max_position_embeddings=65536)
    (folder / "chat_template.jinja").write_text(TEMPLATE.strip())
    return ("--model-id", folder, "--load-format", "dummy", "--chat-format", "qwen", "--threads", 1)


@pytest.fixture(scope="module")
def server(flags):
    with Server(*flags, "--max-total-tokens", CONTEXT, "--api-key", KEY) as started:
        yield started


def openai_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, **STRICT)


def anthropic_of(server, key=KEY):
    return anthropic.Anthropic(base_url=server.url, api_key=key, **STRICT)


def post(server, path, **fields):
    return web.request(server, "POST", path, fields, {"x-api-key": KEY})


def chat(server, **fields):
    reply = post(server, "/v1/chat/completions", **{"messages": ASKED, **fields}).json()
    return reply["choices"][0]["message"], reply["usage"]


def without_ids(value):
    if isinstance(value, list):
        return [without_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {k: without_ids(v) for k, v in value.items() if k not in ("id", "call_id")}


def runs_of(events):
    """The types of the events, each named once for a run."""
    types = [event.type.removeprefix("response.") for event in events]
    return " ".join(kind for i, kind in enumerate(types) if types[i - 1 : i] != [kind])


def respond(server, **fields):
    """The whole response and the events of the same one streamed, having compared them."""
    fields = {"model": "any", "input": ASKED, "extra_body": SEEDED, **fields}
    with openai_of(server) as client:
        whole = client.responses.create(**fields)
        events = list(client.responses.create(**fields, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    last = events[-1].response
    assert last.output == [e.item for e in events if e.type == "response.output_item.done"]
    assert without_ids(last.to_dict()["output"]) == without_ids(whole.to_dict()["output"])
    assert (last.status, last.usage.total_tokens) == (whole.status, whole.usage.total_tokens)
    for item in last.output:
        own = [e for e in events if e.type.endswith(".delta") and e.item_id == item.id]
        members = item.to_dict()
        text = item.content[0].text if "content" in members else members.get("arguments")
        assert "".join(e.delta for e in own) == members.get("input", text)
    return whole, events


def message(server, **fields):
    """The same for Anthropic's route."""
    fields = {"model": "any", "messages": ASKED, "max_tokens": 400, "extra_body": SEEDED, **fields}
    with anthropic_of(server) as client:
        whole = client.messages.create(**fields)
        events = list(client.messages.create(**fields, stream=True))
        with client.messages.stream(**fields) as stream:
            last = stream.get_final_message()
    closed = sum(event.type == "content_block_stop" for event in events)
    assert without_ids(
        [b.to_dict(exclude_none=True) for b in last.content[:closed]]
    ) == without_ids([block.to_dict() for block in whole.content])
    assert (last.stop_reason, last.stop_sequence) == (whole.stop_reason, whole.stop_sequence)
    for usage in (events[0].message.usage, events[-2].usage):
        assert prompt_tokens(usage) == prompt_tokens(whole.usage)
    assert last.usage.output_tokens == whole.usage.output_tokens
    return whole, events


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_every_dialect_gives_the_same_text_and_counts(server):
    rules = "Be kind. " * 20
    expected, usage = chat(
        server, messages=[{"role": "system", "content": rules}, *ASKED], max_tokens=20, **LETTERS
    )
    tokens = usage["prompt_tokens"]
    assert tokens == len(f"[system]{rules}[user]Hi[assistant]")

    response, events = respond(server, instructions=rules, max_output_tokens=20, extra_body=LETTERS)
    assert response.output_text == expected["content"] and response.instructions == rules
    assert response.incomplete_details.reason == "max_output_tokens"
    assert response.output[0].status == "incomplete"
    assert (response.usage.input_tokens, response.usage.output_tokens) == (tokens, 20)
    assert response.usage.input_tokens_details.cached_tokens > tokens - PAGE
    assert runs_of(events) == (
        "created in_progress output_item.added content_part.added output_text.delta "
        "output_text.done content_part.done output_item.done incomplete"
    )

    reply, events = message(server, system=rules, max_tokens=20, extra_body=LETTERS)
    assert (reply.content[0].text, reply.stop_reason) == (expected["content"], "max_tokens")
    assert prompt_tokens(reply.usage) == tokens and reply.usage.input_tokens < PAGE
    assert runs_of(events) == (
        "message_start content_block_start content_block_delta content_block_stop "
        "message_delta message_stop"
    )


def test_counting_gives_the_prompts_length(server):
    response, _ = respond(server, tools=[FUNCTION], max_output_tokens=1)
    with openai_of(server) as client:
        count = client.responses.input_tokens.count(model="any", input=ASKED, tools=[FUNCTION])
    assert count.input_tokens == response.usage.input_tokens > len(json.dumps(SCHEMA))
    with anthropic_of(server) as client:
        count = client.messages.count_tokens(model="any", messages=ASKED, tools=[TOOL])
        assert count.input_tokens == response.usage.input_tokens
        long = [{"role": "user", "content": "a" * 2 * CONTEXT}]
        assert client.messages.count_tokens(model="any", messages=long).input_tokens > 2 * CONTEXT


def test_reasoning_comes_before_a_call(server):
    reply, events = message(
        server,
        tools=[TOOL],
        tool_choice={"type": "tool", "name": "look"},
        thinking={"type": "enabled", "budget_tokens": 12},
    )
    thinking, call = reply.content
    assert thinking.thinking and thinking.signature and reply.stop_reason == "tool_use"
    assert 12 <= reply.usage.output_tokens_details.thinking_tokens < reply.usage.output_tokens
    jsonschema.validate(call.input, SCHEMA)

    response, events = respond(
        server,
        tools=[FUNCTION],
        tool_choice={"type": "function", "name": "look"},
        reasoning={"effort": "low"},
        extra_body=SEEDED | {"thinking_token_budget": 12},
    )
    reasoning, same_call = response.output
    assert reasoning.content[0].text == thinking.thinking
    assert (same_call.name, json.loads(same_call.arguments)) == ("look", call.input)
    assert response.usage.output_tokens_details.reasoning_tokens >= 12
    assert runs_of(events) == (
        "created in_progress output_item.added content_part.added reasoning_text.delta "
        "reasoning_text.done content_part.done output_item.done output_item.added "
        "function_call_arguments.delta function_call_arguments.done output_item.done completed"
    )


def test_a_schema_binds_only_what_follows_the_reasoning(server):
    schema = {"format": {"type": "json_schema", "schema": SCHEMA}}
    reply, _ = message(
        server, output_config=schema, thinking={"type": "enabled", "budget_tokens": 9}
    )
    assert [block.type for block in reply.content] == ["thinking", "text"]
    jsonschema.validate(json.loads(reply.content[1].text), SCHEMA)


def test_parallel_calls_are_items_of_their_own(server):
    reluctant = SEEDED | {"logit_bias": {"0": -100}}  # It ends only where it has to.
    response, _ = respond(
        server,
        tools=[FUNCTION],
        tool_choice="required",
        max_output_tokens=400,
        extra_body=reluctant,
    )
    assert len({call.call_id for call in response.output}) == len(response.output) > 1
    reply, _ = message(server, tools=[TOOL], tool_choice={"type": "any"}, extra_body=reluctant)
    assert [b.input for b in reply.content] == [json.loads(c.arguments) for c in response.output]

    one = {"type": "any", "disable_parallel_tool_use": True}
    assert len(message(server, tools=[TOOL], tool_choice=one, extra_body=reluctant)[0].content) == 1
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "extra_body": reluctant}
    assert len(respond(server, tools=[FUNCTION], **fields)[0].output) == 1


def test_half_a_call_is_never_finished(server):
    fields = {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "look"}}
    cut = message(server, **fields)[0].usage.output_tokens - len('"warm":true}}</tool_call>')
    reply, events = message(server, max_tokens=cut, **fields)
    assert (reply.content, reply.stop_reason) == ([], "max_tokens")
    assert "content_block_delta message_delta" in runs_of(events)

    named = {"type": "function", "name": "look"}
    response, events = respond(server, tools=[FUNCTION], tool_choice=named, max_output_tokens=cut)
    assert (response.output, response.status) == ([], "incomplete")
    assert runs_of(events).endswith("function_call_arguments.delta incomplete")


def test_codex_gets_calls_of_its_own_kinds_of_tools(server):
    patch = {"type": "custom", "name": "patch"}
    space = {"type": "namespace", "name": "agents", "description": "", "tools": [FUNCTION]}
    tools = [patch, space, {"type": "web_search"}]
    named = {"type": "function", "name": "look", "namespace": "agents"}
    [call] = respond(server, tools=tools, tool_choice=named)[0].output
    assert (call.type, call.namespace, call.name) == ("function_call", "agents", "look")

    brief = SEEDED | {"logit_bias": {str(ord('"')): 2}}
    response, events = respond(server, tools=tools, tool_choice=patch, extra_body=brief)
    [call] = response.output
    assert (call.type, call.name) == ("custom_tool_call", "patch")
    assert call.input and not call.input.startswith('{"input"')
    assert "custom_tool_call_input.delta custom_tool_call_input.done" in runs_of(events)


def test_a_schema_holds_the_text(server):
    text = {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}}
    response, _ = respond(server, text=text)
    jsonschema.validate(json.loads(response.output_text), SCHEMA)
    reply, _ = message(server, output_config={"format": {"type": "json_schema", "schema": SCHEMA}})
    assert (reply.content[0].text, reply.stop_reason) == (response.output_text, "end_turn")

    unique = {"type": "json_schema", "schema": {"type": "array", "uniqueItems": True}}
    with pytest.raises(
        anthropic.BadRequestError, match=r"output_config.format.schema.*uniqueItems"
    ):
        message(server, output_config={"format": unique})


def test_the_ways_that_a_message_ends(server):
    reply, _ = message(server, stop_sequences=["zz", "c"], extra_body=LETTERS)
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "c")
    reply, _ = message(server, extra_body={"allowed_token_ids": [0]})
    assert (reply.content[0].text, reply.stop_reason) == ("", "end_turn")
    nearly_full = [{"role": "user", "content": "a" * (CONTEXT - len("[user][assistant]") - 3)}]
    reply, _ = message(server, messages=nearly_full, max_tokens=32000, extra_body=LETTERS)
    assert (reply.usage.output_tokens, reply.stop_reason) == (3, "model_context_window_exceeded")
    begun = [*ASKED, {"role": "assistant", "content": "Well"}]
    reply, _ = message(server, messages=begun, max_tokens=1)
    assert prompt_tokens(reply.usage) == len("[user]Hi[assistant]Well")


def test_each_turn_of_claude_code_finds_the_last_in_the_cache(server):
    def turn(number, messages, tools):
        system = [f"x-anthropic-billing-header: cc_version=2; cch={number};", "Work hard. " * 30]
        user = json.dumps({"device_id": "d", "session_id": str(number)})
        reply = post(
            server,
            "/v1/messages?beta=true",
            system=[{"type": "text", "text": text, "cache_control": {}} for text in system],
            messages=messages,
            tools=tools,
            tool_choice={"type": "tool", "name": tools[-1]["name"]},
            metadata={"user_id": user},
            max_tokens=128000,
            thinking={"type": "adaptive", "display": "omitted"},
            thinking_token_budget=4,
            context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            output_config={"effort": "high"},
        )
        return anthropic.types.Message.model_validate(reply.json())

    messages = [*ASKED, {"role": "system", "content": "The folder is /a. " * 10}]
    first = turn(1, messages, [TOOL])
    loaded = [{"type": "tool_reference", "tool_name": "late"}]
    result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": loaded}
    messages += [
        {"role": "assistant", "content": [block.to_dict() for block in first.content]},
        {"role": "user", "content": [result]},
        {"role": "system", "content": "It is late."},
    ]
    second = turn(2, messages, [TOOL, TOOL | {"name": "late", "defer_loading": True}])
    assert second.content[-1].name == "late"
    assert second.usage.cache_read_input_tokens > prompt_tokens(first.usage) - PAGE


def test_each_turn_of_codex_finds_the_last_in_the_cache(server):
    def turn(items):
        return respond(
            server,
            instructions="Work hard. " * 30,
            input=items,
            tools=[FUNCTION, {"type": "web_search"}],
            tool_choice={"type": "function", "name": "look"},
            reasoning={"effort": "medium", "summary": "auto"},
            include=["reasoning.encrypted_content"],
            store=False,
            prompt_cache_key="a-session",
            extra_body=SEEDED | {"thinking_token_budget": 4, "client_metadata": {"a": "b"}},
        )[0]

    items = [{"role": "developer", "content": "The folder is /a. " * 10}, *ASKED]
    first = turn(items)
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "ok"}
    second = turn([*items, *first.output, result, {"role": "developer", "content": "Approved."}])
    assert second.usage.input_tokens_details.cached_tokens > first.usage.input_tokens - PAGE


def test_only_a_strict_tool_is_refused_for_a_keyword_and_before_any_stream(server):
    schema = SCHEMA | {
        "properties": SCHEMA["properties"] | {"tags": {"type": "array", "uniqueItems": True}}
    }
    for path, fields, tool in (
        (
            "/v1/responses",
            {"input": "Hi", "max_output_tokens": 1},
            FUNCTION | {"parameters": schema},
        ),
        ("/v1/messages", {"messages": ASKED, "max_tokens": 1}, TOOL | {"input_schema": schema}),
    ):
        refused = post(server, path, tools=[tool], stream=True, **fields)
        assert refused.status == 400 and "uniqueItems" in refused.json()["error"]["message"]
        assert post(server, path, tools=[tool | {"strict": False}], **fields).status == 200


def test_truncation_drops_the_oldest_turns(server):
    items = [{"role": role, "content": "a" * CONTEXT} for role in ("user", "assistant")] + ASKED
    with pytest.raises(openai.BadRequestError, match=r"prompt is too long.*`truncation`") as error:
        respond(server, input=items)
    assert (error.value.code, error.value.param) == ("context_length_exceeded", "input")
    response, _ = respond(server, input=items, truncation="auto", max_output_tokens=1)
    assert response.usage.input_tokens == len("[user]Hi[assistant]")


def test_very_long_settings_are_not_repeated(server):
    response, _ = respond(server, metadata={"a": "b" * 70_000}, top_p=0.5, max_output_tokens=1)
    assert (response.metadata, response.top_p) == ({}, 0.5)


def test_anthropics_errors_have_their_shape(server):
    def refusal(reply):
        error = anthropic.types.ErrorResponse.model_validate(reply.json()).error
        return reply.status, error.type, error.message

    with anthropic_of(server, "wrong") as client, pytest.raises(anthropic.AuthenticationError):
        client.messages.count_tokens(model="any", messages=ASKED)
    assert refusal(web.post(server, "/v1/messages"))[:2] == (401, "authentication_error")
    for path in ("/v1/messages", "/v1/messages/count_tokens"):
        assert refusal(post(server, path)) == (
            400,
            "invalid_request_error",
            "`messages` is required",
        )
    status, _, text = refusal(
        post(server, "/v1/messages", messages=ASKED, max_tokens=0, stream=True)
    )
    assert status == 400 and text.startswith("`max_tokens` must be at least 1")
    long = [{"role": "user", "content": "a" * CONTEXT}]
    assert "prompt is too long" in refusal(post(server, "/v1/messages", messages=long))[2]
    status, kind, text = refusal(post(server, "/v1/v1/messages"))
    assert (status, kind) == (404, "not_found_error") and "leave /v1 out" in text


def test_a_client_may_leave_a_stream_and_a_stopping_server_ends_it_with_an_error(flags):
    with (
        Server(*flags, "--max-total-tokens", 65536) as server,
        openai_of(server) as openai_client,
        anthropic_of(server) as anthropic_client,
    ):
        fields = {"model": "any", "stream": True, "extra_body": LETTERS}

        def start():
            streams = (
                openai_client.responses.create(input="Hi", **fields),
                anthropic_client.messages.create(messages=ASKED, max_tokens=65536, **fields),
            )
            assert [next(stream).type for stream in streams] == [
                "response.created",
                "message_start",
            ]
            return streams

        with server.abandoned_work():
            for stream in start():
                stream.close()

        response_events, message_events = start()
        raw = web.connect(server)
        raw.request("POST", "/v1/responses", json.dumps({"input": "Hi", "stream": True, **LETTERS}))
        raw_events = raw.getresponse()
        server.process.send_signal(signal.SIGINT)
        with pytest.raises(openai.APIError) as error:
            list(response_events)
        assert error.value.code == "server_error"
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            list(message_events)
        last = json.loads(raw_events.read().rsplit(b"event: response.failed\ndata: ")[1])
        failed = openai.types.responses.ResponseFailedEvent.model_validate(last).response
        assert (failed.status, failed.error.message) == ("failed", error.value.message)
        assert server.wait() == 0
