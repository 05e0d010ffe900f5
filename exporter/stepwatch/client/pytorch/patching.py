"""Puts our calls around PyTorch's, so that neither our faults nor our code reach the user's program."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from stepwatch.client.patches import being_applied
from stepwatch.client.pytorch.reporter import Reporter

Function = Callable[..., Any]

# A private name that has moved costs only the care that it was for.
_frames: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
_set_eval_frame: Any = getattr(_frames, "set_eval_frame", {}.get)
_is_traced_by_dynamo = torch.compiler.is_dynamo_compiling
_jit_trace: Any = getattr(torch._C, "_get_tracing_state", bool)
dispatch_modes: Any = getattr(torch._C, "_len_torch_dispatch_stack", int)
_mode_keys = getattr(torch._C, "_TorchDispatchModeKey", None)
_TRACING_MODES = [getattr(_mode_keys, name) for name in ("FAKE", "PROXY") if hasattr(_mode_keys, name)]
no_torch_function = torch._C.DisableTorchFunction  # or the script's modes and subclasses would see our reads
has_function_modes: Any = getattr(torch._C, "_is_torch_function_mode_enabled", lambda: True)
_symbolic_trace = getattr(getattr(torch.fx, "_symbolic_trace", None), "__dict__", {})
_FX_TRACING = "CURRENT_PATCHER" if "CURRENT_PATCHER" in _symbolic_trace else "_is_fx_tracing_flag"


def is_tracing() -> bool:
    """Whether calls only build a graph, as for TorchScript, FX and export. What we touch would enter it."""
    return bool(
        _jit_trace()
        or (dispatch_modes() and any(map(torch._C._get_dispatch_mode, _TRACING_MODES)))
        or _symbolic_trace.get(_FX_TRACING)
    )


def not_compiled(function: Function) -> Function:
    """torch.compile leaves the function's own frames alone, as it does PyTorch's, and sees its callees."""
    if hasattr(_frames, "set_code_exec_strategy"):
        strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(_frames, "skip_code"):
        _frames.skip_code(function.__code__)
    return function


def guarded(reporter: Reporter, function: Function, repeat: Function | None = None) -> Function:
    """Runs `function` out of the compiler's sight, unless `repeat` takes the call. A fault gives None."""
    name, failed, repeats = being_applied(), reporter.failed_patches, reporter.repeats

    def call(*args: Any) -> Any:
        if _is_traced_by_dynamo() or not reporter.is_active or name in failed:
            return None
        compiler = _set_eval_frame(None)
        try:
            if repeats.is_on:
                if repeat is not None and repeat(*args):
                    return None
                repeats.stop()
            with no_torch_function():
                return function(*args)
        except Exception as fault:
            reporter.fail(fault, name)
            return None
        finally:
            _set_eval_frame(compiler)

    return not_compiled(call)


def around(
    reporter: Reporter, original: Function, enter: Function, event_of: Function | None = None
) -> Function:
    """`enter(args, kwargs)` gives None, or what to call with the tracker's depth and the result.

    `event_of(args, kwargs)` gives the event that `enter` would cause, for a call that quick steps may repeat.
    """
    tracker, stack, repeats = reporter.tracker, reporter.tracker.stack, reporter.repeats
    name, failed = being_applied(), reporter.failed_patches
    interrupt = guarded(reporter, reporter.interrupt)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_traced_by_dynamo() or not reporter.is_active or name in failed:
            return original(*args, **kwargs)
        depth, leave = len(stack), None
        # `guarded`, written out twice: this runs several times a step.
        try:
            compiler = _set_eval_frame(None)
            try:
                if repeats.is_on:
                    leave = repeats.enter(event_of(args, kwargs) if event_of else None)
                if leave is None:
                    depth = tracker.depth() if stack else 0
                    with no_torch_function():
                        leave = enter(args, kwargs)
            except Exception as fault:
                reporter.fail(fault, name)
            finally:
                if compiler is not None:
                    _set_eval_frame(compiler)
            result = original(*args, **kwargs)
            if leave is not None and reporter.is_active:
                compiler = _set_eval_frame(None)
                try:
                    if repeats.is_on and event_of:  # it touches no tensor
                        leave(depth, result)
                    else:
                        with no_torch_function():
                            leave(depth, result)
                except Exception as fault:
                    reporter.fail(fault, name)
                finally:
                    if compiler is not None:
                        _set_eval_frame(compiler)
            return result
        except BaseException as error:
            try:
                stepwatch_phase = interrupt(depth, error)  # noqa: F841 (it is read from the traceback)
            except BaseException as later:  # a signal came while, say, a loader's StopIteration passed
                interrupt(depth, later)
                raise
            raise

    return not_compiled(call)


def patch(
    reporter: Reporter,
    owner: Any,
    name: str,
    enter: Function,
    *aliases: Any,
    event_of: Function | None = None,
) -> None:
    """Wraps `owner.name`, and the same function in each of `aliases`, so that it still pickles by name."""
    original = getattr(owner, name)
    wrapped = around(reporter, original, enter, event_of)
    for each in (owner, *aliases):
        if each is owner or getattr(each, name, None) is original:
            setattr(each, name, wrapped)


class _Method:
    """dill pickles `Optimizer` by value. In such a pickle, this is the method that it wraps."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._wrapper.__get__(instance, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self._wrapper.__wrapped__,), 0)


def patch_optimizer(reporter: Reporter, name: str, enter: Function) -> None:
    owner = torch.optim.Optimizer
    setattr(owner, name, _Method(around(reporter, getattr(owner, name), enter)))


def patch_virtual(reporter: Reporter, owner: type, name: str, enter: Function) -> None:
    """For a C++ method that Python classes may override.

    pybind11 tells `super().method()` from a fresh call by the calling frame's name and first argument.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(self: object, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs)

    setattr(owner, name, around(reporter, not_compiled(rename(method, name)), enter))


def rename(function: Function, name: str) -> Function:
    function.__code__ = function.__code__.replace(co_name=name)
    return function
