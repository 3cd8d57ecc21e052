"""The rows of results, and the two files in which a run leaves them and its logs."""

import itertools
import tarfile
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from processes import TimedOut

# Only a speed target can be "missed". "not run" is for what this host lacks the means for.
Verdict = Literal["ok", "FAILED", "missed", "timed out", "not run"]


class Row(NamedTuple):
    check: str
    result: str
    target: str
    verdict: Verdict


def attempt(check: str, rows: Iterable[Row]) -> Iterator[Row]:
    """Yields `rows`, and then a row for the error, if one ends them."""
    try:
        yield from rows
    except TimedOut as error:
        yield Row(check, str(error), "runs", "timed out")
    except Exception as error:  # One failure must not cost the other results.
        traceback.print_exc()
        yield Row(check, str(error).partition("\n")[0] or type(error).__name__, "runs", "FAILED")


def line_of(cells: Iterable[str]) -> str:
    widths = (54, 46, 25, 0)  # Fixed, since a row is shown before the later ones are known.
    return " | ".join(map(str.ljust, cells, widths))


class Report:
    """Writes table-N.txt and logs-N.tar.gz, with the first N that no earlier run has used."""

    def __init__(self, output: Path, logs: Path) -> None:
        output.mkdir(parents=True, exist_ok=True)
        number = next(n for n in itertools.count(1) if not (output / f"table-{n}.txt").exists())
        self.table = output / f"table-{number}.txt"
        self.archive = output / f"logs-{number}.tar.gz"
        self.verdicts: set[Verdict] = set()
        self._logs = logs
        self._write(Row._fields)

    def add(self, row: Row) -> None:
        self.verdicts.add(row.verdict)
        self._write(row)

    def pack(self) -> None:
        """Replaces the archive in one step, so that a killed run leaves the last whole one."""
        partial = self.archive.with_suffix(".part")
        folder = self.archive.name.removesuffix(".tar.gz")
        with tarfile.open(partial, "w:gz", compresslevel=6) as archive:
            archive.add(self._logs, folder)
            archive.add(self.table, f"{folder}/table.txt")
        partial.replace(self.archive)

    def _write(self, cells: Iterable[str]) -> None:
        line = line_of(cells)
        with self.table.open("a") as file:
            print(line, file=file)
        print(line, flush=True)
