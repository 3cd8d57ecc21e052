"""Texts on which a mixture's choice of experts does not hang on rounding."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Between the last value that a router takes and the first that it leaves, in standard deviations of
# a token's values. A 16-bit cache moves them by about a tenth of this.
LEAST_MARGIN = 0.02


class _Margins(TorchFunctionMode):  # type: ignore[misc]
    """Watches every top-k of a forward pass, and keeps each token's narrowest margin."""

    def __init__(self, tokens: int) -> None:
        self.least = torch.full([tokens], torch.inf)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, torch.Tensor.topk) and args[0].dim() == 2:
            values, taken = args[0].sort(descending=True).values, result.values.shape[-1]
            if taken < values.shape[-1]:
                spread = values.where(values.isfinite(), values[:, :1]).std(-1)
                margins = (values[:, taken - 1] - values[:, taken]) / spread
                self.least = self.least.minimum(margins)
        return result


def without_near_ties(model: Any, ids: Sequence[int]) -> list[int]:
    """Replaces the tokens for which two experts are nearly tied.

    Either choice is right there, and they give quite different outputs. A dense model keeps `ids`.
    """
    ids, choose = list(ids), random.Random(0)
    while True:
        with torch.no_grad(), _Margins(len(ids)) as margins:
            model(torch.tensor([ids]))
        tied = (margins.least < LEAST_MARGIN).nonzero().flatten().tolist()
        if not tied:
            return ids
        for position in tied:
            ids[position] = choose.randrange(model.get_input_embeddings().num_embeddings)
