"""What many open streams cost the router, each on a connection of its own."""

import asyncio
import dataclasses
import json
import resource
import subprocess
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import grpc
import psutil

from harness import BUILD_DIR, Server, pb, write_tiny_config

STREAMS = 1000
RUNNING = 256  # The most that a shard runs at once. The others wait in the queue.
SECONDS = 5

# Large enough to give a GPU's few thousand tokens a second, which a Python client keeps up with.
MODEL = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 4}

BODIES = {
    "/generate_stream": {"inputs": "Hello", "parameters": {}},
    "/v1/chat/completions": {
        "messages": [{"role": "user", "content": "Hello"}],
        "stream": True,
        "temperature": 0,
    },
}

type Tokens = Callable[[], AsyncIterator[int]]  # Opens a stream, and yields how many have arrived.


@dataclasses.dataclass
class Cost:
    threads: int
    megabytes: float
    microseconds: float
    tokens_per_second: float


def over_http(address: str, route: str) -> Tokens:
    body = json.dumps(BODIES[route])

    async def tokens() -> AsyncIterator[int]:
        host, port = address.split(":")
        reader, writer = await asyncio.open_connection(host, port)
        try:
            head = f"POST {route} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write((head + body).encode())
            assert (await reader.readline()).startswith(b"HTTP/1.1 200")
            while data := await reader.read(65536):
                yield data.count(b"data: {")
        finally:
            writer.close()

    return tokens


def over_grpc(address: str) -> Tokens:
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    request = pb.GenerateRequest(inputs="Hello").SerializeToString()

    async def tokens() -> AsyncIterator[int]:
        async with grpc.aio.insecure_channel(address, options) as channel:
            async for _ in channel.unary_stream("/nybble.v1.Generation/GenerateStream")(request):
                yield 1

    return tokens


async def measure(process: psutil.Process, tokens: Tokens) -> Cost:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    received = 0

    async def read() -> None:
        nonlocal received
        async for count in tokens():
            received += count

    threads, memory = process.num_threads(), process.memory_info().rss
    readers = [asyncio.create_task(read()) for _ in range(STREAMS)]
    await asyncio.sleep(SECONDS)
    start, cpu = received, sum(process.cpu_times()[:2])
    await asyncio.sleep(SECONDS)
    count, cpu = received - start, sum(process.cpu_times()[:2]) - cpu
    assert not any(reader.done() for reader in readers), "a stream ended"
    assert process.num_fds() > STREAMS, "not every stream is open"
    cost = Cost(
        threads=process.num_threads() - threads,
        megabytes=(process.memory_info().rss - memory) / 1e6,
        microseconds=cpu / count * 1e6,
        tokens_per_second=count / SECONDS,
    )
    for reader in readers:
        reader.cancel()
    await asyncio.gather(*readers, return_exceptions=True)
    return cost


def router_cost(route: str, scratch: Path) -> Cost:
    flags = [
        "--model-id",
        write_tiny_config(scratch / "streams", **MODEL),
        "--load-format",
        "dummy",
    ]
    flags += ["--device", "cpu", "--threads", "1", "--chat-template", "{{ messages[0].content }}"]
    with Server(*flags, "--max-concurrent-requests", STREAMS, env={"LOG_LEVEL": "info"}) as server:
        grpc_route = route == "gRPC"
        tokens = over_grpc(server.address) if grpc_route else over_http(server.http_address, route)
        return asyncio.run(measure(server.router, tokens))


def bare_grpc_cost(tokens_per_second: float) -> Cost:
    step = round(RUNNING / tokens_per_second * 1e6)
    command = [str(BUILD_DIR / "tests/bin/bare_grpc_server"), str(RUNNING), str(step)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            tokens = over_grpc(f"127.0.0.1:{int(server.stdout.readline())}")
            return asyncio.run(measure(psutil.Process(server.pid), tokens))
        finally:
            server.kill()
