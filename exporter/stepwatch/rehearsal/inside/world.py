"""Lets one process be one rank of a world whose other ranks do not exist."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from stepwatch.rehearsal.inside import messages
from stepwatch.rehearsal.inside.allowance import Allowance
from stepwatch.rehearsal.inside.folder import Part

_NCCL_ID_BYTES = 128
_stores: list[Any] = []  # C++ holds a store, but not its Python half


class LoneStore(dist.Store):  # type: ignore[misc, name-defined, unused-ignore]
    """Whatever is waited for is there. What another rank would write is NCCL's id, which may be any."""

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: Any) -> None:
        self._values[key] = value.encode() if isinstance(value, str) else bytes(value)

    def get(self, key: str) -> bytes:
        return self._values.get(key, b"0" * _NCCL_ID_BYTES)

    def add(self, key: str, amount: int) -> int:
        total = int(self._values.get(key, 0)) + amount
        self.set(key, str(total))
        return total

    def check(self, keys: list[str]) -> bool:
        return all(key in self._values for key in keys)

    def delete_key(self, key: str) -> bool:
        return self._values.pop(key, None) is not None

    def wait(self, *_: object) -> None:
        pass

    def clone(self) -> LoneStore:
        return self


def replace(name: str, wrap: Callable[..., Any]) -> None:
    """`wrap` takes the original function, and its call's arguments by name."""
    c10d = dist.distributed_c10d
    original = getattr(c10d, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        return wrap(original, signature.bind(*args, **kwargs).arguments)

    for module in [each for key, each in sys.modules.items() if key.startswith("torch.distributed")]:
        if vars(module).get(name) is original:
            setattr(module, name, function)


def install(part: Part, allowance: Allowance) -> None:
    replace("init_process_group", functools.partial(_join, part, allowance))
    replace("_new_process_group_helper", _new_group)
    replace("monitored_barrier", lambda *_: None)
    dist.ProcessGroup.monitored_barrier = lambda *_, **__: None  # type: ignore[attr-defined, unused-ignore]
    for name, wrap in messages.Messages(part).wrappers().items():
        replace(name, wrap)


def let_collectives_retire() -> None:
    """NCCL's watchdog holds a collective's tensors until it next looks, which a real step gives time for."""
    for group in list(dist.distributed_c10d._world.pg_map) if dist.is_initialized() else ():
        if "nccl" in str(dist.get_backend_config(group)):
            group._wait_for_pending_works()


def _join(part: Part, allowance: Allowance, original: Any, given: dict[str, Any]) -> Any:
    rank, size = (
        given[key] if given.get(key, -1) >= 0 else int(os.environ.get(key.upper(), default))
        for key, default in (("rank", 0), ("world_size", 1))
    )
    if rank != part.rank:  # a launcher that is not known has started every rank
        os._exit(0)
    allowance.join_world(size)
    # With a device, every new group would be split from the first by a collective.
    if (device := given.pop("device_id", None)) is not None and torch.device(device).type == "cuda":
        torch.cuda.set_device(device)
    _stores.append(LoneStore())
    return original(**{**given, "init_method": None, "store": _stores[-1], "rank": rank, "world_size": size})


def _new_group(original: Any, given: dict[str, Any]) -> Any:
    """NCCL is the stand-in's. Gloo would dial its peers, so PyTorch's own fake backend takes its place."""
    backend = str(given["backend"])
    if backend == "undefined" and torch.__version__ < "2.6":
        backend = "cpu:gloo,cuda:nccl"
    if "gloo" in backend:
        importlib.import_module("torch.testing._internal.distributed.fake_pg")
        given["backend"] = backend.replace("gloo", "fake")
    return original(**given)
