"""Each weight of the whole model once, at its full size, however it is sharded at this moment."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stepwatch.client.pytorch.description import meshes
from stepwatch.client.pytorch.description.subject import Subject, is_a
from stepwatch.client.pytorch.stored import own_weights_of, plain, stored, updated_by


class Weight(NamedTuple):
    elements: int
    trained: bool
    dtype: Any  # as stored between steps


def counts(subject: Subject) -> dict[str, object]:
    return {} if subject.size("pipeline") > 1 else _counts(subject, trained_elsewhere(subject))


def stage_counts(subject: Subject) -> dict[str, object] | None:
    """This rank's term in the sum over a pipeline."""
    return (_counts(subject, []) or None) if subject.size("pipeline") > 1 else None


def _counts(subject: Subject, beside: list[Any]) -> dict[str, object]:
    if _has_unknown_pieces(subject):
        return {}
    weights = [*all_weights(subject), *map(weight_of, beside)]
    total = sum(weight.elements for weight in weights) + _hidden_by_packing(subject)
    trainable = sum(weight.elements for weight in weights if weight.trained)
    return {"parameters": total, "trainable_parameters": trainable} if total else {}


def _hidden_by_packing(subject: Subject) -> int:
    """Once it is sharded, a 4-bit matrix shows only the numbers that it is packed into."""
    layers = subject.find("bitsandbytes", "Linear4bit")
    is_fsdp = subject.fsdp1_units or subject.fsdp2_states
    hidden = 0
    for layer in layers:
        if layer.quant_state is not None and (is_fsdp or hasattr(layer.weight, "ds_numel")):
            size = math.prod(layer.quant_state.shape)
            hidden += size - math.ceil(size / (2 * layer.quant_storage.itemsize))
    return hidden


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
    paused, shards = set().union(*subject.ask("paused_weights")), ChainMap(*subject.ask("shards"))
    idle = _never_updated(subject)
    seen.update(id(tensor) for tensor in subject.tensors if _is_tied_to_an_earlier_stage(tensor))
    for module in subject.modules:
        for name, tensor in own_weights_of(module):
            if id(tensor) not in seen and (id(module), name) not in managed:
                seen.add(id(tensor))
                elements, trained, dtype = weight_of(tensor)
                trained = (trained and id(tensor) not in idle) or id(tensor) in paused
                yield Weight(elements * shards.get(id(tensor), 1), trained, dtype)


def _never_updated(subject: Subject) -> set[int]:
    """Weights that ask for a gradient, have none and are in no optimizer, as an EMA copy's."""
    if subject.optimizer is None or subject.engine or subject.fsdp1_units or subject.fsdp2_states:
        return set()
    own = {id(tensor): tensor for tensor in subject.tensors}
    if not own.keys() >= (mine := set(map(id, updated_by(subject.optimizer)))) or not mine:
        return set()  # it may hold master copies
    optimizers = (*subject.seen.optimizers, *subject.seen.built_optimizers)
    updated = mine | {id(tensor) for optimizer in optimizers for tensor in updated_by(optimizer)}
    return {
        key
        for key, each in own.items()
        if key not in updated and plain(each).is_leaf and plain(each).grad is None
    }


def commonest_dtype(weights: Iterable[Weight]) -> Any:
    elements: Counter[Any] = Counter()
    for weight in weights:
        elements[weight.dtype] += weight.elements
    return max(elements, key=elements.__getitem__, default=None)


def _is_tied_to_an_earlier_stage(tensor: Any) -> bool:
    """As DeepSpeed and Megatron Core mark such a copy."""
    is_shared = stored(tensor, "shared") and stored(tensor, "shared_embedding")
    return bool(is_shared or stored(tensor, "ds_pipe_replicated"))


def weight_of(tensor: Any) -> Weight:
    if stored(tensor, "ds_numel") is not None:  # ZeRO-3 leaves an empty tensor in the module
        elements = tensor.ds_numel
    elif is_a(tensor, "bitsandbytes", "Params4bit") and tensor.quant_state is not None:
        elements = math.prod(tensor.quant_state.shape)
    else:
        elements = plain(tensor).numel()  # a DTensor gives its global size
    return Weight(int(elements), plain(tensor).requires_grad, plain(tensor).dtype)


def trained_elsewhere(subject: Subject) -> list[Any]:
    """Weights updated together with the model's, where a loop calls an encoder and then a head."""
    if subject.optimizer is None or subject.engine or subject.fsdp1_units or subject.fsdp2_states:
        return []
    updated = {id(tensor): tensor for tensor in updated_by(subject.optimizer)}
    own = {id(tensor): tensor for tensor in subject.tensors}
    # An optimizer that lacks some of the model's trained weights may hold master copies in their place.
    if any(plain(tensor).requires_grad and key not in updated for key, tensor in own.items()):
        return []
    return [tensor for key, tensor in updated.items() if key not in own]


def holds_a_part(subject: Subject) -> bool:
    """Whether other ranks hold weights of the model that do not show on this one."""
    return subject.size("pipeline") > 1 or _has_unknown_pieces(subject)


def _has_unknown_pieces(subject: Subject) -> bool:
    """Whether some weights have no size yet, or are pieces with nothing here to say of what."""
    tensors = subject.tensors
    if any(
        is_a(tensor, "torch", "UninitializedParameter") or stored(tensor, "_st_info")  # a piece, under DDP
        for tensor in tensors
    ):
        return True
    if answers := subject.ask("has_unknown_pieces"):
        return bool(answers[0])
    return subject.has_marked_pieces or (
        subject.is_split and not any(split for _, split in meshes.splits(subject))
    )
