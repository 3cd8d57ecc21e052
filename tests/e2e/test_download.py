"""`nybble download` and the cache, against a mock Hub."""

import dataclasses
import errno
import fcntl
import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BIN_DIR, ROOT, TINY_CONFIG, Server, error_line, run_nybble, serve_error
from harness.mock_hub import MockHub, Reply, etag_of
from harness.programs import TIMEOUT_SECONDS, environment

MODEL = "acme/tiny"
WEIGHTS = random.Random(0).randbytes(300_000)
NEEDED = {
    "config.json": json.dumps(TINY_CONFIG).encode(),
    "generation_config.json": b"{}",
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{ }",
    "model.safetensors": WEIGHTS,
}
FILES = NEEDED | {"README.md": b"# Tiny", "pytorch_model.bin": b"old"}


def without(files, *names):
    return {name: data for name, data in files.items() if name not in names}


def sharded(*names):
    index = {"weight_map": {f"tensor{i}": name for i, name in enumerate(names * 2)}}
    return without(NEEDED, "model.safetensors") | {
        "model.safetensors.index.json": json.dumps(index).encode()
    }


@pytest.fixture
def hub():
    with MockHub(MODEL) as hub:
        hub.commit = hub.publish(FILES)
        yield hub


@pytest.fixture
def env(hub, tmp_path):
    """Variables that lead to the mock Hub and an empty cache, and to no real token."""
    inherited = [name for name in environment() if name.startswith(("HF_", "HUGGING", "TRANSFORM"))]
    return dict.fromkeys([*inherited, "XDG_CACHE_HOME"]) | {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": tmp_path / "hf",
        "HOME": tmp_path,
    }


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "hf/hub/models--acme--tiny"


def download(env, *flags):
    """Returns the files of the folder that the command prints."""
    result = run_nybble("download", MODEL, *flags, env=env)
    assert result.returncode == 0, result.stderr
    assert "\r" not in result.stderr and "\x1b" not in result.stderr
    folder = env["HOME"] / result.stdout.rstrip("\n")
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def download_error(env, *arguments):
    return error_line(run_nybble("download", *(arguments or [MODEL]), env=env))


def at_cdn(change):
    return lambda request, reply: change(reply) if request.at_cdn else reply


def test_fetches_only_what_is_needed_into_the_standard_layout(hub, env, repo):
    assert download(env) == NEEDED
    assert hub.downloads() == list(NEEDED)
    assert (repo / "refs/main").read_text() == hub.commit
    for name, data in NEEDED.items():
        link = repo / "snapshots" / hub.commit / name
        assert str(link.readlink()) == f"../../blobs/{etag_of(name, data)}"


@pytest.mark.parametrize("older", [[], ["added_tokens.json", "special_tokens_map.json"]])
def test_fetches_tokenizer_model_only_where_it_stands_alone(hub, env, older):
    files = NEEDED | {name: name.encode() for name in ["tokenizer.model", *older]}
    hub.publish(files)
    assert download(env) == without(files, "tokenizer.model")
    hub.publish(without(files, "tokenizer.json"))
    assert download(env) == without(files, "tokenizer.json")
    assert download(env | {"HF_HUB_OFFLINE": 1}) == without(files, "tokenizer.json")


@pytest.mark.parametrize(
    ("names", "unused"),
    [
        (["vocab.json", "merges.txt"], []),
        (["tekken.json"], ["vocab.json", "merges.txt"]),
        (["tiktoken.model"], ["merges.txt"]),
    ],
)
def test_fetches_other_forms_of_the_tokenizer(hub, env, names, unused):
    extras = {name: name.encode() for name in names + unused}
    hub.publish(NEEDED | extras)
    assert download(env) == NEEDED
    files = without(NEEDED, "tokenizer.json") | extras
    hub.publish(files)
    assert download(env) == download(env | {"HF_HUB_OFFLINE": 1}) == without(files, *unused)


def test_fetches_a_lone_file_of_weights_with_a_name_of_its_own(hub, env):
    files = without(NEEDED, "model.safetensors") | {"tiny-v2.safetensors": WEIGHTS}
    others = ["adapter_model.safetensors", "training_args.safetensors", "onnx/a.safetensors"]
    hub.publish(files | dict.fromkeys(others, b"unused"))
    assert download(env) == download(env | {"HF_HUB_OFFLINE": 1}) == files
    hub.publish(files | {"tiny-v1.safetensors": b"old"})
    assert "has no model.safetensors" in download_error(env)


