"""Background threads that the script cannot list, count or join, and that make no fork warn."""

from __future__ import annotations

import _thread
import contextlib
import functools
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from stepwatch.client.patches import apply, rebind

_FORK_WARNING = "This process (pid={}) is multi-threaded, use of {}() may lead to deadlocks in the child."
_IGNORE_IT = (
    "ignore",
    re.compile(r"This process \(pid=\d+\) is multi-threaded"),
    DeprecationWarning,
    None,
    0,
)
_ours: set[int] = set()
os.register_at_fork(after_in_child=_ours.clear)


class Thread:
    """`threading` never hears of it. Like a daemon thread, it does not hold up the exit."""

    def __init__(self, target: Callable[[], None]) -> None:
        self._target = target
        self._ident: int | None = None
        self._pid, self._is_put_off = 0, False
        self._begun, self._running = threading.Lock(), threading.Lock()
        self._begun.acquire()

    def start(self) -> None:
        apply("threads", hide_threads)
        self._running.acquire()
        self._pid = os.getpid()
        try:
            self._ident = _thread.start_new_thread(self._run, ())
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
            self._is_put_off = True  # Python 3.12 starts none from an exit handler, so `join` does its work
            return
        with self._begun:  # until then, it would pass for one of the script's
            pass

    def join(self, seconds: float) -> bool:
        """Returns whether it has ended. A thread of the process that this one was forked from has."""
        if self._is_put_off:
            self._is_put_off = False
            self._target()
        if self._pid != os.getpid() or self._ident is None:
            return True
        if self._ident == threading.get_ident():
            seconds = 0.0
        if has_ended := self._running.acquire(timeout=max(0.0, seconds)):
            self._running.release()
        return has_ended

    def _run(self) -> None:
        _ours.add(threading.get_ident())
        self._begun.release()
        try:
            # A signal that the script has blocked, or that should interrupt its sleep, must not land here.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            self._target()
        finally:
            stay_unlisted()
            _ours.discard(threading.get_ident())
            self._running.release()


def our_threads() -> set[int]:
    return _ours.copy()


def stay_unlisted() -> None:
    """For each turn of a thread's loop. If a finalizer ran on it and logged, `threading` lists it."""
    getattr(threading, "_active", {}).pop(threading.get_ident(), None)


@functools.cache
def hide_threads() -> None:
    rebind(sys, "_current_frames", _without_ours)
    if sys.version_info >= (3, 12):
        rebind(os, "fork", _warning_as_bare)
        rebind(os, "forkpty", _warning_as_bare)


def _without_ours(current_frames: Callable[[], dict[int, FrameType]]) -> Callable[[], dict[int, FrameType]]:
    """Scripts look up each of its threads in `threading`."""

    def frames() -> dict[int, FrameType]:
        found = current_frames()
        found[threading.get_ident()] = sys._getframe(1)
        for thread in our_threads():
            found.pop(thread, None)
        return found

    return frames


def _warning_as_bare(fork: Callable[[], Any]) -> Callable[[], Any]:
    """Python counts the kernel's threads, so we give its warning, if the script has threads of its own."""

    def fork_quietly() -> Any:
        filters: Any = warnings.filters
        filters.insert(0, _IGNORE_IT)
        parent = os.getpid()
        try:
            result = fork()
        finally:
            with contextlib.suppress(ValueError):
                filters.remove(_IGNORE_IT)
        with contextlib.suppress(OSError, DeprecationWarning):  # as Python does, if warnings are errors
            if os.getpid() == parent and len(os.listdir("/proc/self/task")) > 1 + len(_ours):
                warnings.warn(_FORK_WARNING.format(parent, fork.__name__), DeprecationWarning, stacklevel=2)
        return result

    return fork_quietly
