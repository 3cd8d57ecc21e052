"""The models that tests use."""

import functools
import json
from pathlib import Path

from harness.programs import run_nybble

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Llama, with GQA and tied embeddings.
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"  # 32 experts, of which 8 are chosen.
DISTILGPT2 = "distilbert/distilgpt2"

TINY_CONFIG: dict[str, object] = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}


@functools.cache
def model_folder(model_id: str) -> Path:
    """The folder of a Hub model in the user's cache, downloaded if it is not there."""
    result = run_nybble("download", model_id, env={"HF_HUB_OFFLINE": 1})
    if result.returncode != 0:
        result = run_nybble("download", model_id)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.rstrip("\n"))


def write_tiny_config(folder: Path, **changes: object) -> Path:
    """Makes `folder` a model for `--load-format dummy`, and returns it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG | changes))
    return folder
