"""The asyncio client."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import grpc.aio

from nybble import _requests
from nybble._attempts import Attempts, BaseClient, pauses
from nybble._errors import CancelledError, GenerationError
from nybble._types import (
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
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")


@contextmanager
def _closing_as_error(*closed: threading.Event) -> Iterator[None]:
    """gRPC reports a cancelled call as if the task that waits for it had been cancelled."""
    try:
        yield
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if not any(event.is_set() for event in closed) or getattr(task, "cancelling", bool)():
            raise
        raise CancelledError("The call was cancelled by closing") from None


class AsyncClient(BaseClient):
    """Calls a Nybble server from one event loop. Cancelling a task cancels its call."""

    async def generate(
        self, prompt: Prompt, *, timeout: float | None = None, **parameters: Unpack[Parameters]
    ) -> Response:
        """Continues a text or token ids, or answers a list of messages. Greedy by default."""
        return await self._call(_requests.generate(prompt, parameters), timeout)

    def generate_stream(
        self, prompt: Prompt, *, timeout: float | None = None, **parameters: Unpack[Parameters]
    ) -> AsyncStream:
        """The same, token by token. The request is sent when the first is asked for."""
        request = _requests.generate_stream(prompt, parameters)
        return AsyncStream(self, request, Attempts(self, timeout))

    async def score(
        self,
        prompt: Prompt,
        continuations: str | Sequence[str] = (),
        *,
        timeout: float | None = None,
        **parameters: Unpack[ScoreParameters],
    ) -> list[Score]:
        """One score for each continuation of the prompt or, without any, one for the prompt."""
        return await self._call(_requests.score(prompt, continuations, parameters), timeout)

    async def embed(
        self,
        inputs: EmbedInputs,
        *,
        timeout: float | None = None,
        **parameters: Unpack[EmbedParameters],
    ) -> Embeddings:
        """A vector for each text or list of token ids. Needs an embedding model."""
        return await self._call(_requests.embed(inputs, parameters), timeout)

    async def tokenize(
        self,
        prompt: Prompt,
        *,
        add_special_tokens: bool | None = None,
        timeout: float | None = None,
    ) -> Tokenization:
        """The tokens that the model would be given for a text or a list of messages."""
        return await self._call(_requests.tokenize(prompt, add_special_tokens), timeout)

    async def detokenize(
        self,
        tokens: Sequence[int],
        *,
        skip_special_tokens: bool = False,
        timeout: float | None = None,
    ) -> str:
        return await self._call(_requests.detokenize(tokens, skip_special_tokens), timeout)

    async def info(self, *, timeout: float | None = None) -> Info:
        return await self._call(_requests.info(), timeout)

    async def close(self) -> None:
        """Cancels the calls that are under way."""
        self._closed.set()
        if self._channel is not None:
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _connect(self) -> Any:
        if self._closed.is_set():
            raise CancelledError("The client is closed")
        if self._channel is None:
            self._channel = self._open_channel(grpc.aio)
        return self._channel

    async def _call(self, request: _requests.Request[T], timeout: float | None) -> T:
        attempts = Attempts(self, timeout)
        while True:
            method = self._connect().unary_unary(request.path)
            try:
                with _closing_as_error(self._closed):
                    return request.parse(await method(request.payload, **attempts.options()))
            except grpc.RpcError as failure:
                for pause in pauses(attempts.wait_after(failure), self._closed):
                    await asyncio.sleep(pause)


class AsyncStream:
    """An answer as it is generated.

    Leaving an `async for` loop over it or an `async with` block, closing it or dropping it cancels
    the rest.
    """

    def __init__(
        self, client: AsyncClient, request: _requests.Request[Chunk], attempts: Attempts
    ) -> None:
        self._client = client
        self._request = request
        self._attempts = attempts
        self._call: Any = None
        self._closed = threading.Event()
        self._unfinished_choices = request.choices

    async def __anext__(self) -> Chunk:
        if self._unfinished_choices == 0:
            raise StopAsyncIteration
        while not self._closed.is_set():
            if self._call is None:
                method = self._client._connect().unary_stream(self._request.path)
                self._call = method(self._request.payload, **self._attempts.options())
            try:
                with _closing_as_error(self._closed, self._client._closed):
                    reply = await self._call.read()
            except asyncio.CancelledError:
                self._closed.set()  # gRPC has cancelled the call with the read.
                raise
            except grpc.RpcError as failure:
                for pause in pauses(
                    self._attempts.wait_after(failure), self._closed, self._client._closed
                ):
                    await asyncio.sleep(pause)
                self._call = None
                continue
            if reply is grpc.aio.EOF:
                raise GenerationError("The stream ended before its last token")
            self._attempts.retries_left = 0
            chunk = self._request.parse(reply)
            if chunk.response is not None:
                self._unfinished_choices -= 1
            return chunk
        raise CancelledError("The stream is closed")

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        async with self:
            while self._unfinished_choices > 0:
                yield await anext(self)

    async def aclose(self) -> None:
        """Cancels the rest of the answer."""
        self._closed.set()
        if self._call is not None:
            self._call.cancel()

    def __del__(self) -> None:
        if self._call is not None:
            with suppress(RuntimeError):  # The event loop has ended, and the call with it.
                self._call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
