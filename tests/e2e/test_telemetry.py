"""Metrics, JSON logs, request ids and traces."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import empty_pb2, unknown_fields

from harness import ROOT, Server, freeze, pb, run_nybble, wait_until, web
from harness.server import free_ports

# As TGI's reference lists them, less those of steps that Nybble does not have.
TGI_NAMES = """queue_size batch_current_size batch_current_max_tokens batch_max_total_tokens
request_count request_success request_failure batch_inference_count batch_inference_success
batch_inference_failure request_duration request_validation_duration request_queue_duration
request_inference_duration request_mean_time_per_token_duration batch_inference_duration
batch_forward_duration request_input_length request_generated_tokens request_max_new_tokens
batch_next_size"""


def generate(server, prompt="a", headers=None, **parameters):
    body = {"inputs": prompt, "parameters": {"max_new_tokens": 5, "ignore_eos": True} | parameters}
    return web.request(server, "POST", "/generate", body, headers)


def test_metrics_count_what_happened(tiny_model):
    with Server(*tiny_model, "--kv-host-memory", "1MiB") as server:
        text = web.request(server, "GET", "/metrics").body.decode()
        names = set(re.findall(r"# TYPE (\S+)", text))
        assert {name[4:] for name in names if name.startswith("tgi_")} == set(TGI_NAMES.split())
        manual = (ROOT / "docs/operations.md").read_text()
        assert [n for n in names if n.startswith("nybble_") and f"`{n}`" not in manual] == []

        for _ in range(2):
            generate(server, "a" * 200)
        generate(server, temperature=-1)
        generate(server, temperature="warm")
        found = web.metrics(server)
        load = server.info().load
    expected = {
        "tgi_request_count": 4,
        "tgi_request_success": 2,
        'tgi_request_failure{err="validation"}': 2,
        'tgi_request_failure{err="overloaded"}': 0,
        "tgi_request_input_length_sum": 400,
        "tgi_request_generated_tokens_sum": 10,
        'tgi_request_generated_tokens_bucket{le="4"}': 0,
        'tgi_request_generated_tokens_bucket{le="8"}': 2,
        'tgi_batch_inference_success{method="prefill"}': 2,
        'tgi_batch_inference_success{method="decode"}': 8,
        "tgi_queue_size": 0,
        "nybble_time_to_first_token_seconds_count": 2,
        "nybble_time_between_tokens_seconds_count": 8,
        "nybble_cached_tokens_total": 192,
        'nybble_kv_pages{state="cached",tier="device"}': 3,
        'nybble_kv_pages{state="free",tier="host"}': load.kv_host_pages_total,
        "nybble_dropped_log_lines_total": 0,
        "nybble_ready": 1,
    }
    assert {name: found[name] for name in expected} == expected
    parts = ("validation", "queue", "inference")
    assert sum(found[f"tgi_request_{part}_duration_sum"] for part in parts) > 0
    assert found["tgi_request_duration_sum"] >= found["nybble_time_to_first_token_seconds_sum"]


def test_the_cache_s_usage_counts_running_sequences_and_not_cached_prefixes(tiny_model):
    with Server(*tiny_model, "--kv-cache-dtype", "fp16", "--kv-cache-memory", "1MiB") as server:
        tokens = web.metrics(server)["tgi_batch_max_total_tokens"]
        server.generate([1] * 1000, max_new_tokens=1)
        assert web.metrics(server)["nybble_kv_cache_usage_ratio"] == 0
        freeze(server.shards[0])
        stream = server.stream([2] * 1000, max_new_tokens=5)
        wait_until(lambda: web.metrics(server)["tgi_batch_current_size"] == 1, "it runs")
        usage = web.metrics(server)["nybble_kv_cache_usage_ratio"]
        server.shards[0].resume()
        assert len(list(stream)) == 5
    assert usage == pytest.approx(1000 / tokens, abs=64 / tokens)


def test_json_logs_have_request_ids_and_no_text(tiny_model):
    with Server(*tiny_model, "--json-output", "--trust-remote-code") as server:
        given = generate(server, "confidential", {"X-Request-Id": "abc-1"})
        replaced = generate(server, headers={"X-Request-Id": 'a "b'})
        generate(server, logit_bias={"confidential": 1})
        request = pb.GenerateRequest(inputs="a", parameters=pb.Parameters(max_new_tokens=1))
        _, call = server.stub.Generate.with_call(request)
    ids = [given.headers["x-request-id"], replaced.headers["x-request-id"]]
    assert ids[0] == "abc-1" and re.fullmatch("[0-9a-f]{16}", ids[1])
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert {line["process"] for line in lines} >= {"nybble", "router"}
    requests = {line["request_id"]: line for line in lines if "request_id" in line}
    assert {*ids, dict(call.trailing_metadata())["x-request-id"]} < set(requests)
    wanted = {"level": "INFO", "route": "POST /generate", "outcome": "length", "prompt_tokens": 12}
    assert wanted.items() <= requests["abc-1"].items()
    assert "confidential" not in server.log


def test_the_last_error_is_json_too():
    result = run_nybble(
        "serve", "--json-output", "--port=0", "--grpc-port=0", "--model-id", './"\n'
    )
    line = json.loads(result.stderr)
    assert (result.returncode, line["level"]) == (1, "ERROR") and './"\n' in line["message"]


def field(message, number):
    """The values of a field of a serialized message. The numbers below are OTLP's."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [entry.data for entry in fields if entry.field_number == number]


