"""What the writers share: a checkpoint's files, and the matrices of a transformers model."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from transformers.pytorch_utils import Conv1D


def read_tensors(folder: Path) -> dict[str, Any]:
    return {
        name: tensor.clone()  # The file may be rewritten.
        for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items()
    }


def write_tensors(folder: Path, tensors: Mapping[str, Any]) -> None:
    safetensors.torch.save_file(dict(tensors), folder / "model.safetensors", {"format": "pt"})


def layers_with(tensors: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """The tensors of each layer that has one called `key`, by their names within the layer."""
    layers = [name.removesuffix(f".{key}") for name in tensors if name.endswith(f".{key}")]
    return {
        layer: {
            name.removeprefix(f"{layer}."): tensor
            for name, tensor in tensors.items()
            if name.startswith(f"{layer}.")
        }
        for layer in layers
    }


@contextlib.contextmanager
def edited_config(folder: Path) -> Iterator[dict[str, Any]]:
    config = json.loads((folder / "config.json").read_text())
    yield config
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def copy_tokenizer(source: Path, folder: Path) -> None:
    for path in source.glob("tokenizer*"):
        shutil.copy(path, folder)


def load_model(folder: Path, dtype: object = "auto", **options: object) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **options)
    return model.requires_grad_(False)


def matrix(layer: Any) -> Any:
    """A view of a linear layer's weights as [outputs][inputs]."""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def with_matrices(source: Path, matrices: Mapping[str, Any]) -> Any:
    """The source in fp32, with the named layers' weights replaced."""
    assert matrices, "nothing was quantized"
    model = load_model(source, torch.float32)
    for name, values in matrices.items():
        weight = matrix(model.get_submodule(name))
        assert (values.shape, values.dtype) == (weight.shape, weight.dtype), name
        weight.copy_(values)
    return model


def _falcon_qkv(attention: Any) -> Any:
    """Falcon stores each KV head's queries, then its key, then its value."""
    weight = attention.query_key_value.weight
    heads = weight.view(attention.num_kv_heads, -1, attention.head_dim, weight.shape[1])
    parts = heads[:, :-2], heads[:, -2], heads[:, -1]
    return torch.cat([part.reshape(-1, weight.shape[1]) for part in parts])


_ROLES = {
    "qkv": ("q_proj", "k_proj", "v_proj", "qkv_proj", "c_attn"),
    "attention_out": ("o_proj", "dense", "attn.c_proj"),
    "up": ("gate_proj", "up_proj", "gate_up_proj", "dense_h_to_4h", "c_fc"),
    "down": ("down_proj", "dense_4h_to_h", "mlp.c_proj"),
}


def fused_matrices(model: Any) -> dict[str, Any]:
    """The model's matrices under the names, and in the row order, that dump_weights uses."""
    fused = {"head": model.lm_head.weight}
    base = model.base_model
    for index, block in enumerate(base.layers if hasattr(base, "layers") else base.h):
        for role, endings in _ROLES.items():
            if role == "qkv" and model.config.model_type == "falcon":
                parts = [_falcon_qkv(block.self_attention)]
            else:
                parts = [
                    matrix(layer)
                    for ending in endings
                    for name, layer in block.named_modules()
                    if f".{name}".endswith(f".{ending}")
                ]
            fused[f"layers.{index}.{role}"] = torch.cat(parts)
    return fused
