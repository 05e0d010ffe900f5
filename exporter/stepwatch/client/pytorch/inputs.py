"""Finds the batch in a call's arguments, and reads the script's tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from stepwatch.client.counting import Batch

_TOKEN_TYPES = frozenset({torch.int64, torch.int32, torch.int16})  # uint8 holds pixels
_MAIN_INPUTS = ("input_ids", "inputs_embeds", "pixel_values", "input_features", "input_values")
_NOT_INPUTS = ("label", "target", "mask", "position", "length")
_MAX_DEPTH, _MAX_BREADTH = 4, 16


def main_input(value: Any, depth: int = 0) -> Any:
    """The first tensor in a call's arguments, or the one that Hugging Face's names point to."""
    if isinstance(value, torch.Tensor):
        return value if value.dim() else None
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        named = [value[key] for key in _MAIN_INPUTS if key in value]
        value = named + [value[key] for key in list(value)[:_MAX_BREADTH] if not _is_side_input(key)]
    if isinstance(value, (tuple, list)):
        for each in value[:_MAX_BREADTH]:
            if (found := main_input(each, depth + 1)) is not None:
                return found
    return None


def keywords_of(inputs: Any) -> dict[str, Any]:
    is_call = type(inputs) is tuple and len(inputs) == 2 and type(inputs[1]) is dict
    return inputs[1] if is_call else {}


def positions_in(keywords: dict[str, Any]) -> Any:
    """Each token's place in its document."""
    positions: Any = keywords.get("position_ids", keywords.get("positions"))
    return positions if type(positions) is torch.Tensor and positions.dtype in _TOKEN_TYPES else None


def batch_of(tensor: Any, positions: Any = None) -> Batch:
    has_tokens = tensor.dtype in _TOKEN_TYPES
    if tensor.is_nested:  # its rows differ, so it has no shape
        values = tensor._values if tensor.layout is torch.jagged else tensor
        return tensor.size(0), values.numel(), has_tokens, None
    shape = tensor.shape
    if has_tokens and len(shape) == 1 and positions is not None and positions.shape == shape:
        return 1, shape[0], True, None  # documents end to end, in no rows
    return shape[0], shape.numel(), has_tokens, shape[1] if has_tokens and len(shape) == 2 else None


def copy_to_host(value: Any) -> Any:
    """Does not wait for a GPU: the copy is good once the device has passed the end of the step."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().to("cpu", non_blocking=value.is_cuda, copy=True)


def _is_side_input(key: object) -> bool:
    return isinstance(key, str) and any(word in key for word in _NOT_INPUTS)
