"""AWQ GEMM checkpoints from AutoAWQ."""

from pathlib import Path
from typing import Any

import torch
from awq import AutoAWQForCausalLM
from awq.modules.act import ScaledActivation
from awq.quantize.quantizer import AwqQuantizer
from awq.quantize.scale import apply_scale
from awq.utils.packing_utils import dequantize_gemm

from harness.upstream import checkpoint


class _WithoutSearch(AwqQuantizer):  # type: ignore[misc]
    """Rounds and packs. The search for scales changes no layout, and predates transformers 5."""

    def init_quant(self, **_: object) -> tuple[Any, None, None]:
        return self.awq_model.get_model_layers(self.model), None, None

    def quantize(self) -> None:
        self.pack()


def write(source: Path, folder: Path, scale_gelu: bool = False, **settings: object) -> Any:
    """`settings` go to AwqConfig. `scale_gelu` gives Falcon an `mlp.act.scales` that matters."""
    model = AutoAWQForCausalLM.from_pretrained(
        str(source), device_map="cpu", trust_remote_code=False, use_cache=True
    )
    if scale_gelu:
        torch.manual_seed(0)
        for block in model.get_model_layers(model.model):
            scales = torch.empty(block.mlp.dense_4h_to_h.in_features).uniform_(0.5, 2).half()
            apply_scale(block, [("mlp.act", ["mlp.dense_4h_to_h"], scales)])
    model.quantize(quant_config=settings, quantizer_cls=_WithoutSearch)
    model.save_quantized(str(folder))
    checkpoint.copy_tokenizer(source, folder)

    tensors = checkpoint.read_tensors(folder)
    group_size = model.quant_config.q_group_size
    matrices = {
        name: dequantize_gemm(t["qweight"], t["qzeros"], t["scales"].float(), 4, group_size).T
        for name, t in checkpoint.layers_with(tensors, "qweight").items()
    }
    expected = checkpoint.with_matrices(source, matrices)
    for name, layer in checkpoint.layers_with(tensors, "act.scales").items():
        mlp = expected.get_submodule(name)
        mlp.act = ScaledActivation(mlp.act, layer["act.scales"].float()).requires_grad_(False)
    return expected
