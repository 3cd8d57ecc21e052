"""The section on the speed of each weight format's linears."""

import collections
import subprocess
from statistics import median

from harness import BUILD_DIR
from setting import Setting, Table

# The first is the one against which the others are timed.
FORMATS = [
    "int4",
    "Q4_0",
    "mxfp4",
    "nf4",
    "q4",
    "IQ4_XS",
    "q3",
    "q5",
    "q6",
    "q8",
    "Q4_K",
    "Q6_K",
    "nvfp4",
]


def formats(setting: Setting) -> Table:
    yield "instructions", "rows", *FORMATS[1:]
    for instructions in ("best", "avx2"):
        command = [BUILD_DIR / "tests/bin/format_speeds", instructions, str(setting.rounds)]
        seconds: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
        for line in subprocess.check_output([*command, *FORMATS], text=True).splitlines():
            _, rows, name, taken = line.split()
            seconds[rows].setdefault(name, []).append(float(taken))
        for rows, by_format in seconds.items():
            int4, *others = by_format.values()
            speeds = (median(a / b for a, b in zip(int4, own, strict=True)) for own in others)
            yield instructions, rows, *(f"{speed:.2f}" for speed in speeds)
