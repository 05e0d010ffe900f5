"""The number format: how most weights are stored, and what they are cast to for use."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import torch

from stepwatch.client.pytorch.description.subject import Subject
from stepwatch.client.pytorch.description.weights import all_weights, commonest_dtype
from stepwatch.client.pytorch.stored import stored

_HALVES = {torch.bfloat16: "bf16", torch.float16: "fp16"}
_SETTINGS = {
    **dict.fromkeys(("bf16", "bf16-mixed"), torch.bfloat16),
    **dict.fromkeys(("fp16", "16-mixed"), torch.float16),
}


def precision(subject: Subject) -> dict[str, object]:
    engine = subject.engine
    if engine is not None and (engine.bfloat16_enabled() or engine.fp16_enabled()):
        return {"precision": "bf16-mixed" if engine.bfloat16_enabled() else "fp16-mixed"}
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
    if getattr(subject.engine, "torch_autocast_enabled", bool)():
        yield subject.engine.torch_autocast_dtype()
    accelerate = sys.modules.get("accelerate.state")
    if accelerate and any(stored(module, "_original_forward") is not None for module in subject.modules):
        yield _SETTINGS.get(accelerate.AcceleratorState._shared_state.get("_mixed_precision"))
    for module in subject.lightning_modules:
        yield _SETTINGS.get(getattr(module._trainer, "precision", ""))
    for module in subject.find("lightning", "_FabricModule"):
        yield _SETTINGS.get(module._strategy.precision.precision)
