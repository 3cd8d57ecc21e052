"""The sections on calibrated weights and on GGUF files: their quality, speed and start-up."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median
from typing import Any

from against_peers import against_peers
from engines import (
    ATTENTIONS,
    CACHES,
    DECODE,
    DEEP,
    LONG_PREFILL,
    PREFILL,
    STREAMS,
    LlamaCpp,
    Work,
    time_nybble,
)
from footprint import seconds_until_ready
from harness import BIN_DIR, GRANITE_MOE, SMOLLM2, Server, model_folder
from harness.programs import environment
from plot import plot_throughput
from setting import INT4, Setting, Table, ratios, spread, test_data
from texts import write_texts

PEER_TYPES = ("Q3_K_S", "IQ3_S", "IQ4_XS", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q6_K")
# Rows that are no multiple of 256 make those fall back to larger types. These keep their size.
PURE_PEER_TYPES = ("IQ4_NL", "Q5_0")
WINDOWS = {"prose": 16, "code": 4, "languages": 4}  # Of 512 tokens.
WINDOWS_OF_LARGER_MODELS = {"prose": 8}


def _candidates(
    setting: Setting, model_id: str, text: Path, windows: int, formats: str, files: Iterable[Path]
) -> list[Any]:
    flags = ["--model-id", model_id, "--text", text, "--context", 512, "--windows", windows]
    flags += ["--quantize", formats, "--kv-cache-dtype", "fp16", *setting.calibration_cache]
    flags += [word for file in files for word in ("--compare", file)]
    command = [BIN_DIR / "nybble", "eval", "--json", "--no-retrieval", "--device", "cpu", *flags]
    output = subprocess.check_output([*map(str, command)], env=environment({"LOG_LEVEL": "warn"}))
    return list(json.loads(output)["candidates"])


def _divergence(candidate: Any) -> str:
    return f"{candidate['kl_divergence']:.4f} ± {candidate['kl_divergence_margin']:.4f}"


def _calibrate(model: object, *flags: object) -> None:
    """Fills the cache of calibrated weights, which takes longer than a test waits for a server."""
    command = [BIN_DIR / "nybble", "download", model, *flags]
    subprocess.run([*map(str, command)], env=environment({}), stdout=subprocess.DEVNULL, check=True)


def _random_checkpoint(setting: Setting) -> Path:
    shape = setting.shapes[-1]
    folder = setting.kept / shape.name
    if not (folder / "model.safetensors.index.json").exists():
        shape.write_checkpoint(folder, model_folder(SMOLLM2) / "tokenizer.json")
    return folder


def _serve_in_q4(
    setting: Setting, model: str | Path, *server_flags: object, recipe: str = "full"
) -> Server:
    """Unlike dummy weights, a calibrated checkpoint has q4's mix of widths."""
    q4 = ("--quantize", "q4", "--calibration-recipe", recipe, *setting.calibration_cache)
    _calibrate(model, *q4)
    return Server("--model-id", model, "--device", "cpu", *q4, *server_flags)


def weight_quality(setting: Setting) -> Table:
    if not (data := test_data()) or not (peers := setting.peer_files()):
        return
    texts = write_texts(data, setting.scratch)
    imatrix_text = data / "wikitext2-valid.txt"
    yield "model", "format", "bits", *(f"KL on {name}" for name in texts)
    for model_id in setting.models:
        files = {kind: peers.of_model(model_id, kind, imatrix_text) for kind in PEER_TYPES}
        if json.loads((model_folder(model_id) / "config.json").read_text())["hidden_size"] % 256:
            for kind in PURE_PEER_TYPES:
                files[f"{kind}, pure"] = peers.of_model(model_id, kind, imatrix_text, pure=True)
        formats = ("q3", "q4", "q5", "q6", "int4", "int8")
        windows = WINDOWS if model_id == SMOLLM2 else WINDOWS_OF_LARGER_MODELS
        columns = [
            _candidates(setting, model_id, texts[name], count, ",".join(formats), files.values())
            for name, count in windows.items()
        ]
        for name, *results in zip((*formats, *files), *columns, strict=True):
            bits = f"{results[0]['bits_per_weight']:.2f}"
            yield model_id.split("/")[-1], name, bits, *map(_divergence, results)


def q4_peers(setting: Setting) -> Table:
    """The README's table: q4 against Q4_K_M, on trained models."""
    if not (data := test_data()) or not (peers := setting.peer_files()):
        return
    yield "model", "work", "Nybble", "peer", "its speed", "ratio", "of bandwidth"
    for model_id in setting.models:
        gguf = peers.of_model(model_id, "Q4_K_M", data / "wikitext2-valid.txt")
        with _serve_in_q4(setting, model_id) as server:
            # A token of a mixture reads only some of the weights.
            weights = 0 if model_id == GRANITE_MOE else server.info().shards[0].weight_bytes
            _, *rows = against_peers(setting, server, gguf, weights, (PREFILL, DECODE, STREAMS))
        yield from ((model_id.split("/")[-1], *row) for row in rows)


