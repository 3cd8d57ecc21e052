"""Times Nybble's tokenizer and the `tokenizers` package on one thread, in MB of text a second."""

import functools
import json
import os
import subprocess
import time
from pathlib import Path

from sentencepiece import sentencepiece_model_pb2  # type: ignore[import-not-found]
from tokenizers import Tokenizer

from harness import BUILD_DIR, SMOLLM2, model_folder


def texts_to_time(data: Path) -> dict[str, list[str]]:
    text = (data / "wikitext2-test.txt").read_text(encoding="utf-8").replace("<unk>", "unknown")
    return {"paragraphs": [line for line in text.splitlines() if line.strip()], "whole": [text]}


def write_tokenizer_model(tokenizer_json: Path, folder: Path) -> Path:
    """Writes the tokenizer.model that a tokenizer.json with Llama 2's layout was made from."""
    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.trainer_spec.byte_fallback = True
    model.normalizer_spec.remove_extra_whitespaces = False
    kind = model.SentencePiece
    kinds = dict(enumerate([kind.UNKNOWN, kind.CONTROL, kind.CONTROL, *[kind.BYTE] * 256]))
    vocab = json.loads(tokenizer_json.read_bytes())["model"]["vocab"]
    for index, piece in enumerate(sorted(vocab, key=vocab.get)):
        score = -index if piece.strip("▁") else -1e9  # Runs of spaces merge last.
        model.pieces.add(piece=piece, score=score, type=kinds.get(index, kind.NORMAL))
    folder.mkdir()
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    (folder / "tokenizer_config.json").write_text('{"add_bos_token": false}')
    return folder


def tokenizer_folders(data: Path, scratch: Path) -> dict[str, tuple[Path, Path]]:
    """The folder that Nybble loads, and the file that the package does."""
    phi3 = data / "tokenizers/phi3"
    folders = {
        "SmolLM2": model_folder(SMOLLM2),
        "Falcon": data / "tokenizers/falcon",
        "Phi-3": phi3,
    }
    sides = {name: (folder, folder / "tokenizer.json") for name, folder in folders.items()}
    alone = write_tokenizer_model(phi3 / "tokenizer.json", scratch / "sentencepiece")
    return sides | {"Phi-3 as `tokenizer.model`": (alone, phi3 / "tokenizer.json")}


def megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def time_our_tokenizer(folder: Path, texts: list[str]) -> float:
    """Times the second of two passes."""
    request = json.dumps({"time": texts}) + "\n"
    program = BUILD_DIR / "tests/bin/tokenize_lines"
    output = subprocess.check_output([program, folder], input=request * 2, text=True)
    return megabytes(texts) / float(json.loads(output.splitlines()[1])["seconds"])


@functools.cache
def warm_reference(file: Path, texts: tuple[str, ...]) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(file))
    for text in texts:
        tokenizer.encode_batch_fast([text])
    return tokenizer


def time_reference(file: Path, texts: list[str]) -> float:
    """Times the package's call that works out no offsets, with its cache of words filled."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = warm_reference(file, tuple(texts))
    start = time.perf_counter()
    tokenizer.encode_batch_fast(texts)
    return megabytes(texts) / (time.perf_counter() - start)
