"""The archive, with the checkout and its environments hidden, and the image's command."""

import http.server
import os
import platform
import re
import ssl
import subprocess
import tarfile
import threading

import pytest

from harness import ROOT, SMOLLM2, model_folder, run_nybble, wait_until
from harness.cluster import make_certificate
from harness.container import (
    ENTRYPOINT,
    ENVIRONMENTS,
    IMAGE_VARIABLES,
    Container,
    Sandbox,
    pack,
    skip_without_namespaces,
)
from harness.programs import TIMEOUT_SECONDS

pytestmark = pytest.mark.full

HOME = "/some where/else"
NYBBLE = f"{HOME}/bin/nybble"
PROGRAMS = [
    "nybble",
    "nybble-eval",
    "nybble-grammar",
    "nybble-quantize",
    "nybble-router",
    "nybble-shard",
]

# Asks on both ports, at an address that only a server on all addresses has, and then stops it.
CLIENT = r"""
until exec 3<>/dev/tcp/127.0.0.2/80; do sleep 0.1; done 2>/dev/null
printf 'GET /info HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n' >&3
cat <&3
nybble generate --address 127.0.0.2:50051 --max-new-tokens 4 'The capital of France is'
kill -TERM 1
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Compressed more quickly than a release, and so larger."""
    return pack(tmp_path_factory.mktemp("dist"), "--level", "0")


@pytest.fixture(scope="module")
def unpacked(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
        assert {(member.uid, member.mode & 0o026) for member in tar} == {(0, 0o004)}
    [top] = folder.iterdir()
    return top


@pytest.fixture
def sandbox(unpacked):
    skip_without_namespaces()
    return Sandbox({HOME: unpacked}, user=1234)


def test_its_name_and_size(archive, unpacked):
    version = run_nybble("--version").stdout.split()[-1]
    assert unpacked.name == f"nybble-{version}-linux-{platform.machine()}"
    assert archive.name == f"{unpacked.name}.tar.xz"
    if not list(unpacked.glob("lib/lib*san.so*")):  # A sanitizer's build is not for release.
        assert archive.stat().st_size < 60e6


def test_nothing_in_it_names_the_build_environment(unpacked):
    files = [file for file in unpacked.rglob("*") if file.is_file()]
    assert [file for file in files if os.fsencode(ENVIRONMENTS) in file.read_bytes()] == []


def test_every_library_has_its_licence(unpacked):
    assert "Apache License" in (unpacked / "LICENSE").read_text()
    assert "GNU GENERAL PUBLIC LICENSE" in (unpacked / "licenses/GPL-3.0").read_text()
    table = (unpacked / "licenses/README.md").read_text().split("---|\n")[1]
    rows = {cells[0]: cells for line in table.splitlines() if (cells := line[2:-2].split(" | "))}
    listed = {name for cells in rows.values() for name in cells[4].split(", ")}
    assert {file.name for file in unpacked.glob("lib/*")} <= listed
    assert {"libgrpc", "nlohmann_json", "cli11", "libboost-headers", "xgrammar"} <= rows.keys()
    assert rows["libcurl"][2] == "curl"
    rows.pop("libsanitizer", None)  # Its package has no text, and such a build is not for release.
    assert [name for name in rows if not list(unpacked.glob(f"licenses/{name}/*"))] == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_takes_only_the_c_library_from_the_host(sandbox, program):
    assert sandbox.run(f"{HOME}/bin/{program}", "--help").returncode == 0
    sandbox.env = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_LIBRARY_PATH": "/usr/lib/x86_64-linux-gnu"}
    needs = re.findall(r"(\S+?)\.so\S* => (.*)", sandbox.run(f"{HOME}/bin/{program}").stdout)
    from_host = {name for name, file in needs if not file.startswith(HOME)}
    assert {"libc"} <= from_host <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}


def test_checks_the_host(sandbox):
    result = sandbox.run(NYBBLE, "check", "--device", "cpu")
    assert result.returncode == 0 and result.stdout.endswith(" checks passed.\n"), result


def test_serves_a_model(sandbox):
    for hidden in (ROOT, ENVIRONMENTS):
        assert sandbox.run("/bin/ls", "-A", hidden).stdout == ""
    sandbox.read_only["/cache"] = model_folder(SMOLLM2).parents[2]
    sandbox.env = {"HF_HUB_CACHE": "/cache", "HF_HUB_OFFLINE": "1"}
    flags = ("--port", 0, "--grpc-port", 0, "--num-shard", 2, "--quantize", "int8")
    with Container(sandbox.command(NYBBLE, "serve", *flags)) as server:
        wait_until(
            lambda: server.check_running() and "Ready: " in server.log, "ready", TIMEOUT_SECONDS
        )
        address = re.search(r"gRPC on (\S+)", server.log)[1]
        question = ("--max-new-tokens", 4, "The capital of France is")
        assert "Paris" in sandbox.run(NYBBLE, "generate", "--address", address, *question).stdout
        assert server.stop() == 0


def test_trusts_the_certificates_of_the_host(sandbox, tmp_path):
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        def do_HEAD(self):
            self.do_GET()

    certificate, key = make_certificate(tmp_path, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.socket = context.wrap_socket(hub.socket, server_side=True)
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        sandbox.env = {"HF_ENDPOINT": f"https://127.0.0.1:{hub.server_port}", "HF_HOME": "/tmp/hf"}
        assert "SSL_CERT_FILE" in sandbox.run(NYBBLE, "download", "a/b").stderr
        assert requests == []
        sandbox.read_only["/etc/ssl/certs/ca-certificates.crt"] = certificate
        result = sandbox.run(NYBBLE, "download", "a/b")
        hub.shutdown()
    assert requests, result.stderr


@pytest.mark.parametrize("cache", ["/data", "/data/hub"])
def test_the_image_takes_tgis_arguments_and_its_volume(unpacked, cache):
    skip_without_namespaces()
    mounts = {"/opt/nybble": unpacked, cache: model_folder(SMOLLM2).parents[2]}
    container = Sandbox(mounts, env=IMAGE_VARIABLES, own_network=True)
    flags = ("--model-id", SMOLLM2, "--num-shard", 4, "--quantize", "bitsandbytes")
    result = container.run("bash", "-c", f'({CLIENT}) & exec "$@"', "-", *ENTRYPOINT, *flags)
    assert result.returncode == 0, result.stderr
    assert "200 OK" in result.stdout and SMOLLM2 in result.stdout and "Paris" in result.stdout


def test_a_library_of_unknown_origin_is_refused(tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        pack(tmp_path, "--prefix", ENVIRONMENTS / "package")
    assert "its licence is unknown" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == []
