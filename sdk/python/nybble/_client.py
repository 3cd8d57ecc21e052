"""The blocking client."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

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
_connecting = threading.Lock()


class Client(BaseClient):
    """Calls a Nybble server. Threads may share one."""

    def generate(
        self, prompt: Prompt, *, timeout: float | None = None, **parameters: Unpack[Parameters]
    ) -> Response:
        """Continues a text or token ids, or answers a list of messages. Greedy by default."""
        return self._call(_requests.generate(prompt, parameters), timeout)

    def generate_stream(
        self, prompt: Prompt, *, timeout: float | None = None, **parameters: Unpack[Parameters]
    ) -> Stream:
        """The same, token by token. The request is sent when the first is asked for."""
        return Stream(self, _requests.generate_stream(prompt, parameters), Attempts(self, timeout))

    def score(
        self,
        prompt: Prompt,
        continuations: str | Sequence[str] = (),
        *,
        timeout: float | None = None,
        **parameters: Unpack[ScoreParameters],
    ) -> list[Score]:
        """One score for each continuation of the prompt or, without any, one for the prompt."""
        return self._call(_requests.score(prompt, continuations, parameters), timeout)

    def embed(
        self,
        inputs: EmbedInputs,
        *,
        timeout: float | None = None,
        **parameters: Unpack[EmbedParameters],
    ) -> Embeddings:
        """A vector for each text or list of token ids. Needs an embedding model."""
        return self._call(_requests.embed(inputs, parameters), timeout)

    def tokenize(
        self,
        prompt: Prompt,
        *,
        add_special_tokens: bool | None = None,
        timeout: float | None = None,
    ) -> Tokenization:
        """The tokens that the model would be given for a text or a list of messages."""
        return self._call(_requests.tokenize(prompt, add_special_tokens), timeout)

    def detokenize(
        self,
        tokens: Sequence[int],
        *,
        skip_special_tokens: bool = False,
        timeout: float | None = None,
    ) -> str:
        return self._call(_requests.detokenize(tokens, skip_special_tokens), timeout)

    def info(self, *, timeout: float | None = None) -> Info:
        return self._call(_requests.info(), timeout)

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

    def _call(self, request: _requests.Request[T], timeout: float | None) -> T:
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
        self, client: Client, request: _requests.Request[Chunk], attempts: Attempts
    ) -> None:
        self._client = client
        self._request = request
        self._attempts = attempts
        self._call: Any = None
        self._closed = threading.Event()
        self._unfinished_choices = request.choices

    def __next__(self) -> Chunk:
        if self._unfinished_choices == 0:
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
            if chunk.response is not None:
                self._unfinished_choices -= 1
            return chunk
        self.close()
        raise CancelledError("The stream is closed")

    def __iter__(self) -> Iterator[Chunk]:
        with self:
            while self._unfinished_choices > 0:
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
