"""The number format: how most weights are stored, and what they are cast to for use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.pytorch.description.weights import all_weights, commonest_dtype

_HALVES = {torch.bfloat16: "bf16", torch.float16: "fp16"}
# A framework may give its own word for a cast, in place of the type.
_SETTINGS = {
    **dict.fromkeys(("bf16", "bf16-mixed"), torch.bfloat16),
    **dict.fromkeys(("fp16", "16-mixed"), torch.float16),
}


def precision(subject: Subject) -> dict[str, object]:
    weights = list(all_weights(subject))
    held = commonest_dtype(weights)
    if held != torch.float32 and held not in _HALVES and subject.quantized_layers:
        held = commonest_dtype(weight for weight in weights if weight.dtype.is_floating_point)
    if held != torch.float32 and held not in _HALVES:  # such as double, which has no name among the keys
        return {}
    cast = next((_HALVES[dtype] for dtype in _casts(subject) if dtype in _HALVES), None)
    # Under adapters, `base_weights` tells of the frozen weights, and a cast still acts on the rest.
    if held in _HALVES and not (cast and subject.lora_layers):
        return {"precision": f"{_HALVES[held]}-true"}
    return {"precision": f"{cast}-mixed" if cast else "fp32"}


def _casts(subject: Subject) -> Iterator[Any]:
    """Every place that can ask for a cast, including those that enter autocast inside the model's call."""
    yield subject.autocast_dtype
    yield from (unit.mixed_precision.param_dtype for unit in subject.fsdp1_units)
    yield from (group.mp_policy.param_dtype for group in subject.fsdp2_groups)
    yield from (_SETTINGS.get(cast, cast) for casts in subject.ask("casts") for cast in casts)
