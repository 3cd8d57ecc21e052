"""What a grammar costs the streams that have it, and its compiling those that do not."""

import functools
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness import Server
from harness.schemas import SLOW_REGEX
from harness.vocabulary import write_vocabulary
from setting import INT4, Setting, Table, ratios, spread
from shapes import Shape

VOCABULARY = 150_000
TOKENS = 32

# With these, a random model's strings are a few tokens long, so that it meets every kind of mask.
BIASES = {ord('"'): 10.5, ord(","): 3}

_PERSON = {
    "name": {"type": "string"},
    "age": {"type": "integer", "minimum": 0, "maximum": 150},
    "role": {"enum": ["reader", "editor", "owner"]},
    "motto": {"type": "string", "maxLength": 40},
    "born": {"type": "string", "format": "date"},
    "tags": {"type": "array", "items": {"type": "string"}},
}


def _people(name: str = "people") -> str:
    """A list too long to end within TOKENS. Another `name` makes it another grammar."""
    person = {"type": "object", "properties": _PERSON, "required": list(_PERSON)}
    people = {"type": "array", "items": person, "minItems": 4}
    return json.dumps({"type": "object", "properties": {name: people}, "required": [name]})


def _stream(server: Server, seed: int, **fields: Any) -> Any:
    fields |= {"temperature": 1, "logit_bias": BIASES, "min_new_tokens": TOKENS}
    return server.stream([seed], seed=seed, max_new_tokens=TOKENS, **fields)


def _speed(server: Server, batch: int, **fields: Any) -> float:
    """In tokens a second, from the requests to their last tokens."""
    start = time.perf_counter()
    streams = [_stream(server, seed, **fields) for seed in range(batch)]
    with ThreadPoolExecutor(batch) as pool:
        counts = list(pool.map(lambda stream: len(list(stream)), streams))
    assert counts == [TOKENS] * batch
    return batch * TOKENS / (time.perf_counter() - start)


def _first_token_seconds(server: Server, schema: str) -> float:
    start = time.perf_counter()
    server.generate([1], max_new_tokens=1, json_schema=schema)
    return time.perf_counter() - start


def _speed_beside_a_compile(server: Server, head_start: float) -> float:
    slow = server.stream([1], regex=SLOW_REGEX)
    time.sleep(head_start)
    speed = _speed(server, 1)
    assert slow.cancel(), "the compile has ended too soon"
    time.sleep(0.2)
    return speed


def structured_output(setting: Setting) -> Table:
    yield f"1B, int4, {VOCABULARY:,} tokens", "result"
    folder = setting.folder_of(Shape("1b"), vocab_size=VOCABULARY, eos_token_id=VOCABULARY - 1)
    write_vocabulary(folder, VOCABULARY)
    with Server("--model-id", folder, "--load-format", "dummy", "--device", "cpu", *INT4) as server:
        server.generate([1], max_new_tokens=1)  # Warms up all but the grammars.
        first = _first_token_seconds(server, _people())
        new, cached = (
            [_first_token_seconds(server, _people(f"n{index}")) for index in range(setting.rounds)]
            for _ in range(2)
        )
        yield "seconds added by the first grammar", f"{first - statistics.median(cached):.2f}"
        added = [seconds - statistics.median(cached) for seconds in new]
        yield "seconds added by a new schema", spread(added)
        for batch in (1, 16):
            free = functools.partial(_speed, server, batch)
            sides = setting.alternate(
                functools.partial(free, json_schema=_people()), free, warm_up=False
            )
            yield f"constrained against free speed, batch {batch}", ratios(*sides)
        # A compile has the usual priority for its first quarter of a second.
        for part, head_start in (("the start", 0.0), ("the rest", 0.6)):
            sides = setting.alternate(
                functools.partial(_speed_beside_a_compile, server, head_start),
                lambda: _speed(server, 1),
                warm_up=False,
            )
            yield f"a stream's speed beside {part} of a slow compile, against alone", ratios(*sides)