def attributes(message, number):
    values = {field(pair, 1)[0].decode(): field(pair, 2)[0] for pair in field(message, number)}
    return {key: (field(value, 1) + field(value, 3))[0] for key, value in values.items()}


@pytest.fixture
def collector():
    exports = []
    export = grpc.unary_unary_rpc_method_handler(lambda body, _: exports.append(body) or b"")
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    handler = grpc.method_handlers_generic_handler(service, {"Export": export})
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}", exports
    server.stop(None).wait()


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_traces_continue_the_callers(tiny_model, collector, scheme):
    address, exports = collector
    trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    with Server(
        *tiny_model, "--otlp-endpoint", scheme + address, "--otlp-service-name", "ours"
    ) as server:
        start = time.time_ns()
        generate(server, "confidential", {"traceparent": f"00-{trace}-{parent}-01"})
        end = time.time_ns()
        generate(server, headers={"traceparent": f"00-{'1' * 32}-{parent}-00"})  # Not sampled.
    groups = [group for export in exports for group in field(export, 1)]
    assert attributes(field(groups[0], 1)[0], 1)["service.name"] == b"ours"
    found = [span for group in groups for scope in field(group, 2) for span in field(scope, 2)]
    spans = {field(span, 5)[0].decode(): span for span in found}
    assert len(found) == 5 and {field(span, 1)[0].hex() for span in found} == {trace}

    request = spans.pop("POST /generate")
    assert field(request, 4)[0].hex() == parent
    usage = {"gen_ai.usage.input_tokens": 12, "gen_ai.usage.output_tokens": 5}
    assert usage.items() <= attributes(request, 9).items()
    phases = [spans[name] for name in ("validate", "queue", "prefill", "decode")]
    assert all(field(phase, 4) == field(request, 2) for phase in phases)
    times = [start, *(field(phase, number)[0] for phase in phases for number in (7, 8)), end]
    assert times == sorted(times)
    assert not any(b"confidential" in export for export in exports)


def request_spans(exports):
    """By request id."""
    scopes = [s for export in exports for group in field(export, 1) for s in field(group, 2)]
    spans = [span for scope in scopes for span in field(scope, 2)]
    described = [(attributes(span, 9), span) for span in spans]
    return {found["nybble.request_id"].decode(): span for found, span in described if found}


