"""Picks among scores that were not computed: experts evenly, and tokens that do not end a text."""

from __future__ import annotations

from typing import Any

import torch

# With the dimension that each takes by default.
CHOOSERS = {
    "topk": -1,
    "sort": -1,
    "argmax": None,
    "argmin": None,
    "max": None,
    "min": None,
    "multinomial": -1,
}
_MOST_CHOICES, _MOST_EXPERTS = 1 << 23, 1 << 12


def most_choices(name: str, scores: Any) -> int:
    """Sampling sorts the whole vocabulary for every token, and the order steers nothing."""
    return 0 if name == "sort" and scores.dim() > 1 and scores.shape[-1] > _MOST_EXPERTS else _MOST_CHOICES


def choose(name: str, scores: Any, dim: int | None, indices: Any) -> Any:
    """Rows take turns. They start in the middle, as a vocabulary's special tokens lie at its ends."""
    if dim is None or not scores.dim():
        return torch.tensor(scores.numel() // 2, device="cpu")
    among = scores.shape[dim]
    rows = scores.numel() // among
    each = indices.numel() // rows
    stride = {"multinomial": 0, "sort": 1}.get(name, each)
    turns = torch.arange(rows, device="cpu")[:, None] * stride + torch.arange(each, device="cpu")
    others = [size for at, size in enumerate(scores.shape) if at != dim % scores.dim()]
    return ((turns + among // 2) % among).view(*others, each).movedim(-1, dim).reshape(indices.shape)
