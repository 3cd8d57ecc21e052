"""The files with which sentence-transformers makes a decoder an embedding model."""

import json
from collections.abc import Sequence
from pathlib import Path

# The older form of a pooling module's config, which most published models have.
SWITCHES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


def list_modules(classes: Sequence[str]) -> str:
    """The text of modules.json."""
    return json.dumps(
        [
            {
                "idx": index,
                "name": str(index),
                "path": f"{index}_{name}" if index else "",
                "type": f"sentence_transformers.models.{name}",
            }
            for index, name in enumerate(classes)
        ]
    )


def add_pooling(folder: Path, mode: str = "lasttoken", normalize: bool = True) -> Path:
    """Makes the model in `folder` an embedding model, and returns the folder."""
    classes = ["Transformer", "Pooling", *(["Normalize"] if normalize else [])]
    (folder / "modules.json").write_text(list_modules(classes))
    size = json.loads((folder / "config.json").read_text()).get("hidden_size")
    config = {key: name == mode for name, key in SWITCHES.items()}
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(
        json.dumps({"word_embedding_dimension": size, **config, "include_prompt": True})
    )
    return folder
