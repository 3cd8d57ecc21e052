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
    IncompleteAnswerError,
    InvalidRequestError,
    NybbleError,
    OverloadedError,
    UnavailableError,
)
from nybble._schemas import Schema
from nybble._types import (
    Chat,
    Chunk,
    Embeddings,
    EmbedInputs,
    EmbedParameters,
    Info,
    Load,
    Message,
    Parameters,
    Pooling,
    Prompt,
    Response,
    Score,
    ScoreParameters,
    Shard,
    Token,
    Tokenization,
    Tool,
    ToolCall,
    ToolCallPiece,
    ToolChoice,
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
    "EmbedInputs",
    "EmbedParameters",
    "Embeddings",
    "GenerationError",
    "IncompleteAnswerError",
    "Info",
    "InvalidRequestError",
    "Load",
    "Message",
    "NybbleError",
    "OverloadedError",
    "Parameters",
    "Pooling",
    "Prompt",
    "Response",
    "Schema",
    "Score",
    "ScoreParameters",
    "Shard",
    "Stream",
    "Token",
    "Tokenization",
    "Tool",
    "ToolCall",
    "ToolCallPiece",
    "ToolChoice",
    "UnavailableError",
]
