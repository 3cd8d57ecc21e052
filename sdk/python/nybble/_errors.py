"""Exceptions by cause."""

from typing import Any

import grpc


class NybbleError(Exception):
    """The base of every error of a call."""


class InvalidRequestError(NybbleError, ValueError):
    """The message names the field."""


class AuthenticationError(NybbleError):
    """The API key is missing or wrong."""


class OverloadedError(NybbleError):
    """The server's queue was full at every attempt."""


class UnavailableError(NybbleError, ConnectionError):
    """Nothing answers at the address, or the server stopped or failed."""


class DeadlineExceededError(NybbleError, TimeoutError):
    """The call took longer than its timeout."""


class CancelledError(NybbleError):
    """The stream or the client was closed."""


class GenerationError(NybbleError):
    """The server failed at this one request."""


class IncompleteAnswerError(NybbleError):
    """An answer that is to be parsed was cut short, or is calls of tools."""


_CLASSES: dict[Any, type[NybbleError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequestError,
    grpc.StatusCode.UNAUTHENTICATED: AuthenticationError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: OverloadedError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineExceededError,
    grpc.StatusCode.CANCELLED: CancelledError,
    grpc.StatusCode.INTERNAL: GenerationError,
}


def translate(error: Any, address: str) -> NybbleError:
    """Takes a grpc.RpcError."""
    kind = _CLASSES.get(error.code(), NybbleError)
    message = error.details() or error.code().name
    # gRPC itself uses RESOURCE_EXHAUSTED for a message that is too large.
    if kind is OverloadedError and "larger than max" in message:
        return InvalidRequestError(f"The request is too large: {message}")
    return kind(f"{address}: {message}" if kind in (UnavailableError, NybbleError) else message)
