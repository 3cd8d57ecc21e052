"""Checkpoints from compressed-tensors."""

from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
)
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams

from harness.upstream import checkpoint


def _calibrate(layer: Any, args: Any) -> None:
    """Sets the scales from each tile's range: the step that the package leaves to its caller."""
    weight = layer.weight
    rows, columns = weight.shape
    if args.actorder == "group":
        layer.weight_g_idx.copy_(torch.randperm(columns) // args.group_size)
        weight = weight[:, layer.weight_g_idx.argsort()]
    tile = {
        "tensor": (rows, columns),
        "channel": (1, columns),
        "group": (1, args.group_size),
        "block": args.block_structure,
    }[args.strategy]
    low, high = (
        sign * torch.nn.functional.max_pool2d(sign * weight[None], tile, ceil_mode=True)
        for sign in (-1, 1)
    )
    scale, zero_point = calculate_qparams(low, high, args)
    layer.weight_scale.copy_(scale.view_as(layer.weight_scale))
    if not args.symmetric:
        layer.weight_zero_point.copy_(zero_point.view_as(layer.weight_zero_point))
    if hasattr(layer, "input_scale"):
        layer.input_scale.fill_(0.05)


def write(
    source: Path,
    folder: Path,
    layout: str,
    activations: dict[str, object] | None = None,
    ignore: tuple[str, ...] = ("lm_head",),
    **weights: object,
) -> Any:
    """`layout` is the config's `format`. `weights` and `activations` are QuantizationArgs."""
    torch.manual_seed(0)
    model = checkpoint.load_model(source)
    scheme = QuantizationScheme(targets=["Linear"], weights=weights, input_activations=activations)
    config = QuantizationConfig(config_groups={"group_0": scheme}, ignore=list(ignore))
    apply_quantization_config(model, config)
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            _calibrate(layer, scheme.weights)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format=layout)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(str(folder))
    checkpoint.copy_tokenizer(source, folder)

    reader = BaseCompressor.get_value_from_registry(layout)
    matrices = {}
    for name, t in checkpoint.layers_with(checkpoint.read_tensors(folder), "weight_scale").items():
        in_fp32 = t | {"weight_scale": t["weight_scale"].float()}
        if scheme.weights.strategy == "block":  # `decompress` guesses the size of short blocks.
            matrices[name] = dequantize(t["weight"], in_fp32["weight_scale"], args=scheme.weights)
        else:
            matrices[name] = reader.decompress(in_fp32, scheme)["weight"]
    return checkpoint.with_matrices(source, matrices)