def test_fetches_the_files_that_an_index_lists(hub, env):
    parts = {"a.safetensors": b"first", "sub folder/b#.safetensors": b"second"}
    hub.publish(sharded(*parts) | parts | {"other.safetensors": b"unused"})
    assert download(env) == sharded(*parts) | parts


@pytest.mark.parametrize(
    "weights",
    [
        {"pytorch_model.bin": b"all"},
        {"pytorch_model.bin.index.json": b'{"weight_map": {"a": "a.bin"}}', "a.bin": b"part"},
        {"quantize_config.json": b'{"group_size": 32}', "gptq_model-4bit-32g.safetensors": b"all"},
    ],
    ids=["PyTorch", "PyTorch in parts", "AutoGPTQ"],
)
def test_fetches_weights_under_older_names(hub, env, weights):
    files = without(NEEDED, "model.safetensors") | weights
    hub.publish(files | {"training_args.bin": b"unused"})
    assert download(env) == files
    assert download(env | {"HF_HUB_OFFLINE": 1}) == files


@pytest.mark.parametrize("name", ["../out.safetensors", "a/../../b", "/abs.safetensors", "", 7])
def test_an_index_cannot_name_a_file_outside_the_folder(hub, env, name):
    hub.publish(sharded(name))
    assert "not a file inside the model's folder" in download_error(env)


def test_an_etag_cannot_name_a_file_outside_the_cache(hub, env, repo):
    def tamper(_, reply):
        return dataclasses.replace(reply, headers=reply.headers | {"X-Linked-Etag": "../out"})

    hub.tamper = tamper
    assert "lacks a valid commit, ETag or size" in download_error(env)
    assert not repo.exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (FILES | {"config.json": b'{"model_type": "mamba"}'}, '"mamba"'),
        (FILES | {"quantize_config.json": b'{"bits": 3}'}, "bits is 3"),
        (without(FILES, "config.json"), "no config.json"),
        (without(FILES, "tokenizer.json"), "has no tokenizer.json"),
        (without(NEEDED, "model.safetensors"), "has no model.safetensors"),
        (sharded("gone.safetensors"), "has no gone.safetensors"),
    ],
)
def test_an_unusable_model_is_refused_before_any_weights(hub, env, files, cause):
    hub.publish(files)
    assert cause in download_error(env)
    assert not any(request.at_cdn for request in hub.requests)


def test_unknown_model_and_revision(env, repo):
    assert "acme/nope" in (line := download_error(env, "acme/nope")) and "no such model" in line
    assert 'no revision "v9"' in download_error(env, MODEL, "--revision", "v9")
    assert "--revision" in download_error(env, MODEL, "--revision", "../x")
    assert not repo.parent.exists()


@pytest.mark.parametrize("path", ["./tiny", "/no/such", "~/tiny", "a/b/c", "tiny/", "my model"])
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, env, path):
    assert "there is no folder" in download_error(env, path)
    assert not hub.requests


def test_branches_and_commits(hub, env, repo):
    changed = NEEDED | {"model.safetensors": b"new"}
    commit = hub.publish(changed, "refs/pr/1")
    assert download(env, "--revision", "refs/pr/1") == changed
    assert (repo / "refs/refs/pr/1").read_text() == commit
    assert download(env, "--revision", hub.commit) == NEEDED
    assert hub.downloads().count("tokenizer.json") == 1


def test_the_token_opens_a_gated_model_and_stays_at_the_hub(hub, env):
    hub.gate_token = "hf_test"
    assert "gated" in (line := download_error(env)) and "HF_TOKEN" in line
    assert download(env | {"HF_TOKEN": "hf_test"}) == NEEDED
    cdn_requests = [request for request in hub.requests if request.at_cdn]
    assert cdn_requests and not any("authorization" in r.headers for r in cdn_requests)

    (env["HF_HOME"] / "token").write_bytes(b"\xef\xbb\xbf\r\nhf_test\r\n")
    assert download(env) == NEEDED
    assert "HF_TOKEN" in download_error(env | {"HF_TOKEN": "hf\r\nX-Other: 1"})


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"HF_HOME": None}, ".cache/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub"),
        ({"HF_HUB_CACHE": "~/own"}, "own"),
    ],
)
def test_cache_variables(env, tmp_path, variables, cache):
    download(env | variables)
    assert (tmp_path / cache / "models--acme--tiny/refs/main").exists()


