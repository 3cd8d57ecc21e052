"""The blocking client."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from nybble import _messages
from nybble._attempts import Attempts, BaseClient, pauses
from nybble._errors import CancelledError, GenerationError
from nybble._types import Chunk, Info, Parameters, Prompt, Response, Tokenization

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")
_connecting = threading.Lock()


class Client(BaseClient):
    """Calls a Nybble server. Threads may share one."""

    def generate(
        self, prompt: Prompt, *, timeout: float | None = None, **parameters: Unpack[Parameters]
    ) -> Response:
        """Continues a text or token ids, or answers a list of messages. Greedy by default."""
        return self._call(_messages.generate(prompt, parameters), timeout)

    def generate_stream(
        self, prompt: Prompt, *, timeout: float | None = None, **parameters: Unpack[Parameters]
    ) -> Stream:
        """The same, token by token. The request is sent when the first is asked for."""
        return Stream(self, _messages.generate_stream(prompt, parameters), Attempts(self, timeout))

    def tokenize(
        self,
        prompt: Prompt,
        *,
        add_special_tokens: bool | None = None,
        timeout: float | None = None,
    ) -> Tokenization:
        """The tokens that the model would be given for a text or a list of messages."""
        return self._call(_messages.tokenize(prompt, add_special_tokens), timeout)

    def info(self, *, timeout: float | None = None) -> Info:
        return self._call(_messages.info(), timeout)

    def close(self) -> None:
        """Cancels the calls that are under way."""
        with _connecting:
            self._closed.set()
        if self._channel is not None:
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> Any:
        with _connecting:
            if self._closed.is_set():
                raise CancelledError("The client is closed")
            if self._channel is None:
                self._channel = self._open_channel(grpc)
        return self._channel

    def _call(self, request: _messages.Request[T], timeout: float | None) -> T:
        attempts = Attempts(self, timeout)
        while True:
            method = self._connect().unary_unary(request.path)
            try:
                return request.parse(method(request.payload, **attempts.options()))
            except grpc.RpcError as failure:
                self._closed.wait(attempts.wait_after(failure))


class Stream:
    """An answer as it is generated.

    Leaving a `for` loop over it or a `with` block, closing it or dropping it cancels the rest.
    """

    def __init__(
        self, client: Client, request: _messages.Request[Chunk], attempts: Attempts
    ) -> None:
        self._client = client
        self._request = request
        self._attempts = attempts
        self._call: Any = None
        self._closed = threading.Event()
        self._complete = False

    def __next__(self) -> Chunk:
        if self._complete:
            raise StopIteration
        while not self._closed.is_set():
            if self._call is None:
                method = self._client._connect().unary_stream(self._request.path)
                self._call = method(self._request.payload, **self._attempts.options())
                continue  # Another thread may have closed it meanwhile.
            try:
                reply = next(self._call, None)
            except grpc.RpcError as failure:
                for pause in pauses(
                    self._attempts.wait_after(failure), self._closed, self._client._closed
                ):
                    time.sleep(pause)
                self._call = None
                continue
            if reply is None:
                raise GenerationError("The stream ended before its last token")
            self._attempts.retries_left = 0
            chunk = self._request.parse(reply)
            self._complete = chunk.response is not None
            return chunk
        self.close()
        raise CancelledError("The stream is closed")

    def __iter__(self) -> Iterator[Chunk]:
        with self:
            while not self._complete:
                yield next(self)

    def close(self) -> None:
        """Cancels the rest of the answer. Any thread may call it."""
        self._closed.set()
        if (call := self._call) is not None:
            call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
