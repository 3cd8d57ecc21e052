"""Clients that each take all they can, and what a server does for others meanwhile."""

import contextlib
import json
import resource
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc

from harness import SMOLLM2, Server, model_folder, pb, sockets, wait_until, web, write_tiny_config

MOST_MIB = 600
MOST_SECONDS = 1
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
CHAT = {"messages": [{"role": "user", "content": "a"}], "ignore_eos": True}
ONE_TOKEN = {"max_new_tokens": 1, "truncate": 16}
WORDS = "The quick brown fox jumps over the lazy dog. "
LONG_TEXT = WORDS * (8_000_000 // len(WORDS))
DIGITS = "1" * 1_000_000  # A token each, and so an answer of 49 MiB from /tokenize.


def huge_unary_chat(server: Server) -> None:
    fields = CHAT | {"n": 128, "top_logprobs": 20, "max_tokens": 8000}
    assert web.request(server, "POST", "/v1/chat/completions", fields).status == 400


def largest_unary_answer(server: Server) -> None:
    """Just within the limit on one answer."""
    fields = CHAT | {"n": 128, "top_logprobs": 20, "max_tokens": 390}
    with sockets.send(server, "/v1/chat/completions", fields) as client:
        assert sockets.reads_whole(client)


def many_choices(server: Server) -> None:
    with sockets.send(server, "/v1/chat/completions", CHAT | {"n": 128, "stream": True}):
        time.sleep(3)


def unread_streams(server: Server) -> None:
    """Each echoes half a million log-probabilities."""
    fields = {"prompt": ["a" * 200] * 128, "echo": True, "logprobs": 20, "stream": True}

    def has_logged(count: int) -> bool:
        return server.log.count("choices=128") == count

    with contextlib.ExitStack() as stack:
        for count in range(1, 9):
            stack.enter_context(sockets.send(server, "/v1/completions", fields))
            wait_until(partial(has_logged, count), "it has ended", 300)


def slow_readers(server: Server) -> None:
    def read(_: int) -> bool:
        with sockets.send(server, "/tokenize", {"inputs": DIGITS}) as client:
            return sockets.reads_whole(client, bytes_per_second=3e6)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(read, range(8)))


def stalled_readers(server: Server) -> None:
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(sockets.send(server, "/tokenize", {"inputs": DIGITS}))
        wait_until(lambda: web.metrics(server)["nybble_dropped_answers_total"] >= 3, "drops", 300)


def departed_texts(server: Server) -> None:
    body = json.dumps({"inputs": LONG_TEXT, "parameters": ONE_TOKEN}).encode()
    for _ in range(126):
        for path in ("/tokenize", "/generate"):
            with sockets.send(server, path, body):
                time.sleep(0.02)


def waiting_texts(server: Server) -> None:
    body = json.dumps({"inputs": LONG_TEXT, "parameters": ONE_TOKEN}).encode()
    with ThreadPoolExecutor(24) as pool:
        replies = pool.map(lambda _: web.request(server, "POST", "/tokenize", body), range(24))
        assert {reply.status for reply in replies} <= {200, 422, 429}


def texts_of_one_word(server: Server) -> None:
    """A tokenizer cannot split them, and so takes the most memory."""
    body = json.dumps({"inputs": "a" * 8_000_000}).encode()

    def ask(_: int) -> None:
        with sockets.send(server, "/tokenize", body):
            time.sleep(3)

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(ask, range(24)))


def unread_grpc_answers(server: Server) -> None:
    options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
    request = pb.TokenizeRequest(inputs=DIGITS).SerializeToString()
    with grpc.insecure_channel(server.address, options) as channel:
        tokenize = channel.stream_stream("/nybble.v1.Generation/Tokenize")  # Reads only if asked.
        calls = [tokenize(iter([request])) for _ in range(36)]
        wait_until(lambda: web.metrics(server)["nybble_dropped_answers_total"], "a drop", 300)
        for call in calls:
            call.cancel()


def flood_of_grpc_texts(server: Server) -> None:
    """A longer prompt must not wait for all of them."""
    request = pb.TokenizeRequest(inputs=LONG_TEXT[:20_000]).SerializeToString()
    tokenize = server.channel.unary_unary("/nybble.v1.Generation/Tokenize")
    calls = [tokenize.future(request) for _ in range(2000)]
    start = time.perf_counter()
    reply = web.post(server, "/generate", inputs=LONG_TEXT[:30_000], parameters=ONE_TOKEN)
    assert reply.status == 200 and time.perf_counter() - start < MOST_SECONDS
    assert {call.code().name for call in calls} <= {"OK", "RESOURCE_EXHAUSTED"}


