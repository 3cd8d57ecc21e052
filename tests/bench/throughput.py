"""The sections on the speed of prefill and decoding."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

from against_peers import against_peers
from engines import DECODE, PREFILL, Work, time_nybble
from harness import SMOLLM2, Server, web
from setting import INT4, Setting, Table, ratios, spread
from shapes import Shape

CHECKPOINTS: dict[str, dict[str, object]] = {
    "GPTQ": {"quant_method": "gptq", "group_size": 128},
    "GPTQ, act-order": {"quant_method": "gptq", "group_size": 128, "desc_act": True},
    "AWQ": {"quant_method": "awq", "group_size": 128},
    "NF4": {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
}

DRAFT = (
    "The old town wakes before dawn. Fishing boats leave the quay one by one, and the bakery on "
    "the corner lights its ovens. By seven o'clock the market square is full of stalls that sell "
    "bread, cheese, flowers and the morning's catch. Children walk to school along the sea wall, "
    "while the old ferry carries workers across the bay to the shipyard. In the afternoon the wind "
    "usually rises, the boats come home, and teh gulls follow them all the way to the pier."
)
TASKS = {
    "rewriting a text": f"Correct the spelling in this text, and repeat all of it:\n\n{DRAFT}",
    "explaining": "Explain why the sky is blue.",
    "a story": "Write a story about a clockmaker who travels to the mountains.",
}


def wide_peers(setting: Setting) -> Table:
    if not setting.has_peer():
        return
    yield "shape", "weights", "work", "Nybble", "peer", "its speed", "ratio", "of bandwidth"
    for shape in setting.shapes:
        for kind, flags in [("F16", ()), ("Q8_0", ("--quantize", "int8"))]:
            gguf = shape.write_gguf(setting.scratch / "model.gguf", kind)
            with setting.serve(shape, *flags) as server:
                weights = min(server.info().shards[0].weight_bytes, gguf.stat().st_size)
                _, *rows = against_peers(setting, server, gguf, weights, (PREFILL, DECODE))
            yield from ((shape.name, kind, *row) for row in rows)


def checkpoints(setting: Setting) -> Table:
    yield "shape", "checkpoint", "decoding against int4"
    for shape in setting.shapes:
        with setting.serve(shape, *INT4) as int4:
            for name, config in CHECKPOINTS.items():
                with setting.serve(shape, *INT4[2:], quantization_config=config) as server:
                    sides = (partial(time_nybble, side, DECODE) for side in (server, int4))
                    yield shape.name, name, ratios(*setting.alternate(*sides))


def scaling(setting: Setting) -> Table:
    yield "comparison", "ratio"
    small, large = Shape("135m"), setting.shapes[-1]
    pair = Work("two streams", new_tokens=64, streams=2)
    for name in ("int4", "nf4"):
        with setting.serve(large, "--quantize", name, *INT4[2:]) as server:
            one, two = setting.alternate(*(partial(time_nybble, server, w) for w in (DECODE, pair)))
        steps = [speed / 2 for speed in two]
        yield f"{large.name}, {name}: a step's time at batch 2 against 1", ratios(one, steps)

    deep = Work("deep", new_tokens=32, prompt_tokens=8192)
    for name, shape, work, flag, values in [
        ("int4 against fp16 cache at depth 8,192", small, deep, "--kv-cache-dtype", "int4 fp16"),
        ("2 shards against 1, on 2 threads in all", large, DECODE, "--num-shard", "2 1"),
    ]:
        servers = (setting.serve(shape, *INT4, "--threads", 2, flag, v) for v in values.split())
        with next(servers) as first, next(servers) as second:
            speeds = setting.alternate(*(partial(time_nybble, s, work) for s in (first, second)))
        yield f"{shape.name}: {name}", ratios(*speeds)


def _answer_speed(server: Server, task: str) -> float:
    """After a first answer the prompt is mostly cached, so this is nearly all decoding."""
    messages = [{"role": "user", "content": task}]
    start = time.perf_counter()
    reply = web.post(
        server, "/v1/chat/completions", messages=messages, temperature=0, max_tokens=100
    )
    return float(
        json.loads(reply.body)["usage"]["completion_tokens"] / (time.perf_counter() - start)
    )


def _speed_of_streams(server: Server, streams: int, tokens: int = 64, **sampling: Any) -> float:
    """Of a story for each stream, in tokens a second."""

    def answer(stream: int) -> None:
        prompt = f"Story number {stream}. Once upon a time, a fox"
        server.generate(prompt, max_new_tokens=tokens, ignore_eos=True, seed=1, **sampling)

    start = time.perf_counter()
    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(answer, range(streams)))
    return streams * tokens / (time.perf_counter() - start)


def _gains(
    setting: Setting,
    model: tuple[object, ...],
    speculating: tuple[object, ...],
    works: dict[str, Callable[[Server], float]],
) -> list[str]:
    """Each round has new servers, as two alike can differ by 5% for as long as they run."""

    def one_round() -> list[float]:
        with Server(*model) as plain, Server(*model, *speculating) as fast:
            return [median(work(fast) / work(plain) for _ in range(3)) for work in works.values()]

    [rounds] = setting.alternate(one_round, warm_up=False)
    return [spread(gains, "×") for gains in zip(*rounds, strict=True)]


def _answers() -> dict[str, Callable[[Server], float]]:
    return {name: partial(_answer_speed, task=task) for name, task in TASKS.items()}


def draft_model(setting: Setting) -> Table:
    """At a temperature of 100 hardly any guess is right."""
    works = _answers()
    works["4 streams"] = partial(_speed_of_streams, streams=4)
    works["16 streams"] = partial(_speed_of_streams, streams=16, tokens=32)
    works["drafts miss"] = partial(_speed_of_streams, streams=1, temperature=100, tokens=400)
    yield "drafted by the 135M, against no speculation", *works
    model = ("--model-id", "HuggingFaceTB/SmolLM2-360M-Instruct", "--device", "cpu")
    gains = _gains(setting, model, ("--draft-model-id", SMOLLM2), works)
    yield "SmolLM2-360M-Instruct in 16 bits", *gains


def speculation(setting: Setting) -> Table:
    yield "SmolLM2-135M-Instruct, `--speculate 8` against none", *TASKS
    for name, flags in [("16-bit", ()), ("int4", ("--quantize", "int4"))]:
        model = ("--model-id", SMOLLM2, "--device", "cpu", *flags)
        yield name, *_gains(setting, model, ("--speculate", 8), _answers())
