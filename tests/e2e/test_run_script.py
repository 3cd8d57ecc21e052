"""./run, in a copy of the checkout whose installer, CMake and Ninja only record their calls."""

import hashlib
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT

MICROMAMBA = """
while [ "$1" != --prefix ]; do shift; done
echo "install ${2##*/}" >> "$CALLS"
mkdir -p "$2/bin"
cp "$STAND_INS"/* "$2/bin"
[ -z "$INTERRUPT" ]
"""
STAND_INS = {
    "cmake": """
[ "$1" = -E ] && exec mkdir "${4%.tar.gz}"
echo configure >> "$CALLS"; echo "$@" > "$HOME/cmake-arguments"
""",
    "ctest": 'echo "ctest $*"',
    "python": 'echo "python $*"; [ "$3" != download ] || [ -z "$NO_INDEX" ]',
    "nvcc": "echo 'Cuda tools, release 13.0, V1'",
    "nybble": 'pwd; printf "<%s>" "$@"; cat; exit 7',
    "ninja": """
case $1 in
  -C) rm -rf "$2/bin" ;;
  -n) [ -d bin ] && echo "ninja: no work to do." ;;
  -j) echo "build $3" >> "$CALLS"; echo progress; mkdir bin; cp "$STAND_INS/nybble" bin ;;
esac
""",
}


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Checkout:
    def __init__(self, home):
        self.home = home
        self.root = home / "my checkout"
        shutil.copytree(ROOT / "tools", self.root / "tools")
        shutil.copytree(ROOT / "sdk/python", self.root / "sdk/python")
        files = [ROOT / name for name in ("run", "LICENSE", "NOTICE")]
        for folder in (".", "tests", "deploy", "kernels/cuda"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
            files += (ROOT / folder).glob("*environment*.yml")
        for file in files:
            shutil.copy(file, self.root / file.relative_to(ROOT))
        write_script(home / "bin/micromamba", MICROMAMBA)
        for name, body in STAND_INS.items():
            write_script(home / "stand-ins" / name, body)

    def run(self, *arguments, **variables):
        env = {
            "HOME": self.home,
            "PATH": f"{self.home}/bin:{os.environ['PATH']}",
            "CALLS": self.home / "calls",
            "STAND_INS": self.home / "stand-ins",
            "NYBBLE_CUDA": "off",
        }
        return subprocess.run(
            [self.root / "run", *arguments],
            env=env | variables,
            cwd=self.home,
            input="piped",
            capture_output=True,
            text=True,
        )

    def take_calls(self):
        calls = (self.home / "calls").read_text().splitlines()
        (self.home / "calls").write_text("")
        return calls


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_sets_up_once_and_forwards_untouched(checkout):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: checkout.run("generate", "a b", ""), range(3)))
    forwarded = (7, f"{checkout.home}\n<generate><a b><>piped")
    assert [(result.returncode, result.stdout) for result in results] == [forwarded] * 3
    calls = ["install build", "install sources", "configure", "build nybble"]
    assert checkout.take_calls() == calls
    assert " " not in str((checkout.root / ".env").resolve())

    assert checkout.run("generate", "x").stderr == ""
    assert checkout.take_calls() == []


def test_remakes_an_environment_that_is_unfinished_or_outdated(checkout):
    result = checkout.run("build", INTERRUPT="1")
    assert result.returncode == 1 and "cannot install" in result.stderr
    assert checkout.take_calls() == ["install build"]
    for change, sources in (("", ["install sources"]), ("  - new=1\n", [])):
        with (checkout.root / "environment.yml").open("a") as file:
            file.write(change)
        assert checkout.run("build").returncode == 0
        assert checkout.take_calls() == ["install build", *sources, "configure", "build nybble"]


def test_fetches_xgrammar_by_its_hash_until_that_has_worked(checkout):
    result = checkout.run("build", NO_INDEX="1")
    assert result.returncode == 1 and "cannot fetch XGrammar" in result.stderr
    requirement = (checkout.root / ".env/xgrammar.part/requirements.txt").read_text()
    assert re.fullmatch(r"xgrammar==[\d.]+ --hash=sha256:[0-9a-f]{64}\n", requirement)
    assert "pip download" in checkout.run("build").stderr
    assert checkout.run("build", NO_INDEX="1").stderr == ""


