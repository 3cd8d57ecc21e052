"""Runs a server through faults, overload and greedy clients, and prints what it measures."""

import argparse
import collections
import contextlib
import itertools
import json
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import psutil

import greedy_clients
from harness import SMOLLM2, Server, chaos, web, write_tiny_config

PLACES = 16
PROMPTS = 200
MOST_GROWTH = 1.1


def survive_faults(model: tuple[object, ...], count: int) -> None:
    with Server(*model, *chaos.FLAGS) as server:
        answers = chaos.survive(server, count, seed=2)
        print(f"{web.restarts(server)} recoveries; all {answers:,} answers were bit-identical")


def time_resuming() -> None:
    with Server("--model-id", SMOLLM2, "--quantize", "int4", "--num-shard", 2) as server:
        pauses = []
        for round_ in range(5):
            stream = server.stream("Once upon a time", max_new_tokens=30, ignore_eos=True)
            next(stream)
            start = time.perf_counter()
            server.shards[round_ % 2].kill()
            arrivals = [start, *(time.perf_counter() for _ in stream)]
            pauses.append(max(b - a for a, b in itertools.pairwise(arrivals)))
        print(
            f"A kill pauses a stream {statistics.median(pauses):.2f} s, at most {max(pauses):.2f}"
        )

        processes = [psutil.Process(server.process.pid), *server.children]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(30)
        used = sum(sum(process.cpu_times()[:2]) for process in processes) - before
        print(f"Idle, the four processes use {used / 30:.2%} of a core")


def request_of(seed: int) -> tuple[str, dict[str, Any]]:
    choose = random.Random(seed)
    prompt = "".join(choose.choices("abc ", k=choose.randint(1, 400)))
    return prompt, {"max_new_tokens": choose.randint(1, 300), "ignore_eos": True, "top_n_tokens": 5}


class OverloadedError(Exception):
    pass


def over_grpc(server: Server, prompt: str, fields: dict[str, Any]) -> Iterator[int]:
    stream = server.stream(prompt, **fields)
    try:
        yield from (message.token.id for message in stream)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            raise OverloadedError from None
        raise
    finally:
        stream.cancel()


def over_http(server: Server, prompt: str, fields: dict[str, Any]) -> Iterator[int]:
    with contextlib.closing(web.connect(server)) as connection:
        body = json.dumps({"inputs": prompt, "parameters": fields})
        connection.request("POST", "/generate_stream", body)
        with connection.getresponse() as response:
            if response.status == 429 and json.load(response)["error_type"] == "overloaded":
                raise OverloadedError
            assert response.status == 200
            yield from (
                json.loads(line[5:])["token"]["id"]
                for line in response
                if line.startswith(b"data:")
            )


def try_once(server: Server, expected: list[list[int]], choose: random.Random) -> str:
    seed = choose.randrange(PROMPTS)
    manner = choose.choice(["read", "read", "cancelled", "read slowly"])
    wanted = expected[seed]
    if manner == "cancelled":
        wanted = wanted[: choose.randint(1, len(wanted))]
    found = []
    try:
        for token in choose.choice([over_grpc, over_http])(server, *request_of(seed)):
            found.append(token)
            if manner == "read slowly" and len(found) == 1:
                time.sleep(choose.uniform(0, 5))
            if manner == "cancelled" and len(found) == len(wanted):
                break
    except OverloadedError:
        assert not found
        time.sleep(choose.uniform(0, 0.5))
        return "refused"
    assert found == wanted, seed
    return manner


def overload(model: tuple[object, ...], minutes: float) -> None:
    flags = ("--max-concurrent-requests", PLACES, "--kv-cache-memory", "4MiB", "--threads", 1)
    with Server(*model, *flags) as server:
        expected = [list(over_grpc(server, *request_of(seed))) for seed in range(PROMPTS)]
        done = threading.Event()

        def client(seed: int) -> collections.Counter[str]:
            choose = random.Random(seed)
            return collections.Counter(
                try_once(server, expected, choose) for _ in iter(done.is_set, True)
            )

        resident = []
        with ThreadPoolExecutor(10 * PLACES) as pool:
            clients = pool.map(client, range(10 * PLACES))
            try:
                for _ in range(100):
                    time.sleep(minutes * 60 / 100)
                    resident.append(sum(child.memory_info().rss for child in server.children) / 1e6)
                    assert web.request(server, "GET", "/health").status == 200
            finally:
                done.set()
            print(dict(sum(clients, collections.Counter())))
        server.wait_for_requests(0)
        assert server.info().load.kv_pages_used == 0
    early, late = max(resident[10:30]), max(resident[80:])
    print(f"Resident memory: {early:.0f} MB in the first third, {late:.0f} MB in the last fifth")
    assert late < MOST_GROWTH * early


def main() -> None:
    sections = ("faults", "resuming", "overload", "clients")
    clients = {client.__name__: client for client in greedy_clients.CLIENTS}
    parser = argparse.ArgumentParser(prog="./run soak", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=10, help="of overload")
    parser.add_argument("--clients", nargs="+", choices=clients, default=clients)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = ("--model-id", write_tiny_config(Path(folder)), "--load-format", "dummy")
        if "faults" in options.only:
            survive_faults(model, options.faults)
        if "resuming" in options.only:
            time_resuming()
        if "overload" in options.only:
            overload(model, options.minutes)
        if "clients" in options.only:
            greedy_clients.measure(Path(folder), [clients[name] for name in options.clients])


if __name__ == "__main__":
    main()
