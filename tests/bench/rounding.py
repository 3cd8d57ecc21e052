"""What the bf16 all-reduce of GPUs costs in quality, with the same rounding on CPU shards."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer

from harness import BUILD_DIR, DISTILGPT2, SMOLLM2, model_folder
from harness.programs import environment
from setting import Setting, Table, test_data

WINDOW_TOKENS = 1024
WINDOWS = 2


def _logprobs(folder: Path, ids: Sequence[int], shards: int, *, rounds: bool) -> torch.Tensor:
    """[tokens][vocabulary]"""
    flags = ["--num-shard", shards, "--kv-cache-dtype", "fp16", "--kv-cache-memory", "256MiB"]
    variables = {"RANK": 0, "SHARD_UDS_PATH": "unused", "LOG_LEVEL": "warn"}
    logits = subprocess.check_output(
        [BUILD_DIR / "tests/bin/dump_logits", "--model-id", folder, *map(str, flags)],
        input=" ".join(map(str, ids)).encode(),
        env=environment({**variables, "BF16_SUMS": 1 if rounds else None}),
    )
    return (
        torch.frombuffer(bytearray(logits), dtype=torch.float32).view(len(ids), -1).log_softmax(-1)
    )


def bf16_sums(_setting: Setting) -> Table:
    if not (data := test_data()):
        return
    yield "model", "shards", "KL divergence", "same likeliest token"
    text = (data / "wikitext2-test.txt").read_text("utf-8")[:40_000].replace("<unk>", "thing")
    for model in (SMOLLM2, DISTILGPT2):
        folder = model_folder(model)
        ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
        windows = [ids[i * WINDOW_TOKENS : (i + 1) * WINDOW_TOKENS - 1] for i in range(WINDOWS)]
        exact = torch.cat([_logprobs(folder, window, 1, rounds=False) for window in windows])
        for shards in (2, 4, 8):
            rounded = torch.cat(
                [_logprobs(folder, window, shards, rounds=True) for window in windows]
            )
            divergence = (exact.exp() * (exact - rounded)).sum(-1).mean()
            agreement = (exact.argmax(-1) == rounded.argmax(-1)).float().mean()
            yield model.rpartition("/")[2], str(shards), f"{divergence:.1e}", f"{agreement:.1%}"
