"""Checkpoints with `quant_method: fp8`, from transformers' conversions.

They are called directly, because `from_pretrained` quantizes to FP8 only on a GPU.
"""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Quantize
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from harness.upstream import checkpoint


def write(source: Path, folder: Path, **settings: object) -> Any:
    """`settings` go to FineGrainedFP8Config. The scales are `weight_scale_inv`."""
    config = transformers.FineGrainedFP8Config(modules_to_not_convert=["lm_head"], **settings)
    tensors = checkpoint.read_tensors(source)
    projections = {name: t for name, t in tensors.items() if name.endswith("_proj.weight")}
    quantized = Fp8Quantize(FineGrainedFP8HfQuantizer(config)).convert(projections)
    shutil.copytree(source, folder, dirs_exist_ok=True)
    checkpoint.write_tensors(folder, tensors | quantized)
    with checkpoint.edited_config(folder) as saved:
        saved["quantization_config"] = config.to_dict()
    reading = transformers.FineGrainedFP8Config(dequantize=True)
    return checkpoint.load_model(folder, torch.float32, quantization_config=reading)


def write_per_tensor(source: Path, folder: Path) -> Any:
    """The same numbers with one scale a matrix, under the names that AutoFP8 and vLLM use."""
    expected = write(source, folder, weight_block_size=None)
    tensors = checkpoint.read_tensors(folder)
    for name in checkpoint.layers_with(tensors, "weight_scale_inv"):
        tensors[f"{name}.weight_scale"] = tensors.pop(f"{name}.weight_scale_inv").reshape(())
        tensors[f"{name}.input_scale"] = torch.tensor(0.05)
    checkpoint.write_tensors(folder, tensors)
    with checkpoint.edited_config(folder) as saved:
        saved["quantization_config"] = {
            "quant_method": "fp8",
            "activation_scheme": "static",
            "ignored_layers": ["lm_head"],
        }
    return expected
