"""The weights that a rank holds beside its main model's, such as a teacher's or an EMA copy's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from stepwatch.client.pytorch.description.subject import Subject, is_a
from stepwatch.client.pytorch.description.weights import holds_a_part, trained_elsewhere, weight_of


def other_models(subject: Subject, modules: list[Any], optimizers: list[Any]) -> dict[str, object]:
    """They may be held in any way, so their state is measured on this rank and not predicted."""
    if holds_a_part(subject):  # the other parts of the same model would be taken for other models
        return {}
    weights = _weights_beside(subject, modules)
    if not weights:
        return {}
    states = {
        id(weight): optimizer.state.get(weight, {})
        for optimizer in optimizers
        for group in optimizer.param_groups
        for weight in group["params"]
        if weight.requires_grad or weight in optimizer.state
    }
    trained = [weight for weight in weights if id(weight) in states]
    found = {"parameters": _elements(weights), "trainable_parameters": _elements(trained)}
    if not any(_trains_copies(module) for module in modules if module is not subject.engine):
        moments = [value for weight in trained for key, value in states[id(weight)].items() if key != "step"]
        gradients = _bytes(trained)
        found["state_bytes"] = _bytes(weights) + gradients + _bytes(filter(torch.is_tensor, moments))
    return {"other_models": found}


def _weights_beside(subject: Subject, modules: list[Any]) -> list[Any]:
    own = [*subject.model.parameters(), *trained_elsewhere(subject)]
    devices = {weight.device.type for weight in own} - {"meta"}
    known = set(map(id, [*own, *subject.modules]))
    weights = {}
    for module in modules:
        if id(module) not in known:
            # A module that is still being built or copied has no parameters yet.
            weights.update({id(each): each for each in getattr(module, "_parameters", {}).values()})
    return [weight for key, weight in weights.items() if key not in known and _is_on(weight, devices)]


def _is_on(weight: Any, devices: set[str]) -> bool:
    if (
        weight is None
        or is_a(weight, "torch", "FakeTensor")
        or is_a(weight, "torch", "UninitializedParameter")
    ):
        return False
    return weight.device.type in devices


def _trains_copies(module: Any) -> bool:
    """A DeepSpeed engine updates flat copies of its weights, which cannot be traced back to them."""
    return (
        is_a(module, "deepspeed", "DeepSpeedEngine") and getattr(module, "basic_optimizer", None) is not None
    )


def _elements(weights: list[Any]) -> int:
    return sum(weight_of(weight).elements for weight in weights)


def _bytes(tensors: Iterable[Any]) -> int:
    """Of this rank's shards. Tensors that are the same memory count once."""
    shards = [getattr(tensor, "ds_tensor", getattr(tensor, "_local_tensor", tensor)) for tensor in tensors]
    return sum({shard.data_ptr(): shard.numel() * shard.element_size() for shard in shards}.values())
