"""What CUDA forbids a bystander during a graph capture, and in a forked child.

Any library may capture, on any thread. Meanwhile:
- its stream takes no event of ours, and no query;
- if that stream is a blocking one, nor does the legacy stream, and asking whether it captures gives an error;
- in global mode, no thread may query an event or pin memory, unless that thread's own mode is relaxed.

PyTorch asks only about the current stream and cannot change the mode, so the runtime is called directly.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat, starmap, tee
from operator import is_, itemgetter, methodcaller
from typing import Any, TypeVar

import torch

from stepwatch.client.safety.faults import is_from_signal

Result = TypeVar("Result")
_RELAXED_MODE = 2
_CAPTURE_ERRORS = range(900, 909)

# The runtime that PyTorch calls. The GIL is kept, so that no Python thread acts between question and use.
_runtime = ctypes.PyDLL(None)
_ask_stream: Any = getattr(_runtime, "cudaStreamIsCapturing", partial(is_))  # either gives 0 for success
_ask_stream.argtypes = ctypes.c_void_p, ctypes.c_void_p
_clear_error: Any = getattr(_runtime, "cudaGetLastError", int)
_exchange_mode: Any = getattr(_runtime, "cudaThreadExchangeStreamCaptureMode", id)

# torch.cuda's own functions wrap these in Python, which costs more than the calls themselves.
ask_current_stream: Callable[[], bool] = getattr(torch._C, "_cuda_isCurrentStreamCapturing", bool)
# On a device that the thread has not chosen, a call would create a context on GPU 0. Leaving creates none.
_enter_device: Any = getattr(torch._C, "_cuda_exchangeDevice", None)
_leave_device: Any = getattr(torch._C, "_cuda_maybeExchangeDevice", None)


def is_about_capture(error: Exception) -> bool:
    """Older versions of PyTorch give only the error's text."""
    is_named = getattr(error, "error_code", None) in _CAPTURE_ERRORS or "captur" in str(error).split("\n")[0]
    return is_named and not is_from_signal(error)


def is_current_stream_captured() -> bool:
    try:
        return ask_current_stream()
    except RuntimeError as error:
        if is_about_capture(error):
            return True
        raise


def is_captured(stream: Any) -> bool:
    """Only on the stream's device. Recording an event asks about the current stream too."""
    status = ctypes.c_int()
    if error := _ask_stream(stream.cuda_stream, ctypes.byref(status)):
        _clear_error()  # or the script's next launch would report it
    return error in _CAPTURE_ERRORS or bool(status) or is_current_stream_captured()


def relaxed(device: int, function: Callable[..., Result], *args: Any) -> Result:
    """Calls `function` on that device, where its queries and allocations spoil no capture."""
    mode, before = ctypes.byref(ctypes.c_int(_RELAXED_MODE)), _enter_device(device)
    try:
        _exchange_mode(mode)
        return function(*args)
    finally:
        _exchange_mode(mode)
        _leave_device(before)


def refusals(device: int, handles: Iterator[int]) -> Iterator[bool]:
    """For each stream, whether it or the legacy stream is unusable now. Advancing it runs no Python code."""
    status = ctypes.c_int()

    def errors_of(streams: Iterator[int]) -> Iterator[int]:
        errors, to_clear = tee(map(_ask_stream, streams, repeat(ctypes.byref(status))))
        cleared = map(methodcaller("__call__"), map({0: int}.get, to_clear, repeat(_clear_error)))
        return map(itemgetter(0), zip(errors, cleared))  # noqa: B905

    entered, to_leave = tee(starmap(_enter_device, repeat((device,))))
    answers = map(any, zip(errors_of(repeat(0)), errors_of(handles), repeat(status)))
    return map(itemgetter(1), zip(entered, answers, map(_leave_device, to_leave)))  # noqa: B905


_kept: dict[int, object] = {}


def keep_in_forks(owner: object) -> None:
    """A forked child that frees an event or pinned memory aborts. So it never frees `owner`, even at exit."""
    _kept[id(owner)] = owner


os.register_at_fork(after_in_child=partial(ctypes.pythonapi.Py_IncRef, ctypes.py_object(_kept)))
