"""What a process can tell of its own exit status, which Python does not give to exit handlers."""

from __future__ import annotations

import _sitebuiltins
import dis
import functools
import sys
import threading
import traceback
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from stepwatch.client.patches import rebind
from stepwatch.client.sampling.stacks import outermost_frame


class Exit(NamedTuple):
    error: BaseException | None = None  # what ends the process
    code: int | None = None
    is_known: bool = True  # false after a `raise SystemExit`, whose code Python shows to nobody

    @property
    def is_clean(self) -> bool:
        return self.is_known and not self.code and (self.error is None or isinstance(self.error, SystemExit))


class _Seen:
    outermost: FrameType | None = None  # of the script
    exit: Exit | None = None


def watch_exit() -> None:
    """Call it again once the script runs, as the first call may come from Python's own start."""
    _wrap_exit_functions()
    frame = outermost_frame(threading.main_thread().ident)
    if frame is not None and frame.f_globals.get("__name__") in ("__main__", "runpy"):
        _Seen.outermost = frame


def exit_of(error: BaseException | None) -> Exit:
    if not isinstance(error, SystemExit):
        return Exit(error)
    code = error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)
    # A script that logs an error and exits, as torch.multiprocessing and Hydra do, has failed of that error.
    cause = None if isinstance(error.__context__, SystemExit) else error.__context__
    return Exit(cause if code and cause is not None else error, code)


def final_exit() -> Exit:
    """For exit handlers. A multiprocessing worker runs them while its error still passes."""
    passing = sys.exc_info()[1]
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if _Seen.exit is None or passing is not None:
        error = uncaught if passing is None else passing
        is_known = error is not None or _has_returned(_Seen.outermost) or _is_in_finished_worker()
        _Seen.exit = exit_of(error) if is_known else Exit(is_known=False)
    _Seen.outermost = None  # it would keep the script's globals from being finalized as they are bare
    return _Seen.exit


def _has_returned(frame: FrameType | None) -> bool:
    return frame is not None and not hasattr(sys, "ps1") and _last_step(frame).startswith("RETURN_")


def _last_step(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _runs_a_worker(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__") == "multiprocessing.process"


def _is_in_finished_worker() -> bool:
    """Before Python 3.12.4, multiprocessing calls them from the `finally` around a worker's function."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return any(frame.f_code.co_name == "_exit_function" and _runs_a_worker(frame.f_back) for frame in frames)


class _Attributes(dict):  # type: ignore[type-arg]
    """The `__dict__` of a SystemExit. One that ends the process is let go by Python or by multiprocessing."""

    __slots__ = ("exit", "stack")
    exit: Exit
    stack: list[tuple[FrameType, int]]  # where each caller of `sys.exit` stood

    def __del__(self) -> None:
        holder = sys._getframe().f_back
        is_scripts = any(frame is _Seen.outermost for frame, _ in self.stack)  # no thread's or exit handler's
        if _Seen.exit is None and is_scripts and (holder is None or _runs_a_worker(holder)):
            # A caller that has moved on caught it, and may have raised another or changed its code.
            moved = {_last_step(each) for each, at in self.stack if each.f_lasti != at and each is not holder}
            _Seen.exit = Exit(is_known=False) if moved - {"RERAISE"} and self.exit.is_clean else self.exit

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _noted_exit(*status: object) -> SystemExit:
    twin, error, attributes = SystemExit(*status), SystemExit(*status), _Attributes()
    twin.__context__ = sys.exc_info()[1]
    attributes.exit = exit_of(twin)
    attributes.stack = [(frame, frame.f_lasti) for frame, _ in traceback.walk_stack(sys._getframe())][2:]
    error.__dict__ = attributes
    return error


def _exit(status: object = None, /) -> NoReturn:
    raise _noted_exit() if status is None else _noted_exit(status)


def _noting_a_workers_error(print_exc: Any) -> Any:
    """Since Python 3.12.4, multiprocessing prints it and forgets it before any exit handler runs."""

    def print_and_note(*args: Any, **kwargs: Any) -> None:
        if _runs_a_worker(sys._getframe().f_back):
            _Seen.exit = Exit(sys.exc_info()[1], 1)
        print_exc(*args, **kwargs)

    return print_and_note


@functools.cache
def _wrap_exit_functions() -> None:
    rebind(traceback, "print_exc", _noting_a_workers_error)
    rebind(sys, "exit", lambda _: _exit)
    vars(_sitebuiltins)["SystemExit"] = _noted_exit  # which `exit` and `quit` call
