"""Sees calls of outermost modules, at no cost to the modules inside them.

Global hooks slow every module and change what torch.compile traces; hooks on an instance are saved with
it. So the body of `Module._call_impl` is swapped instead: between phases it leads here, and inside one it
is PyTorch's own again. Swapping a function's code is a constant-time store that invalidates no type cache.
`Module.__call__` stays as it is, because the profiler knows modules by its code.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from stepwatch.client.pytorch.patching import Function, around, not_compiled
from stepwatch.client.pytorch.reporter import Reporter

_stepwatch_call: Callable[..., Any]


def _call_impl(self: Any, *args: Any, **kwargs: Any) -> Any:
    # This runs with the globals of torch.nn.modules.module.
    return _stepwatch_call(self, *args, **kwargs)  # noqa: F821


def install(reporter: Reporter, enter: Function, event_of: Function) -> None:
    call = torch.nn.Module._call_impl
    own_code, detour_code = call.__code__, not_compiled(_call_impl).__code__
    original = types.FunctionType(own_code, call.__globals__, call.__name__)
    call.__globals__["_stepwatch_call"] = around(reporter, original, enter, event_of)
    probes = reporter.tracker.probes
    probes.hide_modules = partial(setattr, call, "__code__", own_code)
    probes.show_modules = partial(setattr, call, "__code__", detour_code)
    probes.show_modules()
