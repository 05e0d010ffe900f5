"""Lets a background thread have the GIL on time, so that it does not sample only where Python yields.

A thread that wakes up gets the GIL only when the trainer lets go of it, as every operator does, or else after
the switch interval of 5 ms. So that interval is lowered for the moments before a sample.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from stepwatch.client.patches import rebind

HURRIED_SECONDS = 0.0002
_get, _set = sys.getswitchinterval, sys.setswitchinterval


class _Script:
    interval: float | None = None  # what it has set, and is told


def install() -> None:
    def setting(original: Callable[[float], None]) -> Callable[[float], None]:
        def set_interval(interval: float, /) -> None:
            original(interval)
            _Script.interval = _get()

        return set_interval

    if _Script.interval is None:
        _Script.interval = _get()
        rebind(sys, "setswitchinterval", setting)
        rebind(sys, "getswitchinterval", lambda _: lambda: _Script.interval)
        os.register_at_fork(after_in_child=_restore)


def notice_seconds() -> float:
    """How long before a sample its thread must begin to hurry."""
    return 0.0 if _Script.interval is None else 1.1 * _Script.interval


@contextlib.contextmanager
def hurried() -> Iterator[None]:
    if _Script.interval is not None:
        _set(min(HURRIED_SECONDS, _Script.interval))
    try:
        yield
    finally:
        _restore()


def _restore() -> None:
    if _Script.interval is not None:
        _set(_Script.interval + 1e-7)  # Python rounds it down to a microsecond
