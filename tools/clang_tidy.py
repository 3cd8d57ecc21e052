"""Runs clang-tidy in parallel, on the files that it has not already passed as they are now.

A pass is remembered under a hash of all that decides it: the file, the headers of ours that it
includes, its compile command, the configuration, and the installed packages. No path of the
checkout is in the hash, so a fresh clone profits too.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENV_DIR = (ROOT / ".env").resolve()

# Conditions are ignored, which can only add files. Highway includes a file through a macro.
INCLUDE = re.compile(rb'^\s*#\s*(?:include|define\s+\w*INCLUDE)\s*"([^"]+)"', re.MULTILINE)


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def direct_includes(path: Path, build_dir: Path) -> list[Path]:
    names = [name.decode() for name in INCLUDE.findall(path.read_bytes())]
    folders = (path.parent, ROOT, ROOT / "tests/simt/include", build_dir / "proto")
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
    return [*sorted(packages), digest(Path(__file__))]


def pass_key(source: Path, commands: list[str], build_dir: Path) -> str:
    configs = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    files = with_includes(source, build_dir) + [path for path in configs if path.exists()]
    portable = [c.replace(str(ENV_DIR), "").replace(str(ROOT), "") for c in commands]
    return hashlib.sha256(repr((toolchain(), portable, [*map(digest, files)])).encode()).hexdigest()


@functools.cache
def implicit_flags(compiler: str) -> list[str]:
    """Conda's GCC knows where its C library's headers and its environment's are. Clang does not."""
    sysroot = subprocess.check_output([compiler, "-print-sysroot"], text=True).strip()
    return [f"--sysroot={sysroot}", f"-isystem{Path(compiler).parent.parent / 'include'}"]


def passes(source: Path, command: str) -> bool:
    compiler, *flags = shlex.split(command)
    flags = flags[: flags.index("-o")] + implicit_flags(compiler)
    toolchain_flag = f"--gcc-toolchain={Path(compiler).parent.parent}"
    arguments = ["clang-tidy", "--quiet", source, "--", toolchain_flag, *flags]
    result = subprocess.run(arguments, capture_output=True, text=True)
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

    def check(source: Path) -> bool:
        passed = passes(source, commands[source][0])
        if passed:
            marks[source].touch()
        return passed

    args.passed_dir.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(check, pending))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
