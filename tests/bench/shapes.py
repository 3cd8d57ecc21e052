"""The benchmark shapes, and model files with random weights in them."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy
import safetensors.numpy

SHAPE_NAMES = ("135m", "1b")


class Weight(NamedTuple):
    transformers_name: str
    gguf_name: str
    size: tuple[int, ...]


@dataclass(frozen=True)
class Shape:
    """A Llama with tied embeddings."""

    name: str

    @property
    def config(self) -> Any:
        return json.loads((Path(__file__).parent / "shapes" / f"{self.name}.json").read_text())

    def weights(self) -> Iterator[Weight]:
        config = self.config
        width, mlp = config["hidden_size"], config["intermediate_size"]
        kv_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
        yield Weight("embed_tokens", "token_embd", (config["vocab_size"], width))
        yield Weight("norm", "output_norm", (width,))
        layer = [
            Weight("input_layernorm", "attn_norm", (width,)),
            Weight("self_attn.q_proj", "attn_q", (width, width)),
            Weight("self_attn.k_proj", "attn_k", (kv_width, width)),
            Weight("self_attn.v_proj", "attn_v", (kv_width, width)),
            Weight("self_attn.o_proj", "attn_output", (width, width)),
            Weight("post_attention_layernorm", "ffn_norm", (width,)),
            Weight("mlp.gate_proj", "ffn_gate", (mlp, width)),
            Weight("mlp.up_proj", "ffn_up", (mlp, width)),
            Weight("mlp.down_proj", "ffn_down", (width, mlp)),
        ]
        for index in range(config["num_hidden_layers"]):
            for ours, theirs, size in layer:
                yield Weight(f"layers.{index}.{ours}", f"blk.{index}.{theirs}", size)

    def write_config(self, folder: Path, **changes: object) -> Path:
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config | changes))
        return folder

    def write_checkpoint(self, folder: Path, tokenizer: Path) -> Path:
        """Writes fp16 safetensors, one file a tensor so that few are in memory at once."""
        shutil.copy(tokenizer, self.write_config(folder))
        pool = numpy.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(numpy.float16)
        files: dict[str, str] = {}
        for weight in self.weights():
            name = f"model.{weight.transformers_name}.weight"
            values = numpy.resize(pool + (len(weight.size) == 1), weight.size)
            files[name] = f"{len(files)}.safetensors"
            safetensors.numpy.save_file({name: values}, folder / files[name])
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
        return folder

    def write_adapter(self, folder: Path, rank: int) -> Path:
        """Writes a LoRA adapter of every linear in the layers, as PEFT would."""
        folder.mkdir(exist_ok=True)
        config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank}
        (folder / "adapter_config.json").write_text(json.dumps(config))
        random = numpy.random.default_rng(0)
        tensors = {}
        for name, _, size in self.weights():
            if name.endswith("_proj"):
                for half, shape in (("A", (rank, size[1])), ("B", (size[0], rank))):
                    values = random.normal(0, 0.02, shape).astype(numpy.float16)
                    tensors[f"base_model.model.model.{name}.lora_{half}.weight"] = values
        safetensors.numpy.save_file(tensors, folder / "adapter_model.safetensors")
        return folder

    def write_gguf(self, path: Path, kind: str) -> Path:
        """Every matrix is of that type, as `llama-quantize --pure` gives."""
        config = self.config
        tensors = {f"{name}.weight": size for _, name, size in self.weights()}
        return write_random_gguf(path, "llama", config, {}, tensors, kind)


def write_random_gguf(
    path: Path,
    architecture: str,
    config: Any,
    own_keys: dict[str, Any],
    tensors: dict[str, tuple[int, ...]],
    kind: str,
) -> Path:
    """A tensor whose rows are no whole blocks, such as a convolution, stays in floats."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_tokenizer_model("none")
    keys = own_keys | {
        "vocab_size": config["vocab_size"],
        "context_length": config["max_position_embeddings"],
        "block_count": config["num_hidden_layers"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
    }
    adders: dict[type, Any] = {
        int: writer.add_uint32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in keys.items():
        adders[type(value)](f"{architecture}.{key}", value)

    code = gguf.GGMLQuantizationType[kind]
    blocks = numpy.random.default_rng(0).normal(0, 0.02, (30_011, 32)).astype(numpy.float32)
    pool = gguf.quantize(blocks, code).view(numpy.uint8)
    for name, size in tensors.items():
        if len(size) == 1:
            sign = -1 if name.endswith("ssm_a") else 1  # A rate of decay.
            writer.add_tensor(name, numpy.full(size, sign, numpy.float32))
        elif size[1] % 32 != 0:
            writer.add_tensor(name, numpy.resize(blocks, size))
        else:
            codes = numpy.resize(pool, (size[0], size[1] // 32 * pool.shape[1]))
            writer.add_tensor(name, codes, raw_dtype=code)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