def departed_grpc_texts(server: Server) -> None:
    request = pb.GenerateRequest(inputs=LONG_TEXT, parameters=ONE_TOKEN).SerializeToString()
    generate = server.channel.unary_unary("/nybble.v1.Generation/Generate")

    def call(_: int) -> None:
        with contextlib.suppress(grpc.RpcError):
            generate(request, timeout=1)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(call, range(252)))


def bodies_of_tiny_values(server: Server) -> None:
    body = b'{"inputs": "a", "x": [' + b'"a",' * 2_000_000 + b"0]}"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: web.request(server, "POST", "/tokenize", body), range(8)))


def idle_connections(server: Server) -> None:
    with contextlib.ExitStack() as stack:
        for address in [server.address, server.http_address] * 2000:
            stack.enter_context(sockets.connect(address))
        time.sleep(3)


def paused_grpc_client(server: Server) -> None:
    """Answers no ping for longer than the 80 seconds after which gRPC's defaults give up."""
    settings, acknowledgement = (b"\0\0\0\4" + flags + b"\0\0\0\0" for flags in (b"\0", b"\1"))
    with sockets.connect(server.address) as client:
        client.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings)
        client.recv(4096)
        client.sendall(acknowledgement)
        client.settimeout(1)
        for _ in range(95):
            with contextlib.suppress(TimeoutError):
                assert client.recv(4096), "the server has hung up"


Client = Callable[[Server], None]
GENERATING: list[Client] = [huge_unary_chat, largest_unary_answer, many_choices, unread_streams]
CLIENTS: list[Client] = [
    *GENERATING,
    slow_readers,
    stalled_readers,
    departed_texts,
    waiting_texts,
    texts_of_one_word,
    unread_grpc_answers,
    flood_of_grpc_texts,
    departed_grpc_texts,
    bodies_of_tiny_values,
    idle_connections,
    paused_grpc_client,
]


@contextlib.contextmanager
def short_requests(server: Server) -> Iterator[list[float]]:
    """Sends a 3 KB prompt twice a second while the block runs. Yields the seconds of each."""
    seconds: list[float] = []
    done = threading.Event()

    def ask() -> None:
        while not seconds or not done.wait(0.5):
            start = time.perf_counter()
            reply = web.post(server, "/generate", inputs=WORDS * 70, parameters=ONE_TOKEN)
            assert reply.status == 200, reply.body
            seconds.append(time.perf_counter() - start)

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield seconds
        finally:
            done.set()
        asking.result()


@contextlib.contextmanager
def resident_mib(server: Server) -> Iterator[list[float]]:
    """Yields the router's resident memory, every 10 ms while the block runs."""
    router, done = server.router, threading.Event()
    samples = [router.memory_info().rss / 2**20]

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(router.memory_info().rss / 2**20)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            yield samples
        finally:
            done.set()


def measure(folder: Path, clients: Sequence[Client]) -> None:
    """Each client gets a new server with default limits. Texts meet a real tokenizer."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    of_bytes = write_tiny_config(folder / "bytes", max_position_embeddings=8192)
    of_words = write_tiny_config(folder / "words", vocab_size=49152)
    shutil.copy(model_folder(SMOLLM2) / "tokenizer.json", of_words)
    failures = []
    print("| Client | The router's peak | The slowest short request |\n|---|---|---|")
    for client in clients:
        model = of_bytes if client in GENERATING else of_words
        flags = ("--load-format", "dummy", "--chat-template", TEMPLATE, "--threads", 1)
        with (
            Server("--model-id", model, *flags) as server,
            resident_mib(server) as memory,
            short_requests(server) as seconds,
        ):
            client(server)
        print(f"| {client.__name__} | {max(memory):.0f} MiB | {max(seconds):.2f} s |", flush=True)
        if max(memory) >= MOST_MIB or max(seconds) >= MOST_SECONDS:
            failures.append(client.__name__)
    assert not failures, f"over {MOST_MIB} MiB or {MOST_SECONDS} s: {failures}"
