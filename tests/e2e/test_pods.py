"""The chart's pods, run from the packaged programs with their commands, variables and mounts."""

import contextlib
import json
import os
import re
import urllib.parse
import urllib.request

import grpc
import pytest
import yaml

from harness import (
    EMULATED_BIN_DIR,
    SMOLLM2,
    Server,
    model_folder,
    pb,
    pb_grpc,
    wait_until,
    write_tiny_config,
)
from harness.cluster import CHART, control_plane, fetch, free_ports, helm, make_certificate
from harness.container import TOOLS, Process, pack, skip_without_namespaces
from harness.node import Node
from harness.programs import TIMEOUT_SECONDS

pytestmark = pytest.mark.full

CLAIM = {"modelVolume": {"existingClaim": "models", "readOnly": True}}
TINY_FLAGS = {"load-format": "dummy", "threads": 2}
TINY = CLAIM | {"device": "cpu", "model": {"id": "/data"}, "flags": TINY_FLAGS}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    skip_without_namespaces()
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("image"), "--unpacked")


@pytest.fixture
def node(cluster, image, tmp_path):
    node = Node(cluster, tmp_path, image)
    node.claims["models"] = write_tiny_config(tmp_path / "model", head_dim=64)
    return node


def install(node, values, count):
    """Returns the pods: the one that takes requests, and then the shards' in order."""
    node.cluster.install(node.namespace, values)
    pods = node.cluster.wait_for_pods(node.namespace, count)
    return sorted(pods, key=lambda pod: pod["spec"].get("hostname", ""))


@contextlib.contextmanager
def stub(pod):
    target = f"{pod.address}:{pod.port('grpc')}"
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        yield pb_grpc.GenerationStub(channel)


def request(tokens):
    parameters = pb.Parameters(max_new_tokens=tokens, ignore_eos=True, seed=1, temperature=1.5)
    return pb.GenerateRequest(inputs="Hello", parameters=parameters)


def post(pod, body, trusted=None, **headers):
    url = f"{'https' if trusted else 'http'}://{pod.address}:{pod.port('http')}/generate"
    return fetch(urllib.request.Request(url, json.dumps(body).encode(), headers), trusted)


def test_the_cpu_values_serve_the_default_model(node):
    node.claims["models"] = model_folder(SMOLLM2).parents[2]
    [spec] = install(node, yaml.safe_load((CHART / "values-cpu.yaml").read_text()) | CLAIM, 1)
    with node.run(spec) as pod:
        pod.wait_until_ready()
        question = {"inputs": "The capital of France is", "parameters": {"max_new_tokens": 4}}
        status, body = post(pod, question)
        assert status == 200 and b"Paris" in body
        assert pod.stop() == 0
        assert all(json.loads(line) for line in pod.log.splitlines())


