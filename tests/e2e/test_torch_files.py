"""pytorch_model.bin, as torch.save writes it."""

import collections
import json
import os
import shutil
import zipfile

import pytest
import torch

from harness import reference, serve_error
from harness.upstream import checkpoint, sources

PROMPT = list(range(3, 73))
FILE = "pytorch_model.bin"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    names = ("falcon-40b", "gpt2", "llama-bf16")
    return {name: sources.save_source(name, tmp_path_factory.mktemp(name)) for name in names}


def without_weights(original, folder):
    shutil.copytree(
        original, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
    )
    return checkpoint.load_model(original).state_dict()


@pytest.fixture
def tensors(originals, tmp_path):
    """A Falcon's, with both of its tied tensors. The rest of it is in tmp_path."""
    return without_weights(originals["falcon-40b"], tmp_path)


def assert_serves_like(folder, original):
    reference.assert_serves_like(folder, reference.load(original), PROMPT)


@pytest.mark.parametrize(
    "options",
    [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}],
    ids=["zip", "protocol 4", "before PyTorch 1.6"],
)
@pytest.mark.parametrize("name", ["falcon-40b", "gpt2", "llama-bf16"])
def test_one_file(originals, tmp_path, name, options):
    state = without_weights(originals[name], tmp_path)
    if name == "gpt2":
        state["transformer.h.0.attn.bias"] = torch.ones(1, 1, 9, 9, dtype=torch.bool).tril()
        state["transformer.h.0.attn.masked_bias"] = torch.tensor(-1e4)
    if name == "llama-bf16":
        state["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(32)
        state["model.layers.0.self_attn.rotary_emb.cos_cached"] = torch.ones(1, 1, 9, 64)
    torch.save(state, tmp_path / FILE, **options)
    assert_serves_like(tmp_path, originals[name])


def test_several_files_with_an_index(originals, tensors, tmp_path):
    files = {name: f"pytorch_model-0000{i % 3 + 1}-of-00003.bin" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        torch.save({name: t for name, t in tensors.items() if files[name] == file}, tmp_path / file)
    (tmp_path / f"{FILE}.index.json").write_text(json.dumps({"weight_map": files}))
    assert_serves_like(tmp_path, originals["falcon-40b"])


def test_parameters_that_are_views_of_larger_tensors(originals, tensors, tmp_path):
    def view(tensor):
        padded = torch.stack([tensor * 0, tensor], dim=-1)
        return padded.transpose(0, -1).contiguous().transpose(0, -1)[..., 1]

    views = {name: torch.nn.Parameter(view(tensor)) for name, tensor in tensors.items()}
    torch.save(views, tmp_path / FILE)
    assert_serves_like(tmp_path, originals["falcon-40b"])


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("among_tensors", [True, False])
def test_a_call_is_named_and_never_made(tensors, tmp_path, among_tensors):
    call = MakesAFolder(tmp_path / "made")
    torch.save(tensors | {"extra": call} if among_tensors else call, tmp_path / FILE)
    line = serve_error("--model-id", tmp_path)
    assert "calls posix.mkdir" in line and "runs no code" in line
    assert not call.path.exists()


def test_a_training_checkpoint_is_no_dictionary_of_tensors(tensors, tmp_path):
    torch.save(collections.OrderedDict(epoch=3, model=tensors), tmp_path / FILE)
    assert "has other data as epoch" in serve_error("--model-id", tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("size", [100, 1000, 1_000_000])
def test_a_truncated_file(tensors, tmp_path, zipped, size):
    torch.save(tensors, tmp_path / FILE, _use_new_zipfile_serialization=zipped)
    os.truncate(tmp_path / FILE, size)
    assert f"{FILE} is truncated" in serve_error("--model-id", tmp_path)


def rezip(path, compression, edit=lambda _, data: data):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(edit(name, data))


def test_zip64_with_members_at_odd_offsets(originals, tensors, tmp_path):
    torch.save(tensors, tmp_path / FILE)
    rezip(tmp_path / FILE, zipfile.ZIP_STORED)
    assert_serves_like(tmp_path, originals["falcon-40b"])


def test_a_storage_shorter_than_its_tensor(tensors, tmp_path):
    torch.save(tensors, tmp_path / FILE)
    rezip(tmp_path / FILE, zipfile.ZIP_STORED, lambda n, data: data[:-2] if "/data/" in n else data)
    assert "where its shape needs" in serve_error("--model-id", tmp_path)


def test_a_compressed_archive(tensors, tmp_path):
    torch.save(tensors, tmp_path / FILE)
    rezip(tmp_path / FILE, zipfile.ZIP_DEFLATED)
    assert "is compressed" in serve_error("--model-id", tmp_path)
