"""Which files `nybble download` fetches from a mock Hub, and how the cache keeps them."""

import errno
import fcntl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BIN_DIR, ROOT, Server
from harness.embedding_files import list_modules
from harness.mock_hub import etag_of
from harness.programs import TIMEOUT_SECONDS, environment
from mock_downloads import FILES, MODEL, NEEDED, WEIGHTS, download, download_error, sharded, without

pytest_plugins = ["mock_downloads"]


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


def test_fetches_an_embedding_model_s_modules_and_checks_them_before_the_weights(hub, env):
    files = NEEDED | {
        "modules.json": list_modules(["Transformer", "Pooling"]).encode(),
        "1_Pooling/config.json": b'{"pooling_mode": "lasttoken"}',
        "config_sentence_transformers.json": b'{"prompts": {}}',
    }
    hub.publish(
        files | {"modules.json": list_modules(["Transformer", "Pooling", "Dense"]).encode()}
    )
    assert "sentence_transformers.models.Dense" in download_error(env)
    assert "model.safetensors" not in hub.downloads()
    hub.publish(without(files, "1_Pooling/config.json"))
    assert "has no 1_Pooling/config.json" in download_error(env)
    hub.publish(files)
    assert download(env) == download(env | {"HF_HUB_OFFLINE": 1}) == files


def test_fetches_a_lone_file_of_weights_with_a_name_of_its_own(hub, env):
    files = without(NEEDED, "model.safetensors") | {"tiny-v2.safetensors": WEIGHTS}
    others = ["adapter_model.safetensors", "training_args.safetensors", "onnx/a.safetensors"]
    hub.publish(files | dict.fromkeys(others, b"unused"))
    assert download(env) == download(env | {"HF_HUB_OFFLINE": 1}) == files
    hub.publish(files | {"tiny-v1.safetensors": b"old"})
    assert "has no model.safetensors" in download_error(env)


def test_fetches_a_processors_template_only_where_there_is_no_other(hub, env):
    template = b'{"chat_template": "a"}'
    processor = {"chat_template.json": template, "processor_config.json": template}
    own = NEEDED | {"tokenizer_config.json": template}
    hub.publish(own | processor)
    assert download(env) == own
    hub.publish(NEEDED | processor)
    assert download(env) == NEEDED | without(processor, "processor_config.json")
    hub.publish(files := NEEDED | without(processor, "chat_template.json"))
    assert download(env) == files


def test_fetches_the_tokenizer_file_that_the_config_names(hub, env):
    config = b'{"fast_tokenizer_files": ["tokenizer.4.0.0.json"]}'
    files = NEEDED | {"tokenizer_config.json": config, "tokenizer.4.0.0.json": b"{}"}
    hub.publish(files)
    assert download(env) == without(files, "tokenizer.json")


def test_fetches_the_files_that_an_index_lists(hub, env):
    parts = {"a.safetensors": b"first", "sub folder/b#.safetensors": b"second"}
    hub.publish(sharded(*parts) | parts | {"consolidated.safetensors": b"unused"})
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


def test_branches_and_commits(hub, env, repo):
    changed = NEEDED | {"model.safetensors": b"new"}
    commit = hub.publish(changed, "refs/pr/1")
    assert download(env, "--revision", "refs/pr/1") == changed
    assert (repo / "refs/refs/pr/1").read_text() == commit
    assert download(env, "--revision", hub.commit) == NEEDED
    assert hub.downloads().count("tokenizer.json") == 1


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


def test_a_cache_of_the_first_release_serves_without_the_hub(hub, env, repo):
    """That release did not ask for five of the optional files, so its caches have no record."""
    commit = hub.publish({"config.json": FILES["config.json"]})
    flags = ("--model-id", MODEL, "--load-format", "dummy")
    with Server(*flags, env=env):
        hub.requests.clear()
    for name in (
        "added_tokens.json",
        "hf_quant_config.json",
        "chat_template.json",
        "processor_config.json",
        "modules.json",
    ):
        (repo / ".no_exist" / commit / name).unlink()
    with Server(*flags, env=env):
        assert not hub.requests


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
