"""Turns the SDK's types into protobuf messages, and so makes the calls that both clients send."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from nybble import _responses
from nybble._errors import InvalidRequestError
from nybble._proto import CLASSES
from nybble._schemas import json_text, schema_text
from nybble._types import (
    Chat,
    Chunk,
    Embeddings,
    EmbedInputs,
    EmbedParameters,
    Info,
    Parameters,
    Prompt,
    Response,
    Score,
    ScoreParameters,
    Tokenization,
    Tool,
    ToolCall,
    ToolChoice,
)

T = TypeVar("T")

_LISTS_OF_TEXT = ("stop", "bad_words", "model_defaults_except", "allowed_texts", "continuations")
# The server cannot tell a 0 in these fields from no value, and would apply the model's default.
_UNSET_WHEN_ZERO = ("top_k", "frequency_penalty", "presence_penalty")
_TEXTS_OF_MESSAGE = ("role", "content", "name", "reasoning", "tool_call_id")
_TOOL_MODES = ("auto", "none", "required")


@dataclasses.dataclass(frozen=True)
class Request(Generic[T]):
    """A call that is ready to send."""

    method: str
    payload: bytes
    convert: Callable[[Any], T]
    choices: int = 1  # A stream has a last chunk for each.

    @property
    def path(self) -> str:
        return f"/nybble.v1.Generation/{self.method}"

    def parse(self, reply: bytes) -> T:
        return self.convert(CLASSES[f"{self.method}Response"].FromString(reply))


def _set(message: Any, field: str, value: object) -> None:
    """protobuf's own errors do not always name the field."""
    if field in _LISTS_OF_TEXT and isinstance(value, str):
        value = [value]
    try:
        message.MergeFrom(type(message)(**{field: value}))
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidRequestError(f"`{field}` is not valid: {str(error)[:200]}") from None


def _set_keywords(message: Any, given: Mapping[str, object], kind: type) -> None:
    """`kind` is the TypedDict that lists them."""
    for name, value in given.items():
        if kind is Parameters and name in Chat.__annotations__:
            raise TypeError(f"{name!r} belongs to the prompt: nybble.Chat(messages, {name}=...)")
        if name not in kind.__annotations__:
            known = ", ".join(kind.__annotations__)
            raise TypeError(f"There is no parameter {name!r}; there are {known}")
        is_schema = name == "json_schema" and value is not None
        _set(message, name, schema_text(name, value) if is_schema else value)


def _function_fields(place: str, given: object, kind: type) -> dict[str, Any]:
    """Of a Tool or a ToolCall, or of a mapping that has them, perhaps in OpenAI's `function`."""
    if isinstance(given, kind):
        return {name: getattr(given, name) for name in kind.__annotations__}
    if isinstance(given, Mapping) and isinstance(function := given.get("function", {}), Mapping):
        fields = {**given, **function}
        fields.pop("function", None)
        if fields.pop("type", "function") == "function" and {*fields} <= {*kind.__annotations__}:
            return fields
    known = ", ".join(kind.__annotations__)
    raise InvalidRequestError(f"`{place}` must be a {kind.__name__}, or a mapping with {known}")


def _tool(place: str, tool: object) -> dict[str, Any]:
    fields = _function_fields(place, tool, Tool)
    if fields.get("parameters") is not None:
        fields["parameters"] = schema_text(f"{place}.parameters", fields["parameters"])
    return fields


def _tool_call(place: str, call: object) -> dict[str, Any]:
    fields = _function_fields(place, call, ToolCall)
    return fields | {"arguments": json_text(f"{place}.arguments", fields.get("arguments") or "")}


def _tool_choice(choice: object) -> dict[str, Any]:
    if isinstance(choice, str):
        return {"mode": f"MODE_{choice.upper()}"} if choice in _TOOL_MODES else {"name": choice}
    if isinstance(choice, Mapping) and choice.get("type") == "function":  # OpenAI's form.
        return {
            "mode": "MODE_NAMED",
            "name": _function_fields("tool_choice", choice, Tool).get("name"),
        }
    if not isinstance(choice, ToolChoice) or choice.mode not in (None, *_TOOL_MODES):
        raise InvalidRequestError(
            '`tool_choice` must be "auto", "none", "required", a name or a ToolChoice'
        )
    allowed = [choice.allowed] if isinstance(choice.allowed, str) else choice.allowed
    mode = _tool_choice(choice.mode) if choice.mode else {}
    return mode | {"name": choice.name, "allowed": allowed}


