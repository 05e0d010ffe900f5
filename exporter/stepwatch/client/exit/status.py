"""What a process can tell of its own exit status, which Python does not give to exit handlers."""

from __future__ import annotations

import _sitebuiltins
import dis
import functools
import sys
import threading
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from stepwatch.client.patches import rebind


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
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and frame.f_back is not None:
        frame = frame.f_back
    if frame is not None and frame.f_globals.get("__name__") in ("__main__", "runpy"):
        _Seen.outermost = frame


def exit_of(error: BaseException | None) -> Exit:
    if not isinstance(error, SystemExit):
        return Exit(error)
    code = error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)
    # A script that logs an error and exits, as torch.multiprocessing and Hydra do, has failed of that error.
    return Exit(error.__context__ if code and error.__context__ is not None else error, code)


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
    if frame is None or hasattr(sys, "ps1"):
        return False
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")


def _is_in_finished_worker() -> bool:
    """Before Python 3.12.4, multiprocessing calls them from the `finally` around a worker's function."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_exit_function":
        frame = frame.f_back
    return bool(frame and frame.f_back and frame.f_back.f_code.co_name == "_bootstrap")


class _Attributes(dict):  # type: ignore[type-arg]
    """The `__dict__` of a SystemExit. One that nobody caught is let go with no frame left on the stack."""

    __slots__ = ("exit", "thread")
    exit: Exit
    thread: int

    def __del__(self) -> None:
        if sys._getframe().f_back is None and self.thread == threading.main_thread().ident:
            _Seen.exit = self.exit

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _noted_exit(*status: object) -> SystemExit:
    twin, error, attributes = SystemExit(*status), SystemExit(*status), _Attributes()
    twin.__context__ = sys.exc_info()[1]
    attributes.exit, attributes.thread = exit_of(twin), threading.get_ident()
    error.__dict__ = attributes
    return error


def _exit(status: object = None, /) -> NoReturn:
    raise _noted_exit() if status is None else _noted_exit(status)


@functools.cache
def _wrap_exit_functions() -> None:
    rebind(sys, "exit", lambda _: _exit)
    vars(_sitebuiltins)["SystemExit"] = _noted_exit  # which `exit` and `quit` call
