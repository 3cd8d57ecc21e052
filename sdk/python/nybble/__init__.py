"""Clients for the Nybble inference server.

with nybble.Client("localhost:50051") as client:
    print(client.generate("Once upon a time", max_new_tokens=20).text)
"""

from nybble._async_client import AsyncClient, AsyncStream
from nybble._client import Client, Stream
from nybble._errors import (
    AuthenticationError,
    CancelledError,
    DeadlineExceededError,
    GenerationError,
    InvalidRequestError,
    NybbleError,
    OverloadedError,
    UnavailableError,
)
from nybble._types import (
    Chat,
    Chunk,
    Info,
    Load,
    Message,
    Parameters,
    Prompt,
    Response,
    Shard,
    Token,
    Tokenization,
)

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "AuthenticationError",
    "CancelledError",
    "Chat",
    "Chunk",
    "Client",
    "DeadlineExceededError",
    "GenerationError",
    "Info",
    "InvalidRequestError",
    "Load",
    "Message",
    "NybbleError",
    "OverloadedError",
    "Parameters",
    "Prompt",
    "Response",
    "Shard",
    "Stream",
    "Token",
    "Tokenization",
    "UnavailableError",
]
