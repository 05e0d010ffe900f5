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
MOST_CHOICES = 1 << 22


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
