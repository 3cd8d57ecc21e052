"""Times prefill and decoding, in tokens a second, in Nybble and in llama.cpp."""

import json
import random
import subprocess
import time
from pathlib import Path
from typing import Literal

from harness import Server

type Work = Literal["prefill", "decode"]

PREFILL_TOKENS = 512
DECODE_TOKENS = 64


def time_nybble(server: Server, work: Work) -> float:
    """Times one streamed request at the client, the round trip and sampling included."""
    vocab_size = server.info().vocab_size
    length, new_tokens = (PREFILL_TOKENS, 1) if work == "prefill" else (1, DECODE_TOKENS)
    prompt = [random.randrange(vocab_size) for _ in range(length)]
    start = time.perf_counter()
    received = sum(1 for _ in server.stream(prompt, max_new_tokens=new_tokens, ignore_eos=True))
    seconds = time.perf_counter() - start
    assert received == new_tokens
    return max(length, new_tokens) / seconds


class LlamaCpp:
    """llama-bench, at the settings that a trial of each shows to be its fastest."""

    _SETTINGS = (
        "-fa 0",
        "-fa 1",
        "-fa 1 -ctk q8_0 -ctv q8_0",
        "-fa 1 -ctk q4_0 -ctv q4_0",
    )

    def __init__(self, folder: Path, model: Path, threads: int) -> None:
        places = (folder / place / "llama-bench" for place in (".", "bin", "build/bin"))
        program = next((path for path in places if path.is_file()), None)
        if program is None:
            raise SystemExit(f"There is no llama-bench in {folder}")
        self._command = [str(program), "-m", str(model), "-t", str(threads), "-o", "json"]
        self.best: dict[Work, str] = {}

    def time(self, work: Work) -> float:
        if work not in self.best:
            self.best[work] = max(self._SETTINGS, key=lambda setting: self._time(work, setting))
        return self._time(work, self.best[work])

    def _time(self, work: Work, setting: str) -> float:
        prompt, new_tokens = (PREFILL_TOKENS, 0) if work == "prefill" else (0, DECODE_TOKENS)
        arguments = f"{setting} -r 1 -p {prompt} -n {new_tokens}".split()
        done = subprocess.run([*self._command, *arguments], capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(f"llama-bench {' '.join(arguments)} failed:\n{done.stderr}")
        return float(json.loads(done.stdout)[0]["avg_ts"])
