"""Copies small tensors to the host, without waiting for a GPU."""

from __future__ import annotations

import weakref
from collections import defaultdict
from functools import partial
from typing import Any

import torch

from stepwatch.client.pytorch.cuda_rules import keep_in_forks, relaxed


class _PinnedBuffers:
    """None is ever freed: PyTorch would record an event for it, and abort if a capture forbade that."""

    def __init__(self) -> None:
        self._all: dict[int, tuple[Any, object]] = {}  # by id, with a weak reference to the copy in it
        self._free: dict[int, dict[int, object]] = defaultdict(dict)  # by size, and then by id

    def copy(self, tensor: Any) -> Any:
        size = 1 << max(tensor.nbytes - 1, 1).bit_length()
        free = self._free[size]
        try:
            buffer = self._all[free.popitem()[0]][0]
        except KeyError:
            buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        copy = buffer[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        self._all[id(buffer)] = buffer, weakref.ref(copy, partial(free.setdefault, id(buffer)))
        return copy.copy_(tensor, non_blocking=True)


_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor  # as under vmap
_buffers = _PinnedBuffers()
keep_in_forks(_buffers)


def copy_to_host(value: Any) -> Any:
    """The copy is good once the device has passed the end of the step. Read it under `unobserved`."""
    if type(value) is not torch.Tensor:
        return value
    with torch._C._DisableTorchDispatch():
        if value.is_cuda:
            return relaxed(value.get_device(), _buffers.copy, value.detach())
        return value.detach().to("cpu", copy=True)


def copy_part_to_host(tensor: Any, most_bytes: int) -> Any:
    """As much of its start as lies within that many bytes. Packing a view would allocate on the device."""
    if type(tensor) is not torch.Tensor or tensor.layout is not torch.strided or tensor.is_nested:
        return None
    if not tensor.numel() or not (tensor.is_cpu or tensor.is_cuda) or _is_transformed(tensor):
        return None
    shape, strides = list(tensor.shape), tensor.stride()
    while True:
        extents = [(size - 1) * stride for size, stride in zip(shape, strides)]  # noqa: B905
        if (span := 1 + sum(extents)) * tensor.element_size() <= most_bytes:
            return copy_to_host(tensor.detach().as_strided((span,), (1,))).as_strided(shape, strides)
        shape[extents.index(max(extents))] //= 2