def test_a_cut_transfer_resumes(hub, env):
    hub.tamper = at_cdn(lambda reply: dataclasses.replace(reply, cut_after=120_000))
    assert download(env) == NEEDED
    ranges = [request.headers.get("range") for request in hub.requests if request.at_cdn]
    assert ranges == [None, "bytes=120000-", "bytes=240000-"]


@pytest.mark.parametrize(
    ("partial", "ranges"),
    [
        (WEIGHTS[:1000], ["bytes=1000-"]),
        (WEIGHTS, []),
        (b"x" * 1000, ["bytes=1000-", None]),
        (WEIGHTS + b"x", [None]),
    ],
    ids=["part", "whole", "damaged", "too long"],
)
def test_a_later_run_resumes(hub, env, repo, partial, ranges):
    (repo / "blobs").mkdir(parents=True)
    (repo / "blobs" / f"{etag_of('model.safetensors', WEIGHTS)}.incomplete").write_bytes(partial)
    assert download(env) == NEEDED
    assert [request.headers.get("range") for request in hub.requests if request.at_cdn] == ranges
    assert not list(repo.rglob("*.incomplete"))


def test_a_busy_server_that_cannot_resume(hub, env):
    replies = [Reply(200, {}, WEIGHTS, cut_after=1000), Reply(503, {}), Reply(200, {}, WEIGHTS)]
    hub.tamper = at_cdn(lambda _: replies.pop(0))
    assert download(env) == NEEDED


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(200, {}, WEIGHTS[::-1]), "does not match its checksum"),
        (Reply(200, {}, WEIGHTS + b"x"), "longer than"),
        (Reply(500, {}), "HTTP 500"),
    ],
)
def test_a_failed_update_keeps_the_cached_model(hub, env, reply, cause):
    old = NEEDED | {"model.safetensors": b"old"}
    hub.publish(old)
    download(env)
    hub.publish(NEEDED)
    hub.tamper = at_cdn(lambda _: reply)
    assert cause in download_error(env)
    assert download(env | {"HF_HUB_OFFLINE": "1"}) == old

    hub.tamper = lambda _, reply: reply
    assert download(env) == NEEDED


def test_download_repairs_a_truncated_file(hub, env, repo):
    download(env)
    (repo / "snapshots" / hub.commit / "model.safetensors").write_bytes(WEIGHTS[:10])
    assert download(env) == NEEDED


def test_concurrent_downloads_fetch_each_file_once(hub, env):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(download, [env] * 4)) == [NEEDED] * 4
    assert sorted(hub.downloads()) == sorted(NEEDED)


def test_waits_for_the_lock_that_huggingface_hub_takes(env, repo):
    lock = repo.parent / ".locks" / repo.name / f"{etag_of('model.safetensors', WEIGHTS)}.lock"
    lock.parent.mkdir(parents=True)
    command = [BIN_DIR / "nybble", "download", MODEL]
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = subprocess.Popen(command, env=environment(env), stderr=subprocess.PIPE, text=True)
        assert any("Waiting for another process" in line for line in process.stderr)
    process.communicate()
    assert process.returncode == 0


def test_offline_without_the_model(hub, env):
    assert "HF_HUB_OFFLINE" in download_error(env | {"HF_HUB_OFFLINE": "True"})
    assert not hub.requests


def test_a_cache_that_cannot_be_written(env):
    env["HF_HOME"].write_text("a file")
    assert "set HF_HOME to a writable folder" in download_error(env)


def test_serve_fetches_no_dummy_weights_and_then_starts_without_the_hub(hub, env, repo):
    commit = hub.publish({name: FILES[name] for name in ("config.json", "model.safetensors")})
    flags = ("--model-id", MODEL, "--load-format", "dummy")
    with Server(*flags, env=env):
        assert hub.downloads() == ["config.json"]

    def modification_times():
        return {path: path.lstat().st_mtime_ns for path in repo.parent.rglob("*")}

    before = modification_times()
    hub.publish(FILES)
    hub.requests.clear()
    with Server(*flags, env=env) as server:
        assert (server.info().model_id, server.info().model_sha) == (MODEL, commit)
    assert not hub.requests
    assert modification_times() == before


