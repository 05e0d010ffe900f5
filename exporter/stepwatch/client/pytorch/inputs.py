"""Finds the batch in a call's arguments."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from types import MappingProxyType
from typing import Any

import torch

from stepwatch.client.pytorch.stored import has_type, package_of, plain, stored
from stepwatch.client.timing.counting import Batch
from stepwatch.client.timing.flop_table import Shapes

_TOKEN_TYPES = frozenset({torch.int64, torch.int32, torch.int16})  # uint8 holds pixels
_MAIN_INPUTS = ("input_ids", "inputs_embeds", "pixel_values", "input_features", "input_values")
_NOT_INPUTS = ("label", "target", "mask", "position", "length")
_MAX_DEPTH, _MAX_BREADTH, _MAX_TENSORS = 4, 16, 8
# By the package whose `__getitem__` a container has: where it keeps its items, unless in itself.
_STORES = {"builtins": "", "collections": "data", "transformers": "data", "tensordict": "_tensordict"}
_UNREADABLE = object()


def main_input(value: Any) -> Any:
    """The first tensor in a call's arguments, or the one that Hugging Face's names point to."""
    found = _search(value, 0)
    return None if found is _UNREADABLE else found


def has_input(value: Any) -> bool:
    return _search(value, 0) is not None


def _search(value: Any, depth: int) -> Any:
    """It ends at a container that only the script's code can read, as a later tensor may not be the batch."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        return value if plain(value).dim() else None
    if depth > _MAX_DEPTH or not _is_container(kind):
        return None
    if (items := value[:_MAX_BREADTH] if kind is tuple else _items_of(value)) is None:
        return _UNREADABLE
    for each in items:
        if (found := _search(each, depth + 1)) is not None:
            return found
    return None


def _is_container(kind: type) -> bool:
    return issubclass(kind, (tuple, list, dict, MappingProxyType)) or Mapping in kind.__mro__


def _items_of(container: Any) -> list[Any] | None:
    entries = _entries_of(container)
    return None if entries is None else [item for key, item in entries if not _is_side_input(key)]


def _entries_of(container: Any) -> list[tuple[Any, Any]] | None:
    """With their keys, and Hugging Face's main inputs first."""
    reader = next(kind for kind in type(container).__mro__ if "__getitem__" in kind.__dict__)
    if (store := _STORES.get(package_of(reader))) is None:
        return None
    if reader is tuple or reader is list:
        return list(enumerate(islice(reader.__iter__(container), _MAX_BREADTH)))
    if not has_type(container, dict):
        container = stored(container, store)
        return _entries_of(container) if has_type(container, dict) else None
    named = [(key, dict.get(container, key)) for key in _MAIN_INPUTS if dict.__contains__(container, key)]
    return named + list(islice(dict.items(container), _MAX_BREADTH))


def survey(inputs: Any) -> tuple[Shapes, list[Any]]:
    """The shapes of a call's tensors, and each tower's tokens: all that are called `input_ids`, or end so."""
    if type(inputs) is torch.Tensor and not inputs.is_nested and (shape := inputs.shape):
        return (shape,), []
    shapes: dict[tuple[int, ...], None] = {}
    towers: dict[int, Any] = {}
    left: list[tuple[Any, Any, int]] = [(None, inputs, 0)]
    for name, value, depth in left:
        if has_type(value, torch.Tensor):
            if not (tensor := plain(value)).is_nested and (shape := tensor.shape):
                shapes[shape] = None
                if type(name) is str and name.endswith("input_ids") and not name.startswith("decoder"):
                    towers[id(value)] = value
        elif depth <= _MAX_DEPTH and len(left) < _MAX_BREADTH * _MAX_TENSORS and _is_container(type(value)):
            left += [(key, item, depth + 1) for key, item in _entries_of(value) or ()]
    return tuple(shapes)[:_MAX_TENSORS], list(towers.values())


def keywords_of(inputs: Any) -> dict[str, Any]:
    is_call = type(inputs) is tuple and len(inputs) == 2 and type(inputs[1]) is dict
    return inputs[1] if is_call else {}


def positions_in(keywords: dict[str, Any]) -> Any:
    """Each token's place in its document."""
    positions: Any = keywords.get("position_ids", keywords.get("positions"))
    return positions if type(positions) is torch.Tensor and positions.dtype in _TOKEN_TYPES else None


def batch_of(tensor: Any, positions: Any = None) -> Batch:
    whole, tensor = tensor, tensor if type(tensor) is torch.Tensor else plain(tensor)
    has_tokens = tensor.dtype in _TOKEN_TYPES
    if tensor.is_nested:  # its rows differ, so it has no shape
        values = stored(whole, "_values") if tensor.layout is torch.jagged else tensor
        return tensor.size(0), values.numel(), has_tokens, None
    shape = tensor.shape
    if has_tokens and len(shape) == 1 and positions is not None and positions.shape == shape:
        return 1, shape[0], True, None  # documents end to end, in no rows
    return shape[0], shape.numel(), has_tokens, shape[1] if has_tokens and len(shape) == 2 else None


def _is_side_input(key: Any) -> bool:
    return has_type(key, str) and any(str.__contains__(key, word) for word in _NOT_INPUTS)
