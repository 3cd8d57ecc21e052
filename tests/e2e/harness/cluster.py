"""A Kubernetes control plane on loopback. It makes pods, and has no node to run them."""

import contextlib
import json
import secrets
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.container import TOOLS, Process
from harness.programs import ROOT, TIMEOUT_SECONDS
from harness.server import wait_until

CHART = ROOT / "deploy/helm/nybble"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        bound = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in bound]


def make_certificate(folder: Path, *addresses: str) -> tuple[Path, Path]:
    """Returns a self-signed certificate for these IP addresses, and its key."""
    certificate, key = folder / "tls.crt", folder / "tls.key"
    names = "subjectAltName=" + ",".join(f"IP:{address}" for address in addresses)
    request = ("req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=test", "-addext")
    files = ("-out", certificate, "-keyout", key)
    subprocess.run([TOOLS / "openssl", *request, names, *files], check=True, capture_output=True)
    return certificate, key


def fetch(request: urllib.request.Request | str, trusted: Path | None = None) -> tuple[int, bytes]:
    """Returns the status and the body. The status is 0 if nothing answers."""
    context = ssl.create_default_context(cafile=trusted) if trusted else None
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    try:
        with opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()
    except OSError as error:
        return 0, str(error).encode()


def helm(
    home: Path, *arguments: object, values: Mapping[str, object] | None = None
) -> subprocess.CompletedProcess[str]:
    """Knows no cluster but the one in `home`/kubeconfig."""
    return subprocess.run(
        [TOOLS / "helm", *map(str, arguments), *(() if values is None else ("--values", "-"))],
        input=json.dumps(values),
        env={"HOME": str(home), "KUBECONFIG": str(home / "kubeconfig")},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


class Cluster:
    def __init__(self, home: Path, port: int) -> None:
        self.home = home
        self.url = f"https://127.0.0.1:{port}"
        self.token = secrets.token_hex()
        self.certificate, self.key = make_certificate(home, "127.0.0.1")
        server = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (home / "kubeconfig").write_text(json.dumps(config))
        (home / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")

    def call(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        return fetch(request, self.certificate)

    def get(self, path: str) -> Any:
        status, body = self.call("GET", path)
        assert status == 200, body
        return json.loads(body)

    def create(self, path: str, body: object) -> None:
        status, reply = self.call("POST", path, body)
        assert status == 201, reply

    def new_namespace(self) -> str:
        """One that admits only pods that meet the strictest Pod Security Standard."""
        name = f"test-{secrets.token_hex(3)}"
        labels = {f"pod-security.kubernetes.io/{x}": "restricted" for x in ("enforce", "warn")}
        self.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return name

    def install(
        self, namespace: str, values: Mapping[str, object], *options: object, release: str = "llm"
    ) -> None:
        """Or upgrades. The server applies the objects, so it refuses unknown fields."""
        command = ("upgrade", "--install", release, CHART, "--server-side=true", "-n", namespace)
        result = helm(self.home, *command, *options, values=values)
        assert result.returncode == 0 and "warning" not in result.stderr.lower(), result.stderr

    def list(self, namespace: str, kind: str, group: str = "") -> Any:
        root = f"/apis/{group}" if group else "/api/v1"
        return self.get(f"{root}/namespaces/{namespace}/{kind}")["items"]

    def wait_for_pods(self, namespace: str, count: int) -> Any:
        wait_until(lambda: len(self.list(namespace, "pods")) == count, f"there are {count} pods")
        return self.list(namespace, "pods")


@contextlib.contextmanager
def control_plane(home: Path) -> Iterator[Cluster]:
    port, *etcd_ports = free_ports(3)
    client_url, peer_url = (f"http://127.0.0.1:{port}" for port in etcd_ports)
    cluster = Cluster(home, port)
    etcd = {
        "data-dir": home / "etcd",
        "listen-client-urls": client_url,
        "advertise-client-urls": client_url,
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": f"default={peer_url}",
    }
    api_server = {
        "etcd-servers": client_url,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": cluster.certificate,
        "tls-private-key-file": cluster.key,
        "token-auth-file": home / "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": cluster.url,
        "service-account-key-file": cluster.key,
        "service-account-signing-key-file": cluster.key,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    controllers = {
        "kubeconfig": home / "kubeconfig",
        "controllers": "deployment,replicaset,statefulset,serviceaccount",
        "leader-elect": "false",
        "secure-port": 0,
    }

    def start(program: str, flags: Mapping[str, object]) -> Process:
        return Process([TOOLS / program, *(f"--{name}={value}" for name, value in flags.items())])

    with start("etcd", etcd), start("kube-apiserver", api_server) as server:
        wait_until(
            lambda: server.check_running() and cluster.call("GET", "/readyz")[0] == 200,
            "the API server is ready",
            TIMEOUT_SECONDS,
        )
        with start("kube-controller-manager", controllers):
            yield cluster
