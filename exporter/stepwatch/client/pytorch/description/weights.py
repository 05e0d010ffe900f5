"""Each weight of the whole model once, at its full size, however it is sharded at this moment."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from stepwatch.client.pytorch.description.place import megatron_sizes
from stepwatch.client.pytorch.description.subject import Subject, is_a


class Weight(NamedTuple):
    elements: int
    trained: bool
    dtype: Any  # as stored between steps


def counts(subject: Subject) -> dict[str, object]:
    if holds_a_part(subject):
        return {}
    weights = [*all_weights(subject), *map(weight_of, trained_elsewhere(subject))]
    total = sum(weight.elements for weight in weights)
    trainable = sum(weight.elements for weight in weights if weight.trained)
    return {"parameters": total, "trainable_parameters": trainable} if total else {}


def all_weights(subject: Subject) -> Iterator[Weight]:
    # FSDP swaps a module's tensors as it gathers and frees them, so its own records are read instead.
    managed: set[tuple[int, str]] = set()
    seen: set[int] = set()
    for handle in (unit._handle for unit in subject.fsdp1_units if unit._handle):
        flat = handle.flat_param
        seen.add(id(flat))
        managed.update(
            (id(at.module), at.param_name) for at in (*flat._param_infos, *flat._shared_param_infos)
        )
        for index, elements in enumerate(flat._numels):
            split = flat._param_extensions[index]  # set where tensor parallelism split the weight first
            trained = (flat._params[index] if flat._params else flat).requires_grad
            yield Weight(math.prod(split.shape) if split else elements, trained, handle._orig_param_dtype)
    for record in (record for group in subject.fsdp2_groups for record in group.fsdp_params):
        at = record._module_info
        managed.add((id(at.module), at.param_name))
        managed.update(zip(map(id, at.shared_modules), at.shared_param_names))  # noqa: B905
        yield weight_of(record.sharded_param)
    paused = _paused(subject)
    for module in subject.modules:
        for name, tensor in module._parameters.items():
            if tensor is not None and id(tensor) not in seen and (id(module), name) not in managed:
                seen.add(id(tensor))
                yield weight_of(tensor)._replace(trained=tensor.requires_grad or id(tensor) in paused)


def _paused(subject: Subject) -> set[int]:
    """Weights that Lightning's `toggle_optimizer` has frozen for the length of another optimizer's turn."""
    states = (getattr(module, "_param_requires_grad_state", {}) for module in subject.lightning_modules)
    return {id(tensor) for state in states for tensor, is_trained in state.items() if is_trained}


def weight_of(tensor: Any) -> Weight:
    if hasattr(tensor, "ds_numel"):  # ZeRO-3 leaves an empty tensor in the module
        elements = tensor.ds_numel
    elif is_a(tensor, "bitsandbytes", "Params4bit") and tensor.quant_state is not None:
        elements = math.prod(tensor.quant_state.shape)
    else:
        elements = tensor.numel()  # a DTensor gives its global size
    return Weight(int(elements), tensor.requires_grad, tensor.dtype)


def trained_elsewhere(subject: Subject) -> list[Any]:
    """Weights updated together with the model's, where a loop calls an encoder and then a head."""
    if subject.optimizer is None or subject.engine or subject.fsdp1_units or subject.fsdp2_states:
        return []
    updated = {id(tensor): tensor for group in subject.optimizer.param_groups for tensor in group["params"]}
    own = {id(tensor): tensor for tensor in subject.model.parameters()}
    # An optimizer that lacks some of the model's trained weights may hold master copies in their place.
    if any(tensor.requires_grad and key not in updated for key, tensor in own.items()):
        return []
    return [tensor for key, tensor in updated.items() if key not in own]


def holds_a_part(subject: Subject) -> bool:
    """Whether some weights have no size yet, or lie on other ranks with nothing here to say how many."""
    engine = subject.engine
    if subject.pipeline_ranks > 1 or megatron_sizes().get("pipeline_parallel", 1) > 1:
        return True
    if engine is not None and (
        getattr(engine, "num_stages", 1) > 1 or engine.mp_world_size > 1 or engine.has_moe_layers
    ):
        return True
    return any(
        is_a(tensor, "torch", "UninitializedParameter")
        or getattr(tensor, "tensor_model_parallel", False)
        or hasattr(tensor, "_st_info")  # a DTensor's local piece, under DDP
        for module in subject.modules
        for _, tensor in module._parameters.items()
    )
