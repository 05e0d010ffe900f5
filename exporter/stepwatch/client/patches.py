"""Every change that stepwatch makes to CPython, PyTorch or a framework. Each has a switch and fails alone."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepwatch.client.import_hooks import when_imported
from stepwatch.client.safety.faults import optional
from stepwatch.client.safety.notices import warn_once

SWITCH_VARIABLE = "STEPWATCH_NO_PATCHES"
# By name, what each is for. docs/patches.md says what each changes.
PATCHES = {
    "exit": "the exit code",
    "signals": "signals that the script handles",
    "threads": "hiding stepwatch's threads",
    "switch_interval": "samples that are on time",
    "gc": "the garbage collector's pauses",
    "cleanup": "the script's own gc.collect() and empty_cache()",
    "modules": "forward time and tokens",
    "backward": "backward time and the loss",
    "optimizer": "steps",
    "flop": "counted FLOP",
    "trials": "the trials of a sweep",
    "pools": "the last steps of a pool's workers",
    "grad_scaler": "skipped updates, and the loss before it is scaled",
    "loader": "data wait",
    "loader_workers": "the stacks of loader workers",
    "checks": "the device, padding, precision and data of a step",
    "checkpoint": "checkpoint time",
    "inventory": "other models, and telling a server from a trainer",
    "memory": "the peak before a reset, and out-of-memory errors between phases",
    "loading": "loaded files that stay on the GPU",
    "compile": "compiled functions and compile time",
    "cuda_graphs": "CUDA graphs",
    "process_group": "ranks that never come to train",
    "collectives": "collectives and the waits for them",
    "pipelining": "a pipeline's stages, and device meshes",
    "torchrun": "the deaths of torchrun's ranks",
    "deepspeed": "DeepSpeed's phases and steps",
    "megatron": "Megatron Core's phases and stages",
    "lightning": "Lightning's phases",
    "huggingface": "saving, evaluation and generation in Hugging Face's libraries",
    "keras": "Keras's steps and phases",
    "grain": "data wait in Grain",
    "trackers": "figures for --log-to",
    "ray": "Ray's workers, and the end of Ray Train's function",
}
# If one of these stopped in mid-run, the others would go on to wrong counts. So they all stop with it.
COUNTING = frozenset(
    {
        "modules",
        "backward",
        "optimizer",
        "compile",
        "cuda_graphs",
        "collectives",
        "deepspeed",
        "megatron",
        "keras",
    }
)
_applying: list[str] = []


def apply(name: str, install: Callable[..., object], *args: Any) -> None:
    if name not in switched_off():
        _applying.append(name)
        try:
            with optional(f"{PATCHES[name]} (the patch {name})"):
                install(*args)
        finally:
            _applying.pop()


def apply_on_import(name: str, module: str, install: Callable[[ModuleType], object]) -> None:
    when_imported(module, functools.partial(apply, name, install))


def being_applied() -> str | None:
    return _applying[-1] if _applying else None


def switched_off() -> set[str]:
    names = set(os.environ.get(SWITCH_VARIABLE, "").lower().replace(",", " ").split())
    if unknown := ", ".join(sorted(names - set(PATCHES))):
        warn_once("patches", f"{SWITCH_VARIABLE} has {unknown!r}, but the patches are {', '.join(PATCHES)}")
    return names


def rebind(module: ModuleType, name: str, wrap: Callable[[Any], Any]) -> None:
    """Also where the script has imported it by name, as those imports come before PyTorch's."""
    original = getattr(module, name)
    wrapped = functools.wraps(original)(wrap(original))
    wrapped.__module__ = module.__name__  # so that it pickles by the name under which it is found
    for names in (vars(module), getattr(sys.modules.get("__main__"), "__dict__", {})):
        if names.get(name) is original:
            names[name] = wrapped