def _message(place: str, turn: object) -> dict[str, Any]:
    if not isinstance(turn, Mapping):
        raise InvalidRequestError(f"`{place}` must be a mapping with `role` and `content`")
    fields = {key: value for key, value in turn.items() if value is not None}
    if "reasoning_content" in fields:  # As OpenAI's routes spell it.
        fields.setdefault("reasoning", fields.pop("reasoning_content"))
    calls = fields.pop("tool_calls", ())
    if not all(key in _TEXTS_OF_MESSAGE and isinstance(fields[key], str) for key in fields):
        texts = ", ".join(f"`{key}`" for key in _TEXTS_OF_MESSAGE)
        raise InvalidRequestError(f"`{place}` must have only `tool_calls`, and as strings {texts}")
    fields["tool_calls"] = [_tool_call(f"{place}.tool_calls[{i}]", c) for i, c in enumerate(calls)]
    return fields


def _set_chat(message: Any, chat: Chat) -> None:
    message.SetInParent()
    fields = {name: getattr(chat, name) for name in Chat.__annotations__} | {
        "messages": [_message(f"messages[{i}]", turn) for i, turn in enumerate(chat.messages)],
        "chat_template_kwargs": json_text("chat_template_kwargs", chat.chat_template_kwargs or ""),
        "tools": [_tool(f"tools[{i}]", tool) for i, tool in enumerate(chat.tools or ())],
        "tool_choice": None if chat.tool_choice is None else _tool_choice(chat.tool_choice),
    }
    for name, value in fields.items():
        _set(message, name, value)


def _set_prompt(request: Any, prompt: Prompt) -> None:
    if isinstance(prompt, str):
        _set(request, "inputs", prompt)
    elif isinstance(prompt, Chat):
        _set_chat(request.chat, prompt)
    elif isinstance(prompt, bytes | bytearray | Mapping) or not isinstance(prompt, Iterable):
        kind = type(prompt).__name__
        raise TypeError(f"A prompt is a str, token ids or a list of messages, not {kind}")
    else:
        items: list[Any] = list(prompt)
        if items and isinstance(items[0], Mapping):
            _set_chat(request.chat, Chat(items))
        elif items and isinstance(items[0], str):
            raise TypeError("A call takes one prompt, not a list of them; make several at once")
        else:
            _set(request, "input_ids", {"ids": items})


def _generation(
    method: str, prompt: Prompt, parameters: Parameters, convert: Callable[[Any], T]
) -> Request[T]:
    request = CLASSES["GenerateRequest"]()
    _set_prompt(request, prompt)
    _set_keywords(request.parameters, parameters, Parameters)
    if parameters.get("model_defaults"):
        zeros = [name for name in _UNSET_WHEN_ZERO if parameters.get(name) == 0]
        request.parameters.model_defaults_except.extend(zeros)
    return Request(method, request.SerializeToString(), convert, max(request.parameters.n, 1))


def generate(prompt: Prompt, parameters: Parameters) -> Request[Response]:
    return _generation("Generate", prompt, parameters, _responses.whole_response)


def generate_stream(prompt: Prompt, parameters: Parameters) -> Request[Chunk]:
    return _generation("GenerateStream", prompt, parameters, _responses.chunk)


def score(
    prompt: Prompt, continuations: str | Sequence[str], parameters: ScoreParameters
) -> Request[list[Score]]:
    request = CLASSES["ScoreRequest"]()
    _set_prompt(request, prompt)
    _set(request, "continuations", continuations)
    _set_keywords(request, parameters, ScoreParameters)
    return Request("Score", request.SerializeToString(), _responses.scores)


def embed(inputs: EmbedInputs, parameters: EmbedParameters) -> Request[Embeddings]:
    if isinstance(inputs, bytes | bytearray | Mapping) or not isinstance(inputs, Iterable):
        raise TypeError(f"The inputs are texts or lists of token ids, not {type(inputs).__name__}")
    items: list[Any] = [inputs] if isinstance(inputs, str) else list(inputs)
    if items and not isinstance(items[0], Iterable):
        items = [items]  # The ids of one input.
    if any(isinstance(item, bytes | bytearray) for item in items):
        raise TypeError("The inputs are texts or lists of token ids, not bytes")
    request = CLASSES["EmbedRequest"]()
    entries = [{"text": x} if isinstance(x, str) else {"ids": {"ids": x}} for x in items]
    _set(request, "inputs", entries)
    _set_keywords(request, parameters, EmbedParameters)
    return Request("Embed", request.SerializeToString(), _responses.embeddings)


def tokenize(prompt: Prompt, add_special_tokens: bool | None) -> Request[Tokenization]:
    request = CLASSES["TokenizeRequest"](add_special_tokens=add_special_tokens)
    _set_prompt(request, prompt)
    return Request("Tokenize", request.SerializeToString(), _responses.tokenization)


def detokenize(tokens: Sequence[int], skip_special_tokens: bool) -> Request[str]:
    request = CLASSES["DetokenizeRequest"](skip_special_tokens=skip_special_tokens)
    _set(request, "tokens", tokens)
    return Request("Detokenize", request.SerializeToString(), lambda reply: str(reply.text))


def info() -> Request[Info]:
    return Request("Info", b"", _responses.info)
