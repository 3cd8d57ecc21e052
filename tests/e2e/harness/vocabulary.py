"""Generated vocabularies, whose tokens straddle JSON's marks and UTF-8's characters."""

import itertools
import json
import random
import string
from collections.abc import Iterator
from pathlib import Path

END_TOKEN = "<|end|>"

_MARKS = '"""{}[],,::  \n\t\\.-_()\'/<>=;'


def _tokens(choose: random.Random) -> Iterator[bytes]:
    """Without end. The shares of words, marks and other scripts are roughly those of Qwen's."""
    yield from (bytes([byte]) for byte in range(256))
    yield from (text.encode() for text in ('{"', '":', '",', '"}', '":"', ' "', "true", "null"))
    while True:
        kind = choose.random()
        if kind < 0.6:
            word = "".join(choose.choices(string.ascii_lowercase, k=choose.randint(2, 10)))
            start = choose.choice(["", "", "", " ", " ", " ", " ", "_", "."])
            yield (start + choose.choice([word, word, word.title()])).encode()
        elif kind < 0.66:
            yield "".join(choose.choices(_MARKS, k=choose.randint(2, 5))).encode()
        elif kind < 0.67:
            yield str(choose.randrange(1000)).encode()
        else:
            first, size = choose.choice([(0x430, 32), (0x4E00, 3000), (0xAC00, 3000)])
            text = "".join(chr(first + choose.randrange(size)) for _ in range(choose.randint(1, 3)))
            yield text.encode()[: None if kind < 0.98 else -1]


def write_vocabulary(folder: Path, size: int) -> None:
    """Writes a byte-level tokenizer whose first 256 ids are the bytes, and whose last is END_TOKEN.

    It has no merges, so a prompt is bytes, but a model can generate every token.
    """
    tokens: dict[bytes, None] = {}
    for token in _tokens(random.Random(0)):
        tokens[token] = None
        if len(tokens) == size - 1:
            break
    spare = itertools.count(256)
    letters = [
        chr(byte if 32 < byte < 127 or 160 < byte != 173 else next(spare)) for byte in range(256)
    ]
    vocabulary = {"".join(letters[byte] for byte in token): i for i, token in enumerate(tokens)}
    tokenizer = {
        "added_tokens": [{"id": size - 1, "content": END_TOKEN, "special": True}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END_TOKEN}))
