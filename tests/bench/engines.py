"""Times prefill and decoding, in tokens a second, in Nybble and in llama.cpp."""

import json
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Server


@dataclass(frozen=True)
class Work:
    name: str
    new_tokens: int = 0  # 0 makes it a prefill.
    prompt_tokens: int = 0
    streams: int = 1


PREFILL = Work("prefill", prompt_tokens=512)
DECODE = Work("decode", new_tokens=64)
STREAMS = Work("16 streams", new_tokens=32, streams=16)
DEEP = Work("decode at depth 4,096", new_tokens=32, prompt_tokens=4096)


def time_nybble(server: Server, work: Work) -> float:
    """Times streamed requests at the client, the round trip and sampling included."""
    # A prompt that is not timed is the same each time, so that the prefix cache spares the wait.
    untimed = work.new_tokens > 0 and work.prompt_tokens > 0
    choose = random.Random(0 if untimed else None)
    vocabulary = range(server.info().vocab_size)
    prompts = [choose.choices(vocabulary, k=work.prompt_tokens or 1) for _ in range(work.streams)]
    length = max(work.new_tokens, 1) + untimed
    start = time.perf_counter()
    streams = [server.stream(prompt, max_new_tokens=length, ignore_eos=True) for prompt in prompts]
    if untimed:
        assert all(next(stream) for stream in streams)
        start = time.perf_counter()
    received = sum(1 for stream in streams for _ in stream)
    seconds = time.perf_counter() - start
    assert received == work.streams * max(work.new_tokens, 1)
    return work.streams * (work.new_tokens or work.prompt_tokens) / seconds


class LlamaCpp:
    """llama.cpp or its fork, at the settings that a trial of each shows to be its fastest."""

    _SETTINGS = (
        "-fa 0",
        "-fa 1",
        "-fa 1 -ctk q8_0 -ctv q8_0",
        "-fa 1 -ctk q4_0 -ctv q4_0",
    )

    def __init__(self, folder: Path, model: Path, threads: int, is_fork: bool = False) -> None:
        places = (folder / place for place in (".", "bin", "build/bin"))
        programs = next((place for place in places if (place / "llama-bench").is_file()), None)
        if programs is None:
            raise SystemExit(f"There is no llama-bench in {folder}")
        self._programs = programs
        self._flags = ["-m", str(model), "-t", str(threads)]
        self._is_fork = is_fork
        self.best: dict[Work, str] = {}

    def time(self, work: Work) -> float:
        if work not in self.best:
            speeds = {setting: self._time(work, setting) for setting in self._SETTINGS}
            self.best[work] = max(speeds, key=speeds.__getitem__)
            return speeds[self.best[work]]
        return self._time(work, self.best[work])

    def _time(self, work: Work, setting: str) -> float:
        prompt, new = work.prompt_tokens, work.new_tokens
        if work.streams > 1:
            flags = f"-c 4096 -npp 1 -ntg {new} -npl {work.streams}" + " -rtr" * self._is_fork
            done = self._run("llama-batched-bench", f"{setting} {flags}")
            lines = (done.stderr + done.stdout).splitlines()
            header, *_, row = (line.split("|") for line in lines if line.startswith("|"))
            return float(row[[name.strip() for name in header].index("S_TG t/s")])
        flags = f"-p {prompt} -n {new}"
        if prompt and new:
            flags = (
                f"-p 0 -n 0 -gp {prompt},{new}" if self._is_fork else f"-p 0 -n {new} -d {prompt}"
            )
        done = self._run(
            "llama-bench", f"{setting} {flags} -r 1 -o json" + " -rtr 1" * self._is_fork
        )
        return float(json.loads(done.stdout[done.stdout.index("[") :])[0]["avg_ts"])

    def _run(self, program: str, flags: str) -> subprocess.CompletedProcess[str]:
        command = [str(self._programs / program), *self._flags, *flags.split()]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise SystemExit(f"{program} {flags} failed:\n{done.stderr}")
        return done