@pytest.mark.parametrize(
    ("stored", "variables"), [("hf", {}), ("hf/hub", {"HUGGINGFACE_HUB_CACHE": "hf"})]
)
def test_serve_finds_a_model_where_either_of_tgis_images_keeps_it(
    hub, env, tmp_path, stored, variables
):
    commit = hub.publish({"config.json": FILES["config.json"]})
    flags = ("--model-id", MODEL, "--load-format", "dummy")
    with Server(*flags, "--huggingface-hub-cache", tmp_path / stored, env=env):
        hub.requests.clear()
    before = set(tmp_path.rglob("*"))
    with Server(*flags, env=env | {k: tmp_path / v for k, v in variables.items()}) as server:
        assert server.info().model_sha == commit
    assert not hub.requests and set(tmp_path.rglob("*")) == before


def test_serve_goes_on_if_only_optional_files_are_in_doubt(hub, env, repo):
    (repo / "snapshots" / hub.commit).mkdir(parents=True)
    (repo / "snapshots" / hub.commit / "config.json").write_bytes(FILES["config.json"])
    hub.tamper = lambda *_: Reply(503, {})
    flags = ("--model-id", MODEL, "--revision", hub.commit, "--load-format", "dummy")
    with Server(*flags, env=env) as server:
        assert "Going on without generation_config.json" in server.log


def test_serve_checks_its_options_before_it_fetches_weights(hub, env):
    assert "at most 4" in serve_error("--model-id", MODEL, "--num-shard", 5, env=env)
    hub.publish(FILES | {"quantize_config.json": b'{"bits": 8}'}, "gptq")
    flags = ("--model-id", MODEL, "--revision", "gptq", "--quantize", "awq")
    assert "already GPTQ int8" in serve_error(*flags, env=env)
    assert "model.safetensors" not in hub.downloads()


def test_serve_checks_the_tokenizer_before_it_fetches_weights(hub, env):
    tokenizer = {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
    tokenizer |= {"normalizer": {"type": "NFKC"}, "decoder": {"type": "ByteLevel"}}
    hub.publish(FILES | {"tokenizer.json": json.dumps(tokenizer).encode()})
    assert "NFKC" in serve_error("--model-id", MODEL, env=env)
    assert "model.safetensors" not in hub.downloads()


def test_a_cache_of_the_first_release_serves_without_the_hub(hub, env, repo):
    """That release did not ask for two of the optional files, so its caches have no record."""
    commit = hub.publish({"config.json": FILES["config.json"]})
    flags = ("--model-id", MODEL, "--load-format", "dummy")
    with Server(*flags, env=env):
        hub.requests.clear()
    for name in ("added_tokens.json", "hf_quant_config.json"):
        (repo / ".no_exist" / commit / name).unlink()
    with Server(*flags, env=env):
        assert not hub.requests


def test_waits_out_a_rate_limit_and_suggests_a_token(hub, env):
    times = []

    def tamper(_, reply):
        times.append(time.monotonic())
        limited = Reply(429, {"RateLimit": '"api";r=9;t=250, "resolvers";r=0;t=1'})
        return limited if len(times) == 1 else reply

    hub.tamper = tamper
    result = run_nybble("download", MODEL, env=env)
    assert result.returncode == 0 and times[1] - times[0] >= 2  # huggingface_hub adds a second.
    assert "Trying again in 2s" in result.stderr and "set HF_TOKEN" in result.stderr


def test_only_the_hubs_own_404_is_recorded(hub, env, repo):
    def tamper(request, reply):
        return Reply(404, {}) if request.path.endswith("generation_config.json") else reply

    hub.tamper = tamper
    assert download(env) == without(NEEDED, "generation_config.json")
    absent = {path.name for path in (repo / ".no_exist" / hub.commit).iterdir()}
    assert "chat_template.jinja" in absent and "generation_config.json" not in absent


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (401, "Invalid credentials in Authorization header", "hf auth login"),
        (401, "OAuth token has expired", "hf auth login"),
        (403, "Access to this resource is disabled.", "access is denied"),
        (404, "Repository not found", "--model-id"),
        (451, "Not in your region", "HTTP 451"),
    ],
)
def test_an_error_has_the_hubs_message_and_says_what_to_do(hub, env, status, message, advice):
    env["HF_HOME"].mkdir()
    (env["HF_HOME"] / "token").write_text("hf_old")
    hub.tamper = lambda *_: Reply(status, {"X-Error-Message": message})
    line = download_error(env)
    assert message in line and advice in line and "hf_old" not in line
    assert status != 401 or str(env["HF_HOME"] / "token") in line


