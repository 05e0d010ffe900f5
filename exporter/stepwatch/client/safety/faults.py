"""Tells our own faults from what the script's signal handlers raise.

Python runs a handler between any two bytecodes of the main thread, ours included, so its exception seems to
come from our code. Every `except Exception` on that thread must let such an exception through.
"""

from __future__ import annotations

import signal
import traceback
from types import CodeType, FrameType
from typing import Any

from stepwatch.client.safety.notices import warn_once


def is_from_signal(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    # A handler may have replaced itself by now, or dropped its arguments, but rarely both.
    return any(
        frame.f_code in handlers or _was_given(frame, caller)
        for caller, frame in zip(frames, frames[1:])  # noqa: B905, RUF007
    )


class optional:
    """A block whose failure costs one measurement. With no name, it fails in silence."""

    def __init__(self, measurement: str | None = None) -> None:
        self._measurement = measurement

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if not isinstance(error, Exception) or is_from_signal(error):
            return False
        if self._measurement:
            warn_once(self._measurement, f"doing without {self._measurement}: {error!r}")
        return True


def _code_of(handler: Any) -> CodeType | None:
    if not callable(handler):
        return None
    function = getattr(handler, "func", handler)  # of a partial
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """Only a signal handler is called with the frame that it interrupts."""
    return any(
        value is caller or (type(value) is tuple and any(each is caller for each in value))
        for value in frame.f_locals.values()
    )
