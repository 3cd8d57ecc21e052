"""Random LoRA adapters, which PEFT writes and reads."""

import copy
import importlib
import warnings
from pathlib import Path
from typing import Any

import peft
import torch

# Where GPTQModel is installed, PEFT demands Optimum too, even for a model of plain floats.
for _module in ("tuners.lora.awq", "tuners.lora.gptq", "utils.other", "utils.quantization_utils"):
    vars(importlib.import_module(f"peft.{_module}"))["is_gptqmodel_available"] = lambda: False


def save_adapter(
    model: Any, folder: Path, seed: int = 0, *, as_safetensors: bool = True, **settings: Any
) -> Path:
    """`settings` go to LoraConfig. The adapter changes each linear's outputs by about a third."""
    torch.manual_seed(seed)
    settings = {"r": 6, "lora_alpha": 9, "target_modules": "all-linear"} | settings
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(**settings))
        for name, weight in adapted.named_parameters():
            if ".lora_A." in name or ".lora_B." in name:
                weight.normal_(std=0.5 * weight.shape[1] ** -0.5)
        adapted.save_pretrained(str(folder), safe_serialization=as_safetensors)
    return folder


def with_adapter(model: Any, folder: Path) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return peft.PeftModel.from_pretrained(copy.deepcopy(model), folder).requires_grad_(False)


def adapter_flags(**folders: object) -> tuple[str, str]:
    return "--lora-adapters", ",".join(f"{name}={folder}" for name, folder in folders.items())
