"""Runs clang-tidy in parallel, on the files that it has not already passed as they are now.

A pass is remembered under a hash of all that decides it: the file, the headers of ours that it
includes, its compile command, the configuration, and the installed packages. No path of the
checkout is in the hash, so a fresh clone profits too.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENV_DIR = (ROOT / ".env").resolve()
PRECOMPILED = ROOT / "cmake/precompiled.h"
INCLUDE_ROOTS = ("tests/simt/include", "sdk/cpp/include")
GCC_PRECOMPILED = re.compile(r" -Winvalid-pch -include (.*?cmake_pch\.hxx\"?)")

# Conditions are ignored, which can only add files. Highway includes a file through a macro.
INCLUDE = re.compile(rb'^\s*#\s*(?:include|define\s+\w*INCLUDE)\s*"([^"]+)"', re.MULTILINE)


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def direct_includes(path: Path, build_dir: Path) -> list[Path]:
    names = [name.decode() for name in INCLUDE.findall(path.read_bytes())]
    folders = (path.parent, ROOT, build_dir / "proto", *map(ROOT.joinpath, INCLUDE_ROOTS))
    candidates = (folder / name for name in names for folder in folders)
    return [candidate.resolve() for candidate in candidates if candidate.is_file()]


def with_includes(source: Path, build_dir: Path) -> list[Path]:
    files = [source]
    for file in files:  # The list grows as it is walked.
        files += [new for new in direct_includes(file, build_dir) if new not in files]
    return files


@functools.cache
def toolchain() -> list[str]:
    packages = [path.name for path in ENV_DIR.glob("build/conda-meta/*.json")]
    packages += [path.name for path in ENV_DIR.glob("lint/conda-meta/clang*.json")]
    return [*sorted(packages), digest(Path(__file__)), digest(PRECOMPILED)]


def pass_key(source: Path, commands: list[str], build_dir: Path) -> str:
    configs = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    files = with_includes(source, build_dir) + [path for path in configs if path.exists()]
    portable = [c.replace(str(ENV_DIR), "").replace(str(ROOT), "") for c in commands]
    return hashlib.sha256(repr((toolchain(), portable, [*map(digest, files)])).encode()).hexdigest()


@functools.cache
def implicit_flags(compiler: str) -> list[str]:
    """Conda's GCC knows where its C library's headers and its environment's are. Clang does not."""
    sysroot = subprocess.check_output([compiler, "-print-sysroot"], text=True).strip()
    prefix = Path(compiler).parent.parent
    return [f"--gcc-toolchain={prefix}", f"--sysroot={sysroot}", f"-isystem{prefix / 'include'}"]


def clang_flags(command: str) -> list[str]:
    compiler, *flags = shlex.split(command)
    # Precompiled headers work only at the level that they were made with.
    return [*flags[: flags.index("-o")], *implicit_flags(compiler), "-O2"]


def precompile(command: str, folder: Path) -> str:
    """Does for Clang what `command` does for GCC. Returns the flags that use the result."""
    header = shlex.split(command)[-1].removesuffix(".cxx")
    output = folder / f"{Path(header).parent.stem}.pch"
    flags = clang_flags(command.replace(" -Winvalid-pch", " -o"))  # GCC's own flags follow it.
    flags += ["-fpch-instantiate-templates", "-x", "c++-header", "-c", header, "-o", str(output)]
    subprocess.run(["clang", "--no-default-config", "-w", *flags], check=True)
    return f" -include-pch {shlex.quote(str(output))}"


def passes(source: Path, command: str) -> bool:
    arguments = ["clang-tidy", "--quiet", str(source), "--", *clang_flags(command)]
    huge_pages = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # A fifth faster.
    result = subprocess.run(arguments, capture_output=True, text=True, env=huge_pages)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--passed-dir", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    args = parser.parse_args()

    commands: dict[Path, list[str]] = {}
    for entry in json.loads((args.build_dir / "compile_commands.json").read_text()):
        if "--resource-usage" not in entry["command"]:  # Kernels are checked as they are emulated.
            commands.setdefault(Path(entry["file"]).resolve(), []).append(entry["command"])
    sources = [source for source in map(Path.resolve, args.sources) if source in commands]
    marks = {s: args.passed_dir / pass_key(s, commands[s], args.build_dir) for s in sources}
    pending = [source for source in sources if not marks[source].exists()]
    print(f"{len(pending)} of {len(sources)} files to check; the rest passed before", flush=True)

    args.passed_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        # A command names the precompiled headers that it uses by the file that they are made of.
        used = {match[1] for s in pending if (match := GCC_PRECOMPILED.search(commands[s][0]))}
        makers = [commands[Path(f"{shlex.split(header)[0]}.cxx").resolve()][0] for header in used]
        flags = dict(zip(used, pool.map(precompile, makers, repeat(Path(scratch))), strict=True))

        def check(source: Path) -> bool:
            command = GCC_PRECOMPILED.sub(lambda match: flags[match[1]], commands[source][0])
            passed = passes(source, command)
            if passed:
                marks[source].touch()
            return passed

        results = list(pool.map(check, pending))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
