"""Does a kubelet's part for a cluster's pods: volumes, variables, names, commands and probes."""

import base64
import contextlib
import random
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import grpc

from harness.cluster import Cluster, fetch
from harness.container import IMAGE_VARIABLES, Container, Sandbox
from harness.programs import TIMEOUT_SECONDS
from harness.server import wait_until

_SERVING = b"\x08\x01"  # A HealthCheckResponse.


class Pod(Container):
    def __init__(self, command: list[str], spec: Any, address: str) -> None:
        super().__init__(command)
        [self.container] = spec["containers"]
        self.address = address

    def port(self, name: str) -> int:
        return next(int(p["containerPort"]) for p in self.container["ports"] if p["name"] == name)

    def passes(self, kind: str) -> bool:
        """`kind` is startup, readiness or liveness."""
        self.check_running()
        probe = self.container[f"{kind}Probe"]
        if get := probe.get("httpGet"):
            return fetch(f"http://{self.address}:{self.port(get['port'])}{get['path']}")[0] == 200
        target, service = f"{self.address}:{probe['grpc']['port']}", probe["grpc"]["service"]
        with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            try:
                return bool(check(bytes([10, len(service)]) + service.encode()) == _SERVING)
            except grpc.RpcError:
                return False

    def wait_until_ready(self) -> None:
        wait_until(lambda: self.passes("startup"), "the pod has started", TIMEOUT_SECONDS)
        wait_until(lambda: self.passes("readiness"), "the pod is ready")
        assert self.passes("liveness")


class Node:
    """Pods share our network, so each has a loopback address, and listens on that alone."""

    def __init__(self, cluster: Cluster, folder: Path, image: Path) -> None:
        self.cluster = cluster
        self.namespace = cluster.new_namespace()
        self.image = image  # An unpacked archive.
        self.claims: dict[str, Path] = {}
        self.own_processes = True
        subnet = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
        self.addresses = [f"{subnet}.{host}" for host in range(1, 9)]
        self._address_of: dict[str, str] = {}
        self._folder = folder
        self._folder_count = 0

    def add_secret(self, name: str, data: Mapping[str, str]) -> None:
        secret = {"metadata": {"name": name}, "stringData": data}
        self.cluster.create(f"/api/v1/namespaces/{self.namespace}/secrets", secret)

    @contextlib.contextmanager
    def run(self, pod: Any) -> Iterator[Pod]:
        spec = pod["spec"]
        [container] = spec["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        env = IMAGE_VARIABLES | {"HOSTNAME": pod["metadata"]["name"], "HF_HUB_OFFLINE": "1"}
        env |= {variable["name"]: self._value(pod, variable) for variable in container["env"]}
        sandbox = Sandbox(
            read_only={"/opt/nybble": self.image, "/etc": self._name_service()},
            env=env,
            user=spec["securityContext"]["runAsUser"],
            own_processes=self.own_processes,
        )
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            mounts = sandbox.read_only if mount.get("readOnly") else sandbox.writable
            mounts[mount["mountPath"]] = self._volume(volumes[mount["name"]])

        def expand(word: str) -> str:
            return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", word)

        words = [expand(word) for word in container["command"] + container["args"]]
        address = self._address(pod)
        words[words.index("--hostname=0.0.0.0")] = f"--hostname={address}"
        with Pod(sandbox.command(*words), spec, address) as running:
            yield running

    def _address(self, pod: Any) -> str:
        name = pod["metadata"]["name"]
        return self._address_of.setdefault(name, self.addresses[len(self._address_of)])

    def _new_folder(self, files: Mapping[str, bytes]) -> Path:
        self._folder_count += 1
        folder = self._folder / f"volume-{self._folder_count}"
        folder.mkdir()
        for name, data in files.items():
            (folder / name).write_bytes(data)
        return folder

    def _secret(self, name: str) -> dict[str, bytes]:
        data = self.cluster.get(f"/api/v1/namespaces/{self.namespace}/secrets/{name}")["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def _value(self, pod: Any, variable: Any) -> str:
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            return self._secret(secret["name"])[secret["key"]].decode()
        if field := source.get("fieldRef"):
            return str(pod["metadata"]["labels"][field["fieldPath"].split("'")[1]])
        return str(variable["value"])

    def _volume(self, volume: Any) -> Path:
        if claim := volume.get("persistentVolumeClaim"):
            return self.claims[claim["claimName"]]
        secret = volume.get("secret")
        return self._new_folder(self._secret(secret["secretName"]) if secret else {})

    def _name_service(self) -> Path:
        """The names that cluster DNS gives the pods behind a headless Service, ready or not."""
        lines = ["127.0.0.1 localhost\n"]
        for service in self.cluster.list(self.namespace, "services"):
            name, spec = service["metadata"]["name"], service["spec"]
            if spec["clusterIP"] != "None" or not spec.get("publishNotReadyAddresses"):
                continue
            for pod in self.cluster.list(self.namespace, "pods"):
                selected = spec["selector"].items() <= pod["metadata"]["labels"].items()
                if selected and pod["spec"].get("subdomain") == name:
                    host = f"{pod['spec']['hostname']}.{name}.{self.namespace}.svc"
                    lines.append(f"{self._address(pod)} {host}\n")
        hosts = "".join(lines).encode()
        return self._new_folder({"hosts": hosts, "nsswitch.conf": b"hosts: files\n"})
