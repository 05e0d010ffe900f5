"""What is known of each CUDA storage. It is kept on the host beside the storage, and goes when that does."""

from __future__ import annotations

import weakref
from enum import IntEnum
from typing import Any, NamedTuple

import torch

_MOST_COUNTS, _MOST_ROUTED, _MOST_OTHERS, _MOST_IN_BACKWARD = 1 << 25, 1 << 23, 1 << 18, 1 << 12  # elements
_COUNTING = (torch.bool, torch.int16, torch.int32, torch.int64)  # single bytes are quantised weights


class Taint(IntEnum):
    """A result has the highest of its inputs'."""

    NONE = 0
    PEERS = 1  # right if the other ranks hold what this one does
    FINITE = 2  # right if the loss and the gradients are finite
    CHOSEN = 3  # follows from an even choice among scores that were not computed
    UNCOMPUTED = 4


class Contents(NamedTuple):
    """Never changed once made, so an operator's inputs stay as they were while its kernel runs."""

    values: Any  # the whole storage in one dimension, or with no dimension one value for all of it
    taint: Taint


class Value(NamedTuple):
    """Of one tensor."""

    host: Any
    taint: Taint
    is_uniform: bool = False


_known: dict[int, Contents] = {}
_watched: dict[int, Any] = {}
_key = torch._C._storage_address


def is_real(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def is_counting(tensor: Any) -> bool:
    return tensor.dtype in _COUNTING


def _most_elements(tensor: Any, taint: Taint) -> int:
    """Weights are never followed, but a table of tokens by experts is, whatever its type."""
    if is_counting(tensor) and taint is not Taint.UNCOMPUTED:
        return _MOST_COUNTS
    return _MOST_ROUTED if taint is Taint.CHOSEN else _MOST_OTHERS


def is_small(tensor: Any, taint: Taint = Taint.NONE) -> bool:
    return bool(tensor.numel() <= _most_elements(tensor, taint))


def contents_of(tensor: Any) -> Contents | None:
    return _known.get(_key(tensor))


def forget(tensor: Any) -> None:
    _known.pop(_key(tensor), None)


def value_of(tensor: Any, contents: Contents | None) -> Value:
    """What was not computed is 1 if it is real, which is finite and safe to divide by, and otherwise 0."""
    if not tensor.is_cuda:
        return Value(tensor.detach(), Taint.NONE, tensor.dim() == 0)
    if contents is not None and (values := _as_type(contents.values, tensor.dtype)) is not None:
        if values.dim() == 0:
            return Value(values.expand(tensor.shape), contents.taint, True)
        if _end(tensor) <= len(values):
            return Value(_view(values, tensor), contents.taint)
    guess = torch.full((), int(is_real(tensor)), dtype=tensor.dtype, device="cpu")
    return Value(guess.expand(tensor.shape), Taint.UNCOMPUTED if tensor.numel() else Taint.NONE, True)


def remember(tensor: Any, host: Any, taint: Taint) -> None:
    """`host` has the tensor's shape, or one element."""
    if not tensor.numel():
        return
    if is_real(tensor) and tensor.numel() > _MOST_IN_BACKWARD and _is_making_gradients():
        # Python's handle would be a second owner of the storage, and autograd would not add to it in place.
        forget(tensor)
        return
    storage, key = tensor.untyped_storage(), _key(tensor)
    length = storage.nbytes() // tensor.element_size()
    if tensor.numel() == length and host.numel() == 1:
        values = host.reshape(()).to(tensor.dtype, copy=True)
    elif length > _most_elements(tensor, taint):
        if not is_counting(tensor):
            forget(tensor)
            return
        values, taint = torch.zeros((), dtype=tensor.dtype, device="cpu"), Taint.UNCOMPUTED
    else:
        values = torch.zeros(length, dtype=tensor.dtype, device="cpu")
        if tensor.numel() < length:
            before = _known.get(key)
            rest = None if before is None else _as_type(before.values, tensor.dtype)
            if before is not None and rest is not None and (rest.dim() == 0 or len(rest) == length):
                values.copy_(rest)
                taint = max(taint, before.taint)
            elif before is not None or is_real(tensor):  # otherwise it is new, and is filled part by part
                forget(tensor)
                return
        _view(values, tensor).copy_(host.reshape(()) if host.numel() == 1 else host)
    _known[key] = Contents(values, taint)
    if key not in _watched:
        _watched[key] = weakref.ref(storage, lambda _: (_known.pop(key, None), _watched.pop(key, None)))


def spoil(tensor: Any) -> None:
    """It was written with values that were not computed."""
    if not is_counting(tensor):
        forget(tensor)
    else:
        remember(tensor, torch.zeros((), device="cpu"), Taint.UNCOMPUTED)


def distrust(tensor: Any) -> None:
    """A kernel that is no operator was given it. What holds one value throughout is likely its output."""
    contents = contents_of(tensor)
    if contents is not None and contents.values.dim() == 0:
        _known[_key(tensor)] = contents._replace(taint=Taint.UNCOMPUTED)


def _is_making_gradients() -> bool:
    return torch._C._current_graph_task_id() != -1 and not torch.is_grad_enabled()


def _as_type(values: Any, dtype: Any) -> Any:
    if values.dtype == dtype:
        return values
    if values.dim() == 0:
        return None if values else torch.zeros((), dtype=dtype, device="cpu")
    return None if values.nbytes % dtype.itemsize else values.view(dtype)


def _end(tensor: Any) -> int:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))  # noqa: B905
    return int(tensor.storage_offset() + reach + 1) if tensor.numel() else 0


def _view(values: Any, tensor: Any) -> Any:
    return values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