def test_a_file_of_over_50_gb(hub, env):
    def tamper(request, reply):
        if "X-Linked-Size" in reply.headers:
            reply.headers["X-Linked-Size"] = str(51 * 10**9)
        return Reply(400, {}) if request.at_cdn else reply

    hub.tamper = tamper
    assert f"`hf download {MODEL} " in download_error(env)


def test_tgis_token_is_read_and_any_token_can_be_kept_back(hub, env):
    hub.gate_token = "hf_test"
    assert download(env | {"HF_API_TOKEN": "hf_test"}) == NEEDED
    hub.requests.clear()
    line = download_error(env | {"HF_TOKEN": "hf_test", "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1})
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in line
    assert not any("authorization" in request.headers for request in hub.requests)


def download_with_stubs(env, **results):
    """As `download`, on a file system whose calls do nothing and give these error numbers."""
    stubs = [f"{name}={result}" for name, result in results.items()]
    script = (sys.executable, ROOT / "tests/e2e/harness/stub_calls.py", *stubs, "--")
    command = [*script, BIN_DIR / "nybble", "download", MODEL]
    subprocess.run(command, env=environment(env), check=True, timeout=TIMEOUT_SECONDS)
    return download(env | {"HF_HUB_OFFLINE": 1})


def test_a_file_system_without_symbolic_links(hub, env, repo):
    assert download_with_stubs(env, symlink=errno.EOPNOTSUPP) == NEEDED
    assert not any(path.is_symlink() for path in repo.rglob("*"))
    assert sum(path.stat().st_size == len(WEIGHTS) for path in repo.rglob("*")) == 1
    run_huggingface_hub(env | {"HF_HUB_OFFLINE": 1}, "for n in NAMES: hf.hf_hub_download(MODEL, n)")


def test_a_blob_is_copied_where_links_are_turned_off(hub, env, repo):
    download(env)
    commit = hub.publish(NEEDED)
    assert download(env | {"HF_HUB_DISABLE_SYMLINKS": 1}) == NEEDED
    assert not any(path.is_symlink() for path in (repo / "snapshots" / commit).iterdir())
    assert download(env, "--revision", hub.commit) == NEEDED
    assert hub.downloads() == list(NEEDED)


@pytest.mark.parametrize("others", [{}, {"symlink": errno.EPERM}])
def test_a_file_system_whose_locks_exclude_nobody(hub, env, repo, others):
    together = threading.Barrier(3)

    def tamper(request, reply):
        if request.at_cdn:
            together.wait(60)
        return reply

    hub.tamper = tamper
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(download_with_stubs, env, flock=0, **others) for _ in range(3)]
        assert [run.result() for run in runs] == [NEEDED] * 3
    assert not list(repo.rglob("*.incomplete"))


def run_huggingface_hub(env, code):
    script = f"import huggingface_hub as hf\nMODEL, NAMES = {MODEL!r}, {list(NEEDED)}\n{code}"
    subprocess.run([sys.executable, "-c", script], env=environment(env), check=True)


def test_huggingface_hub_reads_our_cache(env):
    download(env)
    run_huggingface_hub(
        env | {"HF_HUB_OFFLINE": 1},
        "paths = [hf.hf_hub_download(MODEL, name) for name in NAMES]\n"
        "cache = hf.scan_cache_dir()\n"
        "assert not cache.warnings\n"
        "assert [repo.nb_files for repo in cache.repos] == [len(paths)]",
    )


def test_we_read_the_cache_of_huggingface_hub(hub, env):
    run_huggingface_hub(env, "for name in NAMES: hf.hf_hub_download(MODEL, name)")
    hub.requests.clear()
    assert download(env | {"HF_HUB_OFFLINE": 1}) == NEEDED
    assert download(env) == NEEDED
    assert not hub.downloads()