def test_fetches_micromamba_only_if_there_is_no_installer(checkout):
    if any(shutil.which(name, path=os.defpath) for name in ("micromamba", "mamba", "conda")):
        pytest.skip("an installer is among the system's programs")
    programs = checkout.home / "bin"
    write_script(
        programs / "curl",
        'echo fetch >> "$CALLS"; while [ "$1" != --output ]; do shift; done; cp "$RELEASE" "$2"',
    )
    variables = {"PATH": f"{programs}:{os.defpath}", "RELEASE": checkout.home / "release"}
    installer = programs / "micromamba"
    for target in (programs / "mamba", programs / "conda"):
        installer = installer.rename(target)
        (checkout.root / ".env/build/.stamp").unlink(missing_ok=True)
        assert f"with {target.name};" in checkout.run("build", **variables).stderr
        assert "fetch" not in checkout.take_calls()
    installer.rename(variables["RELEASE"])
    (checkout.root / ".env/build/.stamp").unlink()
    result = checkout.run("build", **variables)
    assert result.returncode == 1 and "the checksum of" in result.stderr
    assert checkout.take_calls() == ["fetch"]
    assert not list((checkout.root / ".env").glob("micromamba*"))

    script = checkout.root / "tools/environments.sh"
    checksum = hashlib.sha256(variables["RELEASE"].read_bytes()).hexdigest()
    script.write_text(re.sub(r"\b[0-9a-f]{64}\b", checksum, script.read_text()))
    assert checkout.run("build", **variables).returncode == 0
    assert checkout.take_calls()[:2] == ["fetch", "install build"]


def test_sanitizers_get_their_own_build_folder(checkout):
    output = checkout.run("test", "--sanitize", "address,undefined", "-R", "Cache").stdout
    assert "/build-address-undefined " in output and output.endswith(" -R Cache\n")
    environments = (
        "test",
        "old-clients",
        "applications",
        "package",
        "deploy-test",
        "build",
        "sources",
    )
    installs = [f"install {name}" for name in environments]
    assert checkout.take_calls() == [*installs, "configure", "build all"]
    assert "--sanitize takes" in checkout.run("test", "--sanitize").stderr


def test_slow_tests_run_only_with_full(checkout):
    assert checkout.run("test").stdout.endswith(" --label-exclude full\n")
    assert checkout.run("test", "-LE", "e2e").stdout.endswith(" --label-exclude e2e|full\n")
    write_script(checkout.root / ".env/build/bin/ctest", 'echo "$* <$PYTEST_ADDOPTS>"')
    output = checkout.run("test", "--full").stdout
    assert "--label-exclude" not in output and output.endswith(" <--full >\n")


def test_install_takes_the_names_of_environments(checkout):
    assert checkout.run("install", "lint", "test").returncode == 0
    assert checkout.take_calls() == ["install lint", "install test"]
    for wrong in ([], ["tests"]):
        assert "install takes any of: applications arm " in checkout.run("install", *wrong).stderr


CI_STAGES = """
echo "ran $*"
[ "$1" = test ] && printf '\\n100%% tests passed out of 3\\n\\nTotal Test time\\n'
[ "$1" != "$FAILS" ]
"""


@pytest.mark.parametrize("fails", ["", "install", "build", "lint", "test"])
def test_ci_fails_with_any_stage_and_ends_on_the_summary(tmp_path, fails):
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    write_script(tmp_path / "run", CI_STAGES)
    env = os.environ | {"FAILS": fails}
    result = subprocess.run([tmp_path / ".ci/run"], env=env, capture_output=True, text=True)
    assert result.returncode == bool(fails)
    assert ("FAILED" in result.stdout) == bool(fails)
    assert result.stdout.endswith("\n100% tests passed out of 3\n\nTotal Test time\n")
    for stage in ("build", "lint", "test"):
        assert f"ran {stage}" in result.stdout
        assert re.search(rf"^{stage} +\d:\d\d +\d:\d\d ", result.stdout, re.MULTILINE)


