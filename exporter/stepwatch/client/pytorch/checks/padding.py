"""How much of a batch is padding, as its mask shows."""

from __future__ import annotations

import types
from collections import UserDict
from collections.abc import Callable
from typing import Any

import torch

from stepwatch.client.pytorch.host_copies import copy_part_to_host
from stepwatch.client.pytorch.inputs import keywords_of
from stepwatch.client.pytorch.stored import children_of, has_type, stored, unobserved
from stepwatch.client.record import StepRecord
from stepwatch.client.safety.faults import optional

# By name, whether it is set at real tokens. Names such as `mask` are used either way.
_MASKS = {"attention_mask": True, "src_key_padding_mask": False, "key_padding_mask": False}
MOST_BYTES = 1 << 20
_MAX_WRAPPERS = 4


def reader(module: Any, batch: Any, inputs: Any) -> Callable[[StepRecord], None] | None:
    named = _named_arguments(module, inputs)
    name = next((name for name in _MASKS if type(named.get(name)) is torch.Tensor), None)
    if name is None or (mask := named[name]).dim() != 2 or mask.numel() > batch.numel():
        return None
    rows = max(1, MOST_BYTES // max(1, mask.stride(0) * mask.element_size()))
    if (copy := copy_part_to_host(mask[:rows], MOST_BYTES)) is None or copy.shape[1] != mask.shape[1]:
        return None

    def read(record: StepRecord) -> None:
        with optional("padding"), unobserved():
            is_added = copy.is_floating_point() and bool(copy.min() < 0)  # to the scores, so 0 is a token
            lengths = (copy != 0 if _MASKS[name] and not is_added else copy == 0).sum(1).tolist()
            if any(lengths):
                record.count("mask_tokens", copy.numel())
                record.count("mask_real_tokens", sum(lengths))
                record.count("mask_longest_tokens", max(lengths) * len(lengths))

    return read


def _named_arguments(module: Any, inputs: Any) -> dict[str, Any]:
    keywords = keywords_of(inputs)
    is_call = type(inputs) is tuple and len(inputs) == 2 and inputs[1] is keywords
    arguments = inputs[0] if is_call and type(inputs[0]) is tuple else (inputs,)
    named = dict(zip(_parameter_names(module), arguments))  # noqa: B905
    for argument in arguments:
        items = stored(argument, "data") if UserDict in type(argument).__mro__ else argument
        if has_type(items, dict):
            named.update({name: dict.get(items, name) for name in _MASKS if dict.__contains__(items, name)})
    return {**named, **keywords}


def _parameter_names(module: Any) -> tuple[str, ...]:
    """Of `forward`, through wrappers such as DDP, which name none."""
    for _ in range(_MAX_WRAPPERS if module is not None else 0):
        forward = next(vars(kind)["forward"] for kind in type(module).__mro__ if "forward" in vars(kind))
        if type(forward) is types.FunctionType and (code := forward.__code__).co_argcount > 1:
            return code.co_varnames[1 : code.co_argcount]
        if len(children := children_of(module)) != 1:
            break
        module = children[0][1]
    return ()
