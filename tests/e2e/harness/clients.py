"""Lets one test serve both clients of the Python SDK."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any, Self

import nybble


class Blocking:
    """Runs an AsyncClient behind the interface of a Client."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.client = nybble.AsyncClient(*arguments, **options)
        self.run = asyncio.Runner().run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.run(self.client.close())

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *a, **k: self.run(getattr(self.client, name)(*a, **k))

    def generate_stream(self, *arguments: Any, **options: Any) -> Iterator[nybble.Chunk]:
        stream = self.client.generate_stream(*arguments, **options)

        async def step() -> nybble.Chunk | None:
            return await anext(stream, None)

        return iter(lambda: self.run(step()), None)
