"""TLS, the API key, and who may talk to a shard."""

import http.client
import json
import shutil
import socket
import ssl
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
import pytest

import nybble
from harness import Server, error_line, run_nybble, serve_error, wait_until, web
from harness.server import free_ports, lone_router, lone_shard

SECRET = "a secret of some length"


def openssl(*arguments):
    program = Path(sys.executable).with_name("openssl")
    subprocess.run([program, *arguments], check=True, capture_output=True)


def make_certificate(folder, *options):
    folder.mkdir(exist_ok=True)
    cert, key = folder / "tls.crt", folder / "tls.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=test"
    openssl(
        *request.split(),
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-out",
        cert,
        "-keyout",
        key,
        *options,
    )
    return cert, key


def tls_flags(cert, key):
    return ("--tls-cert-file", cert, "--tls-key-file", key)


def https(server, cert, path, **fields):
    context = ssl.create_default_context(cadata=cert.read_text(encoding="utf-8-sig"))
    connection = http.client.HTTPSConnection(server.http_address, context=context, timeout=60)
    try:
        connection.request("POST", path, json.dumps(fields))
        return web.read_reply(connection.getresponse())
    finally:
        connection.close()


def assert_both_ports_serve(server, root):
    assert https(server, root, "/tokenize", inputs="a").status == 200
    with nybble.Client(
        server.address, root_certificates=root.read_text(), max_retries=20
    ) as client:
        assert client.tokenize("a").ids == [97]


def test_both_ports_take_tls_and_nothing_else(tiny_model, tmp_path):
    cert, key = make_certificate(tmp_path)
    with Server(*tiny_model, *tls_flags(cert, key), "--prometheus-port", 0) as server:
        with nybble.Client(server.address, root_certificates=cert.read_bytes()) as client:
            text = client.generate("a", max_new_tokens=9).text
        parameters = {"max_new_tokens": 9}
        events = https(server, cert, "/generate_stream", inputs="a", parameters=parameters).events()
        assert events[-1]["generated_text"] == text
        assert len(https(server, cert, "/tokenize", inputs="a" * 300_000).json()) == 300_000
        command = ("generate", "--address", server.address, "--max-new-tokens", 9, "a")
        assert run_nybble(*command, "--tls-ca-file", cert).stdout == text + "\n"

        assert "--tls" in error_line(run_nybble(*command))
        assert "certificate verify failed" in error_line(run_nybble(*command, "--tls")).lower()
        plain = web.request(server, "GET", "/health")
        assert plain.status == 400 and "HTTPS" in plain.json()["error"]
        server.http_address = server.wait_for_log(r"also on (\S+)")[1]
        assert web.metrics(server)["tgi_request_success"] == 3
        assert web.post(server, "/generate", inputs="a").status == 404


def test_a_renewed_certificate_is_served_without_a_restart(tiny_model, tmp_path):
    cert, key = make_certificate(tmp_path)
    with Server(*tiny_model, *tls_flags(cert, key)) as server:
        new_cert, new_key = make_certificate(tmp_path / "new")
        _, other_key = make_certificate(tmp_path / "other")
        old_cert = cert.rename(tmp_path / "old.crt")
        for change, logged, served in [
            (lambda: cert.write_text(""), "Keeping .* for {}: .*a PEM certificate", old_cert),
            (lambda: key.write_text(""), "Keeping .* for {}: .*a PEM private key", old_cert),
            (lambda: shutil.copy(new_cert, cert), None, old_cert),
            (
                lambda: shutil.copy(other_key, key),
                "Keeping .* for {}: .*the certificate of",
                old_cert,
            ),
            (lambda: new_key.replace(key), "Loaded a new certificate for {}", new_cert),
        ]:
            change()
            for protocol in ("HTTP", "gRPC") if logged else ():
                server.wait_for_log(logged.format(protocol))
            assert_both_ports_serve(server, served)


def test_a_chain_whose_first_certificate_has_trust_settings(tiny_model, tmp_path):
    root, root_key = make_certificate(tmp_path / "root", "-subj", "/CN=root")
    middle, middle_key = make_certificate(
        tmp_path / "middle", "-subj", "/CN=middle", "-CA", root, "-CAkey", root_key
    )
    leaf, key = make_certificate(tmp_path / "leaf", "-CA", middle, "-CAkey", middle_key)
    chain = tmp_path / "chain.pem"
    openssl("x509", "-in", leaf, "-trustout", "-out", chain)
    chain.write_text(chain.read_text() + middle.read_text())
    with Server(*tiny_model, *tls_flags(chain, key)) as server:
        assert_both_ports_serve(server, root)


def test_pem_files_as_an_editor_on_windows_saves_them(tiny_model, tmp_path):
    cert, key = make_certificate(tmp_path)
    roots = cert.read_bytes()
    both = tmp_path / "both.pem"
    both.write_bytes(b"\xef\xbb\xbf" + (roots + key.read_bytes()).replace(b"\n", b"\r\n"))
    with Server(*tiny_model, *tls_flags(both, both)) as server:
        assert https(server, cert, "/tokenize", inputs="a").status == 200
        with nybble.Client(server.address, root_certificates=roots) as client:
            assert client.tokenize("a").ids == [97]


