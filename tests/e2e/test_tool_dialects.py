"""The trained Granite 3.1 calls a tool, gets its result and uses it, in every dialect.

These need the environment of applications. Each dialect streams the call, and sends back the
answer as its SDK gave it.
"""

import json

import anthropic
import openai
import pytest

import nybble
from harness import GRANITE_MOE, Server
from harness.programs import TIMEOUT_SECONDS

ASKED = {"role": "user", "content": "What is the temperature in Paris?"}
NAME = "get_temperature"
DESCRIPTION = "Get the current temperature in a city."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": NAME, "description": DESCRIPTION, "parameters": SCHEMA}
MOST_TOKENS = 64
CLIENT = {"api_key": "unused", "max_retries": 0, "timeout": TIMEOUT_SECONDS}
GREEDY = {"model": "any", "extra_body": {"temperature": 0}}


@pytest.fixture(scope="module")
def granite():
    flags = ["--quantize", "int8", "--max-total-tokens", 1024, "--share-prefix-cache"]
    with Server("--model-id", GRANITE_MOE, *flags) as server:
        yield server


def run_tool(name, arguments):
    assert (name, arguments) == (NAME, {"city": "Paris"})
    return json.dumps({"city": "Paris", "celsius": 37})  # No model would guess it.


def over_chat_completions(server):
    tools = [{"type": "function", "function": FUNCTION}]
    request = GREEDY | {"tools": tools, "max_tokens": MOST_TOKENS}
    with openai.OpenAI(base_url=f"{server.url}/v1", **CLIENT) as client:
        with client.chat.completions.stream(messages=[ASKED], **request) as stream:
            [first] = stream.get_final_completion().choices
        [call] = first.message.tool_calls
        output = run_tool(call.function.name, json.loads(call.function.arguments))
        result = {"role": "tool", "tool_call_id": call.id, "content": output}
        second = client.chat.completions.create(messages=[ASKED, first.message, result], **request)
    assert (first.finish_reason, second.choices[0].finish_reason) == ("tool_calls", "stop")
    return second.choices[0].message.content, second.usage.prompt_tokens


def over_responses(server):
    tools = [{"type": "function", **FUNCTION}]
    request = GREEDY | {"tools": tools, "max_output_tokens": MOST_TOKENS}
    with openai.OpenAI(base_url=f"{server.url}/v1", **CLIENT) as client:
        with client.responses.stream(input=[ASKED], **request) as stream:
            first = stream.get_final_response()
        [call] = first.output
        output = run_tool(call.name, json.loads(call.arguments))
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        second = client.responses.create(input=[ASKED, call, result], **request)
    assert (first.status, second.status) == ("completed", "completed")
    return second.output_text, second.usage.input_tokens


def over_messages(server):
    tools = [{"name": NAME, "description": DESCRIPTION, "input_schema": SCHEMA}]
    request = GREEDY | {"tools": tools, "max_tokens": MOST_TOKENS}
    with anthropic.Anthropic(base_url=server.url, **CLIENT) as client:
        with client.messages.stream(messages=[ASKED], **request) as stream:
            first = stream.get_final_message()
        [call] = first.content
        output = run_tool(call.name, call.input)
        result = {"type": "tool_result", "tool_use_id": call.id, "content": output}
        turns = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        second = client.messages.create(messages=[ASKED, *turns], **request)
    assert (first.stop_reason, second.stop_reason) == ("tool_use", "end_turn")
    [block] = second.content
    return block.text, second.usage.input_tokens + second.usage.cache_read_input_tokens


def over_grpc(server):
    tools = [nybble.Tool(NAME, DESCRIPTION, SCHEMA)]
    request = {"max_new_tokens": MOST_TOKENS, "timeout": TIMEOUT_SECONDS}
    with nybble.Client(server.address) as client:
        *_, last = client.generate_stream(nybble.Chat([ASKED], tools=tools), **request)
        first = last.response
        [call] = first.tool_calls
        result = call.result(run_tool(call.name, call.parse()))
        second = client.generate(
            nybble.Chat([ASKED, first.message, result], tools=tools), **request
        )
    assert (first.finish_reason, second.finish_reason) == ("tool_calls", "eos_token")
    return second.text, second.input_length


@pytest.fixture(scope="module")
def answer_over_grpc(granite):
    return over_grpc(granite)


def test_the_model_uses_its_tools_result(answer_over_grpc):
    text, _ = answer_over_grpc
    assert "37" in text and "Paris" in text and NAME not in text


@pytest.mark.parametrize("converse", [over_chat_completions, over_responses, over_messages])
def test_every_dialect_has_the_same_conversation(granite, answer_over_grpc, converse):
    assert converse(granite) == answer_over_grpc