def test_secrets_guard_the_api_and_not_the_probes(node, tmp_path):
    certificate, key = make_certificate(tmp_path, node.addresses[0])
    node.add_secret("tls", {"tls.crt": certificate.read_text(), "tls.key": key.read_text()})
    node.add_secret("api", {"api-key": "open sesame\n"})
    node.add_secret("hub", {"token": "hf_not_real"})
    node.add_secret("teams", {"api-keys": "search=s3cret\n"})
    secrets = {"tls": "tls", "apiKey": "api", "apiKeys": "teams", "hubToken": "hub"}
    [spec] = install(node, TINY | {"secrets": secrets, "shardsPerPod": 2}, 1)
    with node.run(spec) as pod:
        pod.wait_until_ready()
        body = {"inputs": "Hello", "parameters": {"max_new_tokens": 2}}
        assert post(pod, body, certificate)[0] == 401
        assert post(pod, body, certificate, Authorization="Bearer open sesame")[0] == 200
        assert post(pod, body, certificate, Authorization="Bearer s3cret")[0] == 200
        assert post(pod, body, Authorization="Bearer open sesame")[0] != 200
        credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
        target = f"{pod.address}:{pod.port('grpc')}"
        with grpc.secure_channel(target, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            metadata = [("authorization", "Bearer open sesame")]
            info = pb_grpc.GenerationStub(channel).Info(pb.InfoRequest(), metadata=metadata)
        assert len(info.shards) == 2
        assert pod.main.environ()["HF_TOKEN"] == "hf_not_real"
        assert pod.stop() == 0


def test_a_stream_outlives_the_pod_of_its_shards(node):
    write_tiny_config(node.claims["models"], head_dim=64, max_position_embeddings=8192)
    values = TINY | {"multiHost": {"enabled": True, "hosts": 1}, "shardsPerPod": 2}
    router_spec, shards_spec = install(node, values, 2)
    with node.run(router_spec) as router, stub(router) as client:
        with node.run(shards_spec) as shards:
            shards.wait_until_ready()
            router.wait_until_ready()
            stream = client.GenerateStream(request(3000), timeout=TIMEOUT_SECONDS)
            ids = [next(stream).token.id]
            shards.main.kill()
        metrics = f"http://{router.address}:{router.port('metrics')}"
        wait_until(lambda: fetch(f"{metrics}/health")[0] == 503, "the router has noticed")
        assert router.passes("liveness") and router.passes("readiness")
        with node.run(shards_spec) as shards:
            ids += [reply.token.id for reply in stream]
            undisturbed = client.Generate(request(3000), timeout=TIMEOUT_SECONDS)
            assert ids == [token.id for token in undisturbed.details.tokens]
            assert router.stop() == 0
            assert shards.stop() == 0


@pytest.mark.needs_cuda
@pytest.mark.skipif(os.geteuid() != 0, reason="NCCL's double needs pods to share their processes")
def test_a_group_spans_two_pods_of_emulated_gpus(node, tmp_path):
    node.image = pack(tmp_path / "emulated", "--unpacked", programs=EMULATED_BIN_DIR)
    node.own_processes = False
    limits = {"max-batch-prefill-tokens": 16, "max-concurrent-requests": 1}
    values = {"device": "cuda", "flags": TINY_FLAGS | limits, "shardsPerPod": 2}
    specs = install(node, TINY | values | {"multiHost": {"enabled": True}}, 3)
    question = pb.GenerateRequest(
        inputs="Hello there", parameters={"max_new_tokens": 1, "decoder_input_details": True}
    )
    with contextlib.ExitStack() as stack:
        pods = [stack.enter_context(node.run(spec)) for spec in specs]
        for pod in reversed(pods):
            pod.wait_until_ready()
        with stub(pods[0]) as client:
            devices = [shard.device.split()[0] for shard in client.Info(pb.InfoRequest()).shards]
            prefill = client.Generate(question, timeout=TIMEOUT_SECONDS).details.prefill
        assert [pod.stop() for pod in pods] == [0, 0, 0]
    assert devices == ["cuda:0", "cuda:1"] * 2
    with Server("--model-id", node.claims["models"], "--load-format", "dummy") as cpu:
        expected = cpu.prompt_logprobs([token.id for token in prefill])
    assert [token.logprob for token in prefill[1:]] == pytest.approx(expected, abs=0.003)


@contextlib.contextmanager
def prometheus(folder, target, labels):
    """Yields a function from a query to its values."""
    job = {"job_name": "pods", "static_configs": [{"targets": [target], "labels": labels}]}
    config = {"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]

    def query(text):
        status, body = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(text)}")
        assert status in (0, 200, 503), body
        results = json.loads(body)["data"]["result"] if status == 200 else []
        return [float(result["value"][1]) for result in results]

    with Process([TOOLS / "prometheus", f"--web.listen-address={address}", *flags]):
        wait_until(lambda: query("up") == [1], "the pod has been scraped")
        yield query


def test_the_dashboard_and_the_autoscalers_get_answers_from_prometheus(node, tmp_path):
    def autoscaler(kind):
        values = {"autoscaling": {"enabled": True, "kind": kind, "prometheusAddress": "http://p"}}
        only = ("-n", node.namespace, "--show-only", "templates/autoscaler.yaml")
        return yaml.safe_load(helm(tmp_path, "template", "llm", CHART, *only, values=values).stdout)

    [spec] = install(node, TINY | {"monitoring": {"dashboard": {"enabled": True}}}, 1)
    [config_map] = node.cluster.list(node.namespace, "configmaps")
    panels = json.loads(config_map["data"]["nybble.json"])["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += [trigger["metadata"]["query"] for trigger in autoscaler("keda")["spec"]["triggers"]]
    queries += [metric["pods"]["metric"]["name"] for metric in autoscaler("hpa")["spec"]["metrics"]]
    # As the PodMonitor labels a pod.
    labels = {
        "namespace": node.namespace,
        "job": spec["metadata"]["labels"]["app.kubernetes.io/instance"],
    }
    variables = labels | {"__rate_interval": "5m", "__range": "1h"}

    with node.run(spec) as pod:
        pod.wait_until_ready()
        with prometheus(tmp_path, f"{pod.address}:{pod.port('metrics')}", labels) as query:
            for count in (1, 2):  # A rate needs a series to change.
                assert post(pod, {"inputs": ""})[0] == 422
                with stub(pod) as client:
                    client.Generate(request(8))
                wait_until(
                    lambda n=count: query("sum(tgi_request_success)") == [n], "it is scraped"
                )
            for text in queries:
                values = query(re.sub(r"\$(\w+)", lambda name: variables[name[1]], text))
                assert values and all(value >= 0 for value in values), text
