"""The weights that a rank holds beside its main model's, such as a teacher's or an EMA copy's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from stepwatch.client.pytorch.description.subject import Subject, is_a
from stepwatch.client.pytorch.description.weights import holds_a_part, trained_elsewhere, weight_of
from stepwatch.client.pytorch.stored import (
    has_type,
    own_weights_of,
    plain,
    states_of,
    stored,
    updated_by,
    weights_of,
)


def other_models(subject: Subject, modules: list[Any], optimizers: list[Any]) -> dict[str, object]:
    """They may be held in any way, so their state is measured on this rank and not predicted."""
    if holds_a_part(subject):  # the other parts of the same model would be taken for other models
        return {}
    weights = _weights_beside(subject, modules)
    if not weights:
        return {}
    states: dict[int, dict[str, Any]] = {}
    for optimizer in optimizers:
        held = {id(weight): state for weight, state in states_of(optimizer)}
        for weight in updated_by(optimizer):
            if plain(weight).requires_grad or id(weight) in held:
                states[id(weight)] = held.get(id(weight), {})
    trained = [weight for weight in weights if id(weight) in states]
    found = {"parameters": _elements(weights), "trainable_parameters": _elements(trained)}
    if not any(_trains_copies(module) for module in modules if module is not subject.engine):
        moments = [value for weight in trained for key, value in states[id(weight)].items() if key != "step"]
        gradients = _bytes(trained)
        found["state_bytes"] = _bytes(weights) + gradients + _bytes(moments)
    return {"other_models": found}


def _weights_beside(subject: Subject, modules: list[Any]) -> list[Any]:
    own = [*weights_of(subject.model), *trained_elsewhere(subject)]
    devices = {plain(weight).device.type for weight in own} - {"meta"}
    known = set(map(id, [*own, *subject.modules]))
    weights = {}
    for module in modules:
        if id(module) not in known:
            weights.update({id(each): each for _, each in own_weights_of(module)})
    return [weight for key, weight in weights.items() if key not in known and _is_on(weight, devices)]


def _is_on(weight: Any, devices: set[str]) -> bool:
    if is_a(weight, "torch", "FakeTensor") or is_a(weight, "torch", "UninitializedParameter"):
        return False
    return plain(weight).device.type in devices


def _trains_copies(module: Any) -> bool:
    """A DeepSpeed engine updates flat copies of its weights, which cannot be traced back to them."""
    return is_a(module, "deepspeed", "DeepSpeedEngine") and stored(module, "basic_optimizer") is not None


def _elements(weights: list[Any]) -> int:
    return sum(weight_of(weight).elements for weight in weights)


def _bytes(values: Iterable[Any]) -> int:
    """Of this rank's shards. Tensors that are the same memory count once."""
    tensors = [value for value in values if has_type(value, torch.Tensor)]
    shards = [plain(stored(each, "ds_tensor", stored(each, "_local_tensor", each))) for each in tensors]
    return sum({shard.data_ptr(): shard.numel() * shard.element_size() for shard in shards}.values())
