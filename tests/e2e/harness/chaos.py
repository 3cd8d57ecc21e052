"""Kills and freezes shards under load."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from harness import web
from harness.server import Server, wait_until

STREAMS = 32
FLAGS = ("--num-shard", 2, "--shard-timeout", 2, "--kv-cache-dtype", "int4")


def _request(seed: int) -> dict[str, Any]:
    choose = random.Random(seed)
    return {
        "prompt": choose.choices(range(256), k=choose.randint(1, 300)),
        "max_new_tokens": choose.randint(1, 300),
        "ignore_eos": True,
        "top_n_tokens": choose.choice([0, 3]),
        "frequency_penalty": choose.choice([0, 0.5]),
        **({"seed": seed, "do_sample": True} if seed % 2 else {}),
    }


def _answer(server: Server, seed: int) -> list[bytes]:
    return [
        b"%d" % message.index
        + b"".join(token.SerializeToString() for token in (message.token, *message.top_tokens))
        for message in server.stream(**_request(seed))
    ]


def _strike(server: Server, choose: random.Random) -> None:
    """Sometimes a second shard dies while the group is forming again."""
    before = web.restarts(server)
    for _ in range(choose.choice([1, 1, 1, 2])):
        time.sleep(choose.uniform(0, 0.1))
        freezes, pick = choose.random() < 0.3, choose.random()
        shards = [child for child in server.children if child != server.router]
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            shard = shards[int(pick * len(shards))]
            shard.suspend() if freezes else shard.kill()
            shard.wait(60)
    wait_until(lambda: web.restarts(server) > before, "the group has formed again")
    time.sleep(choose.uniform(0, 0.5))


def survive(server: Server, faults: int, seed: int) -> int:
    """Checks every answer against an undisturbed one, bit for bit. Returns how many there were."""
    expected = [_answer(server, index) for index in range(STREAMS)]
    calm = threading.Event()

    def client(index: int) -> int:
        answers = 0
        while not calm.is_set():
            assert _answer(server, index) == expected[index], index
            answers += 1
        return answers

    choose = random.Random(seed)
    with ThreadPoolExecutor(STREAMS) as pool:
        clients = pool.map(client, range(STREAMS))
        try:
            for _ in range(faults):
                _strike(server, choose)
        finally:
            calm.set()
        return sum(clients)
