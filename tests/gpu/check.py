"""Checks and times Nybble's CUDA back end on this host, and ends with a table of the results.

It needs Python with PyTorch, and cuBLASLt and NCCL, from PyTorch's packages or a toolkit. It exits
with 1 if something is wrong or could not run. A missed speed target shows only in the table.
"""

import argparse
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import correctness
import speed
from host import Host, Row

SECTIONS: dict[str, Callable[[Host], Iterator[Row]]] = {
    "kernels": correctness.kernels,
    "model": correctness.model,
    "nccl": correctness.nccl,
    "linears": speed.linears,
    "attention": speed.attention,
    "serving": speed.serving,
    "shards": speed.shards,
    "long_context": speed.long_context,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--output", type=Path, default=Path("gpu-results"), help="gets the logs")
    parser.add_argument("--seconds", type=float, default=1000, help="for everything together")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, for emulated GPUs")
    options = parser.parse_args()

    host = Host(options.output, options.seconds, options.rehearse)
    print(host.gpus["first"], flush=True)
    rows: list[Row] = []
    for name in options.only:
        print(f"{name}, with {host.seconds_left():.0f} s left", flush=True)
        try:
            for row in SECTIONS[name](host):
                rows.append(row)  # Rows before a failure are kept.
        except Exception as error:  # One failure must not cost the other results.
            traceback.print_exc()
            rows.append(Row(name, type(error).__name__, "runs", "FAILED"))

    table = [Row("check", "result", "target", "verdict"), *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    text = "\n".join(" | ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    (host.output / "table.txt").write_text(f"{host.gpus['first']}\n{text}\n")
    print(f"\n{text}")
    return int(any(row.verdict == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