def q4_long_context(setting: Setting) -> Table:
    if not (data := test_data()) or not (peers := setting.peer_files()):
        return
    gguf = peers.of_model(SMOLLM2, "Q4_K_M", data / "wikitext2-valid.txt")
    yield "work", "Nybble", "peer", "its speed", "ratio"
    with _serve_in_q4(setting, SMOLLM2, "--kv-cache-dtype", "int4") as server:
        # A trial of that prefill takes most of a minute, so it has only the peers' fp16 cache.
        for work, settings in ((LONG_PREFILL, ATTENTIONS), (DEEP, CACHES)):
            _, *rows = against_peers(setting, server, gguf, 0, [work], settings)
            yield from (row[:-1] for row in rows)


def q4_dense_peers(setting: Setting) -> Table:
    """q4 against Q4_K_M on a dense shape whose widths suit k-quants."""
    if not (peers := setting.peer_files()):
        return
    folder = _random_checkpoint(setting)
    gguf = peers.of_model(folder, "Q4_K_M")
    with _serve_in_q4(setting, folder, recipe="quick") as server:
        weights = server.info().shards[0].weight_bytes
        yield from against_peers(setting, server, gguf, weights, (PREFILL, DECODE, STREAMS))


def batch_sizes(setting: Setting) -> Table:
    """Decoding throughput of the larger shape, which the README plots."""
    if not (peers := setting.peer_files()) or setting.llama_cpp is None:
        return
    folder = _random_checkpoint(setting)
    # With 17 tokens in it, the type of the cache matters little.
    peer = LlamaCpp(setting.llama_cpp, peers.of_model(folder, "Q4_K_M"), setting.cores, ATTENTIONS)
    names = "Nybble, q4", "Nybble, 16-bit", "llama.cpp, Q4_K_M"
    yield f"{folder.name}, streams", *names
    works = [Work("streams", new_tokens=16, streams=2**power) for power in range(6)]
    with (
        _serve_in_q4(setting, folder, recipe="quick") as q4,
        setting.serve(setting.shapes[-1]) as wide,
    ):
        engines = partial(time_nybble, q4), partial(time_nybble, wide), peer.time
        # A round has every point, so that a change of the host's speed does not bend the lines.
        points = setting.alternate(*(partial(engine, work) for work in works for engine in engines))
    speeds = dict(zip((work.streams for work in works), batched(points, len(names)), strict=True))
    for streams, sides in speeds.items():
        yield str(streams), *map(spread, sides)
    if setting.plot:
        title = f"{folder.name.upper()} model on {setting.machine()}"
        plot_throughput(setting.plot, title, names, speeds)


def q4_speed(setting: Setting) -> Table:
    folder = _random_checkpoint(setting)
    yield folder.name, "q4", "int4", "ratio"
    with (
        _serve_in_q4(setting, folder, recipe="quick") as calibrated,
        Server("--model-id", folder, "--device", "cpu", *INT4) as plain,
    ):
        for work in (PREFILL, DECODE, STREAMS):
            speeds = setting.alternate(
                *(partial(time_nybble, s, work) for s in (calibrated, plain))
            )
            yield work.name, *(f"{median(side):.1f}" for side in speeds), ratios(*speeds)


def q4_startup(setting: Setting) -> Table:
    yield "SmolLM2-135M in q4", "seconds"
    model_folder(SMOLLM2)
    q4 = ("--quantize", "q4", "--calibration-cache", tempfile.mkdtemp(dir=setting.scratch))
    start = time.perf_counter()
    _calibrate(SMOLLM2, *q4)
    yield "calibrating", f"{time.perf_counter() - start:.0f}"
    starts = [seconds_until_ready("--device", "cpu", *q4) for _ in range(setting.rounds)]
    yield "from a later start to the first token", spread(starts)


def gguf_peers(setting: Setting) -> Table:
    """All engines read the same Q4_K_M file."""
    if not (peers := setting.peer_files()):
        return
    gguf = peers.of_model(_random_checkpoint(setting), "Q4_K_M")
    with Server("--model-id", gguf, "--device", "cpu") as server:
        weights = min(server.info().shards[0].weight_bytes, gguf.stat().st_size)
        yield from against_peers(setting, server, gguf, weights, (PREFILL, DECODE))
