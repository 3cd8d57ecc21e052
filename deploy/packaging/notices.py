"""Collects the licences of what an archive holds, from the records of conda environments."""

import dataclasses
import email
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path


class PackagingError(Exception):
    """An error that the user can fix, reported without a traceback."""


@dataclasses.dataclass(frozen=True)
class Package:
    name: str
    version: str
    build: str
    license: str
    prefix: Path  # Of the environment.
    files: frozenset[str]  # Relative to the prefix.
    unpacked: Path  # In the installer's cache, which alone has the licence texts.

    @property
    def may_be_compiled_in(self) -> bool:
        """A library of only headers or static code leaves no trace in a program's list of needs."""
        paths = [Path(file) for file in self.files]
        has_code = any(path.parts[0] in ("include", "targets") for path in paths)
        return has_code and not any(".so" in path.suffixes for path in paths)

    def about(self) -> Mapping[str, object]:
        try:
            about: dict[str, object] = json.loads((self.unpacked / "info/about.json").read_bytes())
        except FileNotFoundError:
            raise PackagingError(
                f"the licence of {self.name} is no longer in the installer's cache;"
                f" delete {self.prefix} and try again"
            ) from None
        return about

    def license_files(self) -> dict[Path, Path]:
        """Maps each licence text's name in the archive to its file."""
        folder = self.unpacked / "info/licenses"
        found = {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}
        installed = [self.prefix / f for f in self.files if f.startswith("share/licenses/")]
        return found | {Path(file.name): file for file in installed}


def installed_packages(prefix: Path) -> list[Package]:
    records = [json.loads(file.read_bytes()) for file in sorted(prefix.glob("conda-meta/*.json"))]
    return [
        Package(
            name=record["name"],
            version=record["version"],
            build=record["build"],
            license=record.get("license", ""),
            prefix=prefix,
            files=frozenset(record["files"]),
            unpacked=Path(record["link"]["source"]),
        )
        for record in records
    ]


def owner(library: Path, packages: Iterable[Package]) -> Package:
    file = library.resolve()
    for package in packages:
        if os.path.relpath(file, package.prefix) in package.files:
            return package
    raise PackagingError(f"{library} is from none of our packages, so its licence is unknown")


def copy_xgrammar_notices(source: Path, target: Path) -> str:
    """Copies the texts of XGrammar and of the two libraries inside it. Returns its table row."""
    target.mkdir()
    for name in ("LICENSE", "NOTICE"):
        shutil.copyfile(source / name, target / name)
    shutil.copyfile(source / "3rdparty/dlpack/LICENSE", target / "LICENSE.dlpack")
    picojson = (source / "3rdparty/picojson/picojson.h").read_text()
    (target / "LICENSE.picojson").write_text(picojson[: picojson.index("*/")] + "*/\n")
    version = email.message_from_bytes((source / "PKG-INFO").read_bytes())["Version"]
    cells = ["xgrammar", version, "Apache-2.0 AND BSD-2-Clause", "https://xgrammar.mlc.ai"]
    return f"| {' | '.join(cells)} | compiled into nybble-grammar |\n"


def write_notices(
    folder: Path, libraries: Mapping[str, Path], packages: list[Package], xgrammar: Path
) -> None:
    """Fills `folder` with a table of packages and their texts.

    `libraries` is by bundled name, and `xgrammar` is the folder of that library's source.
    """
    contents: dict[Package, list[str]] = {p: [] for p in packages if p.may_be_compiled_in}
    for name, library in sorted(libraries.items()):
        contents.setdefault(owner(library, packages), []).append(name)

    rows = []
    for package in sorted(contents, key=lambda package: package.name):
        home = package.about().get("home", "")
        for path, file in package.license_files().items():
            target = folder / package.name / path
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
        files = ", ".join(contents[package]) or "may be compiled into the programs"
        cells = [package.name, f"{package.version} {package.build}", package.license, home, files]
        rows.append(f"| {' | '.join(map(str, cells))} |\n")
    rows.append(copy_xgrammar_notices(xgrammar, folder / "xgrammar"))
    # GCC's libraries come with their exception alone. The linker's package has the licence itself.
    for package in packages:
        if gpl := package.license_files().get(Path("COPYING3")):
            shutil.copyfile(gpl, folder / "GPL-3.0")
    (folder / "README.md").write_text(HEADING + "".join(rows))


HEADING = """\
# Bundled libraries

XGrammar is built from its makers' source release, with one line changed (cmake/XGrammar.cmake).
The others are conda-forge's builds, whose recipes give the source and any patches. For each, the
folder of its name has its licence, and GPL-3.0 is the one that GCC's exception amends. Apart from
NVIDIA's, which are unchanged, the files have lost their debugging symbols and the paths of the
build machine. Those in lib/ are linked dynamically, so you can replace them.

| Package | Version and build | Licence | Home | Files in lib/ |
|---|---|---|---|---|
"""
