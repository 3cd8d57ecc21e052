"""Translates between the SDK's types and the protobuf messages.

The message classes are built from the descriptor in generation.binpb. Generated code would work
with only a few versions of protobuf, and would clash with a user's own copy of it.
"""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from importlib import resources
from typing import Any, Generic, TypeVar

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from nybble._errors import InvalidRequestError
from nybble._types import (
    Chat,
    Chunk,
    Info,
    Load,
    Parameters,
    Prompt,
    Response,
    Shard,
    Token,
    Tokenization,
)

T = TypeVar("T")

_POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    resources.files("nybble").joinpath("generation.binpb").read_bytes()
).file:
    _POOL.AddSerializedFile(_file.SerializeToString())

_class_of = (
    getattr(message_factory, "GetMessageClass", None)  # From protobuf 4.22 on.
    or message_factory.MessageFactory(_POOL).GetPrototype
)
_CLASSES = {
    name: _class_of(descriptor)
    for name, descriptor in _POOL.FindFileByName(_file.name).message_types_by_name.items()
}
_REASONS = {
    value.number: value.name.removeprefix("FINISH_REASON_").lower()
    for value in _POOL.FindEnumTypeByName("nybble.v1.FinishReason").values
}

_LISTS_OF_TEXT = ("stop", "bad_words", "model_defaults_except")
# The server cannot tell a 0 in these fields from no value, and would apply the model's default.
_UNSET_WHEN_ZERO = ("top_k", "frequency_penalty", "presence_penalty")


@dataclasses.dataclass(frozen=True)
class Request(Generic[T]):
    """A call that is ready to send."""

    method: str
    payload: bytes
    convert: Callable[[Any], T]

    @property
    def path(self) -> str:
        return f"/nybble.v1.Generation/{self.method}"

    def parse(self, reply: bytes) -> T:
        return self.convert(_CLASSES[f"{self.method}Response"].FromString(reply))


def _set(message: Any, field: str, value: object) -> None:
    """protobuf's own errors do not always name the field."""
    try:
        message.MergeFrom(type(message)(**{field: value}))
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidRequestError(f"`{field}` is not valid: {str(error)[:200]}") from None


def _set_chat(message: Any, chat: Chat) -> None:
    message.SetInParent()
    for index, turn in enumerate(chat.messages):
        fields = {key: value for key, value in turn.items() if value is not None}
        if not all(key in ("role", "content") and isinstance(fields[key], str) for key in fields):
            raise InvalidRequestError(
                f"`messages[{index}]` must have only `role` and `content`, as strings"
            )
        _set(message, "messages", [fields])
    _set(message, "add_generation_prompt", chat.add_generation_prompt)
    _set(message, "continue_final_message", chat.continue_final_message)
    if chat.chat_template_kwargs:
        message.chat_template_kwargs = json.dumps(dict(chat.chat_template_kwargs))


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


def _generate_payload(prompt: Prompt, parameters: Parameters) -> bytes:
    request = _CLASSES["GenerateRequest"]()
    _set_prompt(request, prompt)
    for name, value in parameters.items():
        if name not in Parameters.__annotations__:
            known = ", ".join(Parameters.__annotations__)
            raise TypeError(f"There is no parameter {name!r}; there are {known}")
        is_one_of_list = name in _LISTS_OF_TEXT and isinstance(value, str)
        _set(request.parameters, name, [value] if is_one_of_list else value)
        if name in _UNSET_WHEN_ZERO and value == 0 and parameters.get("model_defaults"):
            request.parameters.model_defaults_except.append(name)
    return bytes(request.SerializeToString())


def _token(message: Any) -> Token:
    logprob = message.logprob if message.HasField("logprob") else None
    return Token(message.id, message.text, logprob, message.special)


def _tokens(messages: Iterable[Any]) -> list[Token]:
    return [_token(message) for message in messages]


def _response(message: Any) -> Response:
    details = message.details
    return Response(
        text=message.generated_text,
        finish_reason=_REASONS.get(details.finish_reason, "unknown"),
        generated_tokens=details.generated_tokens,
        input_length=details.input_length,
        seed=details.seed if details.HasField("seed") else None,
        prefill=_tokens(details.prefill),
        tokens=_tokens(details.tokens),
        top_tokens=[_tokens(top.tokens) for top in details.top_tokens],
        cached_tokens=details.cached_tokens,
    )


def _chunk(message: Any) -> Chunk:
    return Chunk(
        text=message.text,
        index=message.index,
        token=_token(message.token),
        top_tokens=_tokens(message.top_tokens),
        response=_response(message) if message.HasField("details") else None,
    )


def _copy(kind: type[T], message: Any, **converted: object) -> T:
    return kind(**{name: getattr(message, name) for name in kind.__annotations__} | converted)


def _info(message: Any) -> Info:
    return _copy(
        Info,
        message,
        eos_token_ids=list(message.eos_token_ids),
        adapter_ids=list(message.adapter_ids),
        shards=[_copy(Shard, shard) for shard in message.shards],
        load=_copy(Load, message.load),
    )


def generate(prompt: Prompt, parameters: Parameters) -> Request[Response]:
    return Request("Generate", _generate_payload(prompt, parameters), _response)


def generate_stream(prompt: Prompt, parameters: Parameters) -> Request[Chunk]:
    return Request("GenerateStream", _generate_payload(prompt, parameters), _chunk)


def tokenize(prompt: Prompt, add_special_tokens: bool | None) -> Request[Tokenization]:
    request = _CLASSES["TokenizeRequest"](add_special_tokens=add_special_tokens)
    _set_prompt(request, prompt)
    return Request(
        "Tokenize",
        request.SerializeToString(),
        lambda reply: Tokenization(_tokens(reply.tokens), reply.templated_text),
    )


def info() -> Request[Info]:
    return Request("Info", b"", _info)
