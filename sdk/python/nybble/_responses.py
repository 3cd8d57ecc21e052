"""Turns protobuf messages into the SDK's types."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar

from nybble._proto import FINISH_REASONS
from nybble._types import (
    Chunk,
    Embeddings,
    Info,
    Load,
    Pooling,
    Response,
    Score,
    Shard,
    Token,
    Tokenization,
    ToolCall,
    ToolCallPiece,
)

T = TypeVar("T")


def _copy(kind: type[T], message: Any, **converted: object) -> T:
    return kind(**{name: getattr(message, name) for name in kind.__annotations__} | converted)


def _token(message: Any) -> Token:
    logprob = message.logprob if message.HasField("logprob") else None
    return Token(message.id, message.text, logprob, message.special)


def _tokens(messages: Iterable[Any]) -> list[Token]:
    return [_token(message) for message in messages]


def _response(message: Any) -> Response:
    details = message.details
    return Response(
        text=message.generated_text,
        finish_reason=FINISH_REASONS.get(details.finish_reason, "unknown"),
        generated_tokens=details.generated_tokens,
        input_length=details.input_length,
        seed=details.seed if details.HasField("seed") else None,
        prefill=_tokens(details.prefill),
        tokens=_tokens(details.tokens),
        top_tokens=[_tokens(top.tokens) for top in details.top_tokens],
        cached_tokens=details.cached_tokens,
        reasoning=details.reasoning,
        reasoning_tokens=details.reasoning_tokens,
        tool_calls=[_copy(ToolCall, call) for call in details.tool_calls],
        stop_sequence=details.stop_sequence,
    )


def whole_response(message: Any) -> Response:
    others = [_response(choice) for choice in message.other_choices]
    return dataclasses.replace(_response(message), other_choices=others)


def chunk(message: Any) -> Chunk:
    return Chunk(
        text=message.text,
        index=message.index,
        token=_token(message.token),
        top_tokens=_tokens(message.top_tokens),
        response=_response(message) if message.HasField("details") else None,
        reasoning=message.reasoning,
        tool_call_pieces=[_copy(ToolCallPiece, piece) for piece in message.tool_call_pieces],
        choice=message.choice,
    )


def scores(message: Any) -> list[Score]:
    return [
        Score(
            logprob=score.logprob,
            greedy=score.greedy if score.HasField("greedy") else None,
            tokens=_tokens(score.tokens),
            top_tokens=[_tokens(top.tokens) for top in score.top_tokens],
        )
        for score in message.scores
    ]


def embeddings(message: Any) -> Embeddings:
    vectors = [list(embedding.values) for embedding in message.embeddings]
    return Embeddings(vectors, message.input_length, message.cached_tokens)


def tokenization(message: Any) -> Tokenization:
    return Tokenization(_tokens(message.tokens), message.templated_text)


def info(message: Any) -> Info:
    return _copy(
        Info,
        message,
        eos_token_ids=list(message.eos_token_ids),
        adapter_ids=list(message.adapter_ids),
        shards=[_copy(Shard, shard) for shard in message.shards],
        load=_copy(Load, message.load),
        pooling=_copy(Pooling, message.pooling) if message.HasField("pooling") else None,
    )
