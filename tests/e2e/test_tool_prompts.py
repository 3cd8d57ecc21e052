"""Tools, calls and results in a prompt, against transformers."""

import copy
import json
import re

import pytest
from transformers import AutoTokenizer

from harness.chat_formats import CHAT_FAMILIES, serve_family
from test_chat_templates import templated

PLACE = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "floor": {"type": ["integer", "null"]}},
    "required": ["city"],
}
PROPERTIES = {
    "place": PLACE,
    "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": 'A "unit"'},
    "days": {"type": "array", "items": {"type": "number", "minimum": 0.5}},
    "exact": {"anyOf": [{"type": "boolean"}, {"type": "null"}], "default": None},
    "rows": {"type": "array", "items": PLACE},
    "either": {"oneOf": [{"type": "string", "description": "Text"}, {"type": "integer"}]},
}
ARGUMENTS = {"place": {"city": "Tromsø\n'A'", "floor": None}, "days": [1, 2.5], "exact": True}


def tool(name, description, properties):
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def call(number, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"type": "function", "function": function, "id": f"abcdefgh{number}"}


def result(number, name, content):
    return {"role": "tool", "content": content, "name": name, "tool_call_id": f"abcdefgh{number}"}


def conversation(text="It is <cold>."):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "How is it?"},
        {"role": "assistant", "content": "", "tool_calls": [call(1, "weather", ARGUMENTS)]},
        result(1, "weather", text),
        {"role": "assistant", "content": "Cold."},
        {"role": "user", "content": "And now?"},
        {
            "role": "assistant",
            "content": "",
            "reasoning_content": "I need the time.",
            "tool_calls": [call(2, "time", {})],
        },
        result(2, "time", '{"hour": 12}'),
    ]


def as_openai_sends(messages):
    messages = copy.deepcopy(messages)
    for message in messages:
        message.pop("name", None)
        for each in message.get("tool_calls", []):
            message["content"] = None
            each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
    return messages


# The two templates that drop calls get them in the content, as their makers document them.
DAYS = '"days": [1, 2.5], "exact": true'
TROMSO = """{"city": "Tromsø\\n'A'", "floor": null}"""
WRITTEN = {
    "granite": [
        f'<tool_call>[{{"name": "weather", "arguments": {{"place": {TROMSO}, {DAYS}}}}}]',
        '<tool_call>[{"name": "time", "arguments": {}}]',
    ],
    "lfm": [
        f"<|tool_call_start|>[weather(place={TROMSO}, days=[1, 2.5], exact=True)]<|tool_call_end|>",
        "<|tool_call_start|>[time()]<|tool_call_end|>",
    ],
}


@pytest.mark.parametrize("name", CHAT_FAMILIES)
def test_a_prompt_is_that_of_transformers_and_clients_write_no_tokens(name, test_data, tmp_path):
    family = CHAT_FAMILIES[name]
    tools = [tool("weather", "The weather.\n", PROPERTIES), tool("time", "The time.", {})]
    theirs = conversation()
    theirs[6]["thinking"] = theirs[6]["reasoning_content"]  # As gpt-oss calls it.
    for message, content in zip(theirs[2::4], WRITTEN.get(name, []), strict=False):
        message["content"] = content
    with serve_family(family, test_data, tmp_path) as server:
        reference = AutoTokenizer.from_pretrained(tmp_path)
        for length in (2, 4, 8):
            expected = reference.apply_chat_template(
                theirs[:length], tools=tools, add_generation_prompt=True, tokenize=False
            )
            text, ids = templated(server, as_openai_sends(conversation()[:length]), tools=tools)
            assert text == expected
            assert ids == reference.encode(expected, add_special_tokens=False)

        markers = f"{family.special} {family.plain}"
        special = set(reference.convert_tokens_to_ids(markers.split()))

        def special_tokens_with(text):
            messages = conversation(text)
            messages[2]["tool_calls"] = [call(1, text, {text: text})]
            tools = [tool("f", text, {text: {"type": "string", "description": text}})]
            _, ids = templated(server, as_openai_sends(messages), tools=tools)
            return [i for i in ids if i in special]

        assert special_tokens_with(markers) == special_tokens_with("a")

        # An agent's history: no template refuses it or loses a part, and it keeps its start.
        said = [f"Text{number}" for number in range(9)]
        roles = ["system", "developer", "user", "user", "assistant", "system", "user"]
        agent = [{"role": r, "content": text} for r, text in zip(roles, said, strict=False)]
        agent += as_openai_sends(conversation(said[7])[2:4])
        agent += [{"role": "user", "content": said[8]}]
        whole, _ = templated(server, agent)
        if name != "nemo":  # Its template moves the system message to the last turn.
            assert re.findall(r"Text\d", whole) == said
            start, _ = templated(server, agent[:4])
            assert whole.startswith(start[: start.index(said[3])])
        assert sorted(re.findall(r"Text\d", whole)) == said
