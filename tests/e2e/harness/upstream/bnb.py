"""NF4, FP4 and LLM.int8 checkpoints from bitsandbytes, saved through transformers."""

from pathlib import Path
from typing import Any

import bitsandbytes
import torch
import transformers
from bitsandbytes import functional

from harness.upstream import checkpoint


def _quantize(source: Path, **settings: object) -> Any:
    config = transformers.BitsAndBytesConfig(**settings)
    return checkpoint.load_model(source, quantization_config=config, device_map="cpu")


def _save(model: Any, source: Path, folder: Path) -> dict[str, Any]:
    model.save_pretrained(folder)
    checkpoint.copy_tokenizer(source, folder)
    return checkpoint.read_tensors(folder)


def _dequantize_4bit(codes: Any, state: Any) -> Any:
    state.dtype = torch.float32
    return functional.dequantize_4bit(codes, state)


def round_trip(weight: Any, quant_type: str) -> Any:
    """`weight` in fp32, after 4-bit rounding in blocks of 64."""
    return _dequantize_4bit(*functional.quantize_4bit(weight, blocksize=64, quant_type=quant_type))


def write_4bit(
    source: Path,
    folder: Path,
    quant_type: str,
    nested: bool = False,
    storage: str = "uint8",
    block_size: int = 64,
) -> Any:
    model = _quantize(
        source,
        load_in_4bit=True,
        bnb_4bit_quant_type=quant_type,
        bnb_4bit_use_double_quant=nested,
        bnb_4bit_quant_storage=storage,
    )
    if block_size != 64:  # transformers has no setting for it.
        floats = checkpoint.load_model(source)
        for name, layer in model.named_modules():
            if isinstance(layer, bitsandbytes.nn.Linear4bit):
                layer.weight = bitsandbytes.nn.Params4bit(
                    checkpoint.matrix(floats.get_submodule(name)),
                    blocksize=block_size,
                    compress_statistics=nested,
                    quant_type=quant_type,
                    quant_storage=layer.quant_storage,
                ).to("cpu")
    matrices = {}
    for name, layer in checkpoint.layers_with(_save(model, source, folder), "absmax").items():
        state = functional.QuantState.from_dict(layer, torch.device("cpu"))
        codes = model.get_parameter(name).data
        matrices[name.removesuffix(".weight")] = _dequantize_4bit(codes, state)
    return checkpoint.with_matrices(source, matrices)


def write_int8(source: Path, folder: Path) -> Any:
    tensors = _save(_quantize(source, load_in_8bit=True), source, folder)
    matrices = {
        name: functional.int8_vectorwise_dequant(layer["weight"], layer["SCB"])
        for name, layer in checkpoint.layers_with(tensors, "SCB").items()
    }
    return checkpoint.with_matrices(source, matrices)
