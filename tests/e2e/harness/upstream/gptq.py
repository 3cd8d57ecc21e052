"""GPTQ checkpoints from GPTQModel, and the older forms that can be derived from them."""

import contextlib
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from gptqmodel import BACKEND, GPTQModel, QuantizeConfig
from gptqmodel.nn_modules.qlinear.torch import TorchLinear

from harness.upstream import checkpoint
from harness.upstream.sources import VOCAB_SIZE


@contextlib.contextmanager
def _scratch_directory() -> Iterator[None]:
    """GPTQModel writes logs into the working directory."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        yield


def _load(folder: Path) -> Any:
    path = str(folder.resolve())
    with _scratch_directory():
        return GPTQModel.load(path, device="cpu", backend=BACKEND.TORCH, dtype=torch.float16).model


def logits(folder: Path, ids: list[int]) -> Any:
    """[position][vocabulary] in fp32, from GPTQModel's own loader and its fp16 forward pass."""
    with torch.inference_mode():
        return _load(folder)(torch.tensor([ids]), use_cache=False).logits[0].float()


def dequantized(folder: Path) -> dict[str, Any]:
    """Each quantized layer's [outputs][inputs], as GPTQModel reads it but multiplied in fp32."""
    matrices = {}
    model = _load(folder)
    for name, layer in model.named_modules():
        if isinstance(layer, TorchLinear):
            layer.scales = layer.scales.float()
            matrices[name] = layer.dequantize_weight().T
    if model.config.model_type == "phi3":  # GPTQModel splits what transformers has fused.
        for mlp in [name.removesuffix(".up_proj") for name in matrices if "up_proj" in name]:
            halves = [matrices.pop(f"{mlp}.{half}_proj") for half in ("gate", "up")]
            matrices[f"{mlp}.gate_up_proj"] = torch.cat(halves)
    return matrices


def write(
    source: Path, folder: Path, edit: Callable[[Path], None] | None = None, **settings: object
) -> Any:
    """`settings` go to QuantizeConfig. `edit` then changes the files but not their meaning."""
    draw = random.Random(0)
    calibration = [
        {"input_ids": draw.choices(range(3, VOCAB_SIZE), k=256), "attention_mask": [1] * 256}
    ]
    config = QuantizeConfig(device="cpu", offload_to_disk=False, **settings)
    with _scratch_directory():
        model = GPTQModel.load(str(source), config, dtype=torch.float16)
        model.quantize(calibration, backend=BACKEND.TORCH)
        model.save(str(folder))
    checkpoint.copy_tokenizer(source, folder)
    expected = checkpoint.with_matrices(source, dequantized(folder))
    if edit:
        edit(folder)
    return expected


def keep_settings_in_quantize_config(folder: Path) -> None:
    with checkpoint.edited_config(folder) as config:
        del config["quantization_config"]


def keep_settings_in_tensors(folder: Path) -> None:
    """As `text-generation-server quantize` saved them."""
    with checkpoint.edited_config(folder) as config:
        settings = config.pop("quantization_config")
    (folder / "quantize_config.json").unlink()
    added = {
        "gptq_bits": torch.tensor([settings["bits"]]),
        "gptq_groupsize": torch.tensor([settings["group_size"]]),
    }
    checkpoint.write_tensors(folder, checkpoint.read_tensors(folder) | added)


def drop_g_idx(folder: Path) -> None:
    tensors = checkpoint.read_tensors(folder)
    checkpoint.write_tensors(folder, {k: v for k, v in tensors.items() if "g_idx" not in k})


def add_zero_biases(folder: Path) -> None:
    tensors = checkpoint.read_tensors(folder)
    for name, layer in checkpoint.layers_with(tensors, "qweight").items():
        tensors[f"{name}.bias"] = torch.zeros_like(layer["scales"][0])
    checkpoint.write_tensors(folder, tensors)


def write_with_unlike_orders(source: Path, folder: Path) -> Any:
    """Act-order in which Q, K, V, gate and up each group their inputs differently.

    Layers with one input share a Hessian, and so an order. Here each g_idx is shuffled.
    """
    write(source, folder, desc_act=True, sym=False, group_size=64)
    tensors = checkpoint.read_tensors(folder)
    generator = torch.Generator().manual_seed(0)
    for name, layer in checkpoint.layers_with(tensors, "qweight").items():
        order = torch.randperm(len(layer["g_idx"]), generator=generator)
        tensors[f"{name}.g_idx"] = layer["g_idx"][order]
    checkpoint.write_tensors(folder, tensors)
    return checkpoint.with_matrices(source, dequantized(folder))