def test_unusable_certificates_are_named(tiny_model, tmp_path):
    cert, key = make_certificate(tmp_path)
    other, _ = make_certificate(tmp_path / "other")
    locked = tmp_path / "locked.key"
    openssl("pkey", "-in", key, "-out", locked, "-aes128", "-passout", "pass:word")
    for flags, cause in [
        (("--tls-cert-file", cert), "need each other"),
        (tls_flags(tmp_path / "no", key), "cannot read --tls-cert-file"),
        (tls_flags(key, cert), "must hold a PEM private key"),
        (tls_flags(key, key), "must hold a PEM certificate"),
        (tls_flags(cert, locked), "without a passphrase"),
        (tls_flags(other, key), "the certificate of --tls-key-file"),
    ]:
        assert cause in serve_error(*tiny_model, *flags)


def test_the_key_from_a_file_guards_reflection_and_is_checked_before_a_body(tiny_model, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfSesame\r\n\r\n")
    with Server(
        *tiny_model, "--api-key-file", tmp_path / "key", env={"LOG_LEVEL": "debug"}
    ) as server:
        assert (
            web.request(server, "GET", "/info", None, {"Authorization": "Bearer Sesame"}).status
            == 200
        )
        with socket.create_connection(server.http_address.split(":"), timeout=30) as client:
            client.sendall(b"POST /generate HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n")
            assert client.recv(100).startswith(b"HTTP/1.1 401")

        list_services = b"\x3a\x00"
        for version in ("v1", "v1alpha"):
            path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
            reflect = server.channel.stream_stream(path)
            key = [("authorization", "Bearer Sesame")]
            assert b"nybble.v1.Generation" in next(reflect(iter([list_services]), metadata=key))
            with pytest.raises(grpc.RpcError) as failure:
                next(reflect(iter([list_services])))
            assert failure.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert server.is_serving()
        assert "Sesame" not in server.log


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read"),
        (b"\n", "is empty"),
        (b"Sesame\nSesame", "one line"),
        ("Sesame".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_key_file_never_leaves_the_server_open(tiny_model, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "key").write_bytes(content)
    line = serve_error(*tiny_model, "--api-key-file", tmp_path / "key")
    assert "--api-key-file" in line and cause in line and "Sesame" not in line


def test_a_shards_socket_is_for_its_user_alone(tiny_model):
    with tempfile.TemporaryDirectory() as folder:
        flags = (*tiny_model, "--shard-uds-path", f"{folder}/s")
        with lone_shard(*flags), lone_router(*flags):
            assert stat.S_IMODE(Path(folder, "s-0").stat().st_mode) & 0o077 == 0


def test_a_shard_on_the_network_takes_only_a_router_with_its_secret(tiny_model, tmp_path):
    port, probes = free_ports(2)
    flags = (*tiny_model, "--shard-addresses", f"127.0.0.1:{port}", "--grpc-port=0", "--port=0")
    for program in ("nybble-router", "nybble-shard"):
        for weak in ({}, {"SHARD_SECRET": "short"}):
            assert "at least 16" in error_line(run_nybble(*flags, program=program, env=weak))

    (tmp_path / "secret").write_text(SECRET + "\n")
    with (
        lone_shard(
            *flags, "--shard-secret-file", tmp_path / "secret", "--shard-health-port", probes
        ),
        grpc.insecure_channel(f"127.0.0.1:{probes}") as channel,
    ):
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(b"", wait_for_ready=True, timeout=60) == b"\x08\x01"
        wait_until(lambda: check(b"\x0a\x05ready", timeout=60) == b"\x08\x01", "the shard is ready")

        wrong = run_nybble(*flags, program="nybble-router", env={"SHARD_SECRET": SECRET + "!"})
        assert "Shard 0 has another secret" in error_line(wrong)
        # A client that trusts the shard's certificate, but has none of its own.
        roots = ssl.get_server_certificate(("127.0.0.1", port), timeout=60).encode()
        name = [("grpc.ssl_target_name_override", "nybble-shard")]
        for stranger in (
            grpc.insecure_channel(f"127.0.0.1:{port}"),
            grpc.secure_channel(f"127.0.0.1:{port}", grpc.ssl_channel_credentials(roots), name),
        ):
            with stranger, pytest.raises(grpc.RpcError) as failure:
                next(stranger.stream_stream("/nybble.shard.v1.Shard/Run")(iter([]), timeout=60))
            assert failure.value.code() == grpc.StatusCode.UNAVAILABLE

        with lone_router(*flags, env={"SHARD_SECRET": SECRET}) as router:
            assert router.generate("a", max_new_tokens=2).details.generated_tokens == 2