@pytest.mark.skipif(os.path.exists("/sys/module/nvidia"), reason="a real driver would answer")
@pytest.mark.parametrize(
    ("command", "choice", "driver", "toolkit", "expected"),
    [
        ("build", "", None, None, None),
        ("test", "", None, None, "cuda13"),
        ("build ptx_server", "", None, None, "cuda13"),
        ("build", "", "580.65.06", None, "cuda13"),
        ("build", "", "535.104.05", None, "cuda12"),
        ("build", "", None, "13.0", "toolkit"),
        ("build", "", "550.54.15", "12.8", "toolkit"),
        ("build", "", "550.54.15", "13.0", "cuda12"),
        ("build", "", "580.65.06", "12.2", "cuda13"),
        ("build", "", "580.65.06", "13.0 with NCCL 22702", "cuda13"),
        ("build", "12", "580.65.06", "13.0", "cuda12"),
        ("test", "OFF", "580.65.06", "13.0", None),
    ],
)
def test_chooses_cuda_by_the_driver(checkout, command, choice, driver, toolkit, expected):
    home = checkout.home
    if driver:
        write_script(home / "bin/nvidia-smi", f"echo {driver}; echo {driver}")
    if toolkit:
        (home / "toolkit/include").mkdir(parents=True)
        release, _, nccl = toolkit.partition(" with NCCL ")
        write_script(home / "toolkit/bin/nvcc", f"echo 'Cuda tools, release {release}, V1'")
        (home / "toolkit/include/cublasLt.h").touch()
        (home / "toolkit/include/nccl.h").write_text(f"#define NCCL_VERSION_CODE {nccl or 22703}\n")
    variables = {"PATH": f"{home}/bin:{os.defpath}", "CUDA_HOME": home / "toolkit"}
    if shutil.which("nvcc", path=os.defpath) or shutil.which("nvidia-smi", path=os.defpath):
        pytest.skip("CUDA is among the system's programs")

    assert checkout.run(*command.split(), NYBBLE_CUDA=choice, **variables).returncode == 0
    arguments = (home / "cmake-arguments").read_text()
    assert f"/{expected}/bin/nvcc" in arguments if expected else "nvcc" not in arguments
    checkout.take_calls()
    checkout.run("generate", NYBBLE_CUDA="", **variables)
    assert checkout.take_calls() == [], "the choice is remembered"


def test_only_tests_without_a_gpu_compile_for_fewer_targets(checkout):
    if shutil.which("nvidia-smi", path=os.defpath) or os.path.exists("/sys/module/nvidia"):
        pytest.skip("a real driver would answer")
    write_script(checkout.home / "bin/nvcc", STAND_INS["nvcc"])

    def has_fewer_targets(command, choice=""):
        checkout.run(*command.split(), NYBBLE_CUDA=choice, PATH=f"{checkout.home}/bin:{os.defpath}")
        arguments = (checkout.home / "cmake-arguments").read_text().split()
        return "-DNYBBLE_CUDA_TEST_TARGETS=ON" in arguments

    assert has_fewer_targets("test")
    assert not has_fewer_targets("build"), "a toolkit without a GPU builds for other hosts"
    assert has_fewer_targets("test")
    assert not has_fewer_targets("test --full")
    assert has_fewer_targets("test")
    assert not has_fewer_targets("gpu-bundle")
    assert has_fewer_targets("build", "test")
    assert not has_fewer_targets("package", "on")
    assert not has_fewer_targets("test", "on")
    assert has_fewer_targets("build", "test")
    write_script(checkout.home / "bin/nvidia-smi", "echo 580.65.06")
    assert not has_fewer_targets("serve")
    assert not has_fewer_targets("test", "test")


def test_names_the_values_of_nybble_cuda(checkout):
    assert "auto, on, off, test, 12 or 13" in checkout.run("build", NYBBLE_CUDA="11").stderr


@pytest.mark.parametrize(("choice", "cuda"), [("", None), ("On", "cuda13"), ("12", "cuda12")])
def test_packages_ignore_the_gpu_and_leave_the_usual_build_alone(checkout, choice, cuda):
    write_script(checkout.home / "bin/nvidia-smi", "echo 550.54.15")
    result = checkout.run("package", NYBBLE_CUDA=choice)
    assert result.returncode == 0, result.stderr
    wheel, archive = result.stdout.splitlines()
    assert "pip wheel" in wheel
    assert f"/build-package{'-cuda' if cuda else ''}/bin " in archive
    arguments = (checkout.home / "cmake-arguments").read_text()
    if cuda:
        assert f"/{cuda}/bin/nvcc" in arguments and archive.endswith(f"/{cuda}")
    else:
        assert "nvcc" not in arguments and "--cuda-prefix" not in archive
    assert not (checkout.root / "build").exists()
    assert "NYBBLE_CUDA=on ./run package" in checkout.run("package", "--cuda").stderr