def test_spans_keep_tracestate_and_a_client_s_mistake_is_no_error(long_model, collector):
    address, exports = collector
    state = "congo=t61rcWkgMzE,rojo=00f067aa0ba902b7"
    headers = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": state}
    with Server(*long_model, "--otlp-endpoint", address) as server:
        assert generate(server, "", headers | {"x-request-id": "invalid"}).status == 422
        metadata = [*headers.items(), ("x-request-id", "stopped")]
        stream = server.stub.GenerateStream(pb.GenerateRequest(inputs="a"), metadata=metadata)
        next(stream)
        assert server.stop(signal.SIGINT) == 0
    spans = request_spans(exports)
    assert [field(spans[name], 3) for name in ("invalid", "stopped")] == [[state.encode()]] * 2
    codes = {
        name: [c for s in field(span, 15) for c in field(s, 3)] for name, span in spans.items()
    }
    assert codes == {"invalid": [], "stopped": [2]}


@pytest.mark.parametrize(
    ("sampler", "argument", "traced"),
    [
        ("always_off", None, set()),
        ("ALWAYS_ON", None, {"alone", "low", "high", "unsampled"}),
        ("parentbased_traceidratio", 0, {"low", "high"}),
        ("traceidratio", 1e-9, {"low", "unsampled"}),
        ("jaeger_remote", None, {"alone", "low", "high"}),
    ],
)
def test_opentelemetry_s_variables_choose_the_sampler(
    tiny_model, collector, sampler, argument, traced
):
    address, exports = collector
    low, high = "0" * 31 + "1", "f" * 32
    parents = {"low": (low, "01"), "high": (high, "01"), "unsampled": (low, "00")}
    env = {"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": argument}
    with Server(*tiny_model, "--otlp-endpoint", address, env=env) as server:
        generate(server, headers={"x-request-id": "alone"})
        for name, (trace, flags) in parents.items():
            parent = f"00-{trace}-{'2' * 16}-{flags}"
            generate(server, headers={"x-request-id": name, "traceparent": parent})
    assert set(request_spans(exports)) == traced
    assert ("OTEL_TRACES_SAMPLER is ignored" in server.log) == (sampler == "jaeger_remote")


@pytest.mark.parametrize(
    ("ratio", "overruled", "traced"),
    [(0, "always_on", {"sampled"}), (1, "always_off", {"alone", "sampled"})],
)
def test_the_sampling_ratio_is_for_requests_with_no_parent(
    tiny_model, collector, ratio, overruled, traced
):
    address, exports = collector
    flags = ("--otlp-endpoint", address, "--otlp-sampling-ratio", ratio)
    with Server(*tiny_model, *flags, env={"OTEL_TRACES_SAMPLER": overruled}) as server:
        generate(server, headers={"x-request-id": "alone"})
        for name, sampled in {"sampled": "01", "unsampled": "00"}.items():
            parent = f"00-{'1' * 32}-{'2' * 16}-{sampled}"
            generate(server, headers={"x-request-id": name, "traceparent": parent})
    assert set(request_spans(exports)) == traced


def test_an_absent_collector_holds_nothing_up(tiny_model):
    with Server(*tiny_model, "--otlp-endpoint", f"http://127.0.0.1:{free_ports(1)[0]}") as server:
        assert generate(server).status == 200
    assert "Exporting traces to --otlp-endpoint" in server.log


def test_profile_steps_logs_each_kernels_time(tiny_model):
    with Server(*tiny_model, "--profile-steps", 10) as server:
        server.generate([1, 2, 3], max_new_tokens=12, ignore_eos=True)
        server.wait_for_log(r"Mean of 10 decoding steps: 1\.0 rows")
    rows = re.findall(r":   (\w.*?) +[\d.]+ ms +([\d.]+)%(?: +(\d+) calls)?", server.log)
    calls = {name: count for name, _, count in rows}
    assert (calls["attention"], calls["linear 128 to 512"], calls["sampling"]) == ("2", "2", "1")
    assert sum(float(share) for _, share, _ in rows) == pytest.approx(100, abs=1)
