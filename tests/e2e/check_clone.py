"""A new user's way, from `git clone` to a server and to the packages: `./run check-clone`.

It installs and builds everything again, so it is not among the tests.
"""

import re
import shutil
import subprocess
import time
import zipfile

import pytest

from harness import ROOT, SMOLLM2, wait_until
from harness.container import Container, Process, Sandbox, skip_without_namespaces
from harness.programs import environment

QUESTION = ("The capital of France is", "--max-new-tokens", "4")
PORTS = ("--port", "0", "--grpc-port", "0")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone") / "nybble"
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), folder], check=True)
    yield folder
    shutil.rmtree(folder)


def output(*command):
    return subprocess.check_output(command, env=environment(), text=True)


def grpc_address(server):
    def ready():
        return server.check_running() and re.search(r"Ready: gRPC on (\S+)", server.log)

    wait_until(ready, "the server is ready", timeout=2 * 3600)
    return ready()[1]


def test_the_clone_serves(clone):
    start = time.monotonic()
    with Process([clone / "run", "serve", *PORTS]) as server:
        address = grpc_address(server)
        print(f"ready {time.monotonic() - start:.0f} s after the clone")
        assert "Paris" in output(clone / "run", "generate", "--address", address, *QUESTION)
        server.process.terminate()
        assert server.process.wait() == 0


def test_its_packages_serve(clone, tmp_path):
    skip_without_namespaces()
    start = time.monotonic()
    print(output(clone / "run", "package"), f"in {time.monotonic() - start:.0f} s")
    assert output("git", "-C", clone, "status", "--porcelain") == ""
    [wheel] = clone.glob("dist/nybble-*-py3-none-any.whl")
    names = {name.rsplit("/", 1)[1] for name in zipfile.ZipFile(wheel).namelist()}
    assert {"_client.py", "generation.binpb", "LICENSE"} <= names
    [archive] = clone.glob("dist/nybble-*-linux-*.tar.xz")
    assert archive.stat().st_size < 60e6

    output("tar", "-xf", archive, "-C", tmp_path, "--strip-components=1")
    model = output(clone / "run", "download", SMOLLM2).strip()
    cache = model.split("/models--")[0]
    sandbox = Sandbox({"/srv": tmp_path, "/cache": cache}, env={"HF_HUB_CACHE": "/cache"})
    with Container(sandbox.command("/srv/bin/nybble", "serve", *PORTS)) as server:
        generate = ("/srv/bin/nybble", "generate", "--address", grpc_address(server))
        assert "Paris" in sandbox.run(*generate, *QUESTION).stdout
        assert server.stop() == 0
