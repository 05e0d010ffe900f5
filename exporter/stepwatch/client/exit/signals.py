"""Notices each SIGTERM or Ctrl-C that a Python handler gets. The script still sees its own handlers."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import os
import re
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import repeat
from operator import itemgetter, methodcaller
from typing import Any

from stepwatch.client.patches import rebind
from stepwatch.client.safety.descriptors import kernel_file
from stepwatch.wire.limits import GRACE_SECONDS

STEPS_AFTER_SIGNAL = 10  # a script that trains on for longer was not ended by it
_WATCHED = (signal.SIGINT, signal.SIGTERM)
_get_handler, _set_handler = _signal.getsignal, _signal.signal
_arrivals: dict[int, deque[float]] = {number: deque(maxlen=1) for number in _WATCHED}
for _last in _arrivals.values():
    os.register_at_fork(after_in_child=_last.clear)


before_dying: list[Callable[[], None]] = []  # when a handler is about to raise its SIGTERM again
_for_the_job: deque[float] = deque(maxlen=1)  # which this process may never get


def note_sigterm_for_the_job() -> None:
    _for_the_job.append(time.monotonic())


def is_in_grace() -> bool:
    """Whether a scheduler may be about to kill this process, however many steps it has made since."""
    return any(
        time.monotonic() - at < GRACE_SECONDS
        for at in (*_arrivals[signal.SIGTERM].copy(), *_for_the_job.copy())
    )


class HandledSignals:
    def __init__(self) -> None:
        self._at, self._name, self._steps_before = time.monotonic(), "", 0

    def ending_signal(self, steps: int) -> str | None:
        """Call it often: a signal is dated by the first call after it."""
        for number, last in _arrivals.items():
            if last and last[0] > self._at:
                self._at, self._name, self._steps_before = last[0], signal.Signals(number).name, steps
        return self._name if self._name and steps - self._steps_before <= STEPS_AFTER_SIGNAL else None


@functools.cache
def watch_handlers() -> None:
    """`signal`'s own functions call these two, however the script has imported them."""
    rebind(_signal, "getsignal", lambda _: lambda number, /: _own(_get_handler(number)))
    rebind(_signal, "signal", lambda _: _set_watched)
    if threading.current_thread() is not threading.main_thread():
        return
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(512)
    for number in _WATCHED:
        if callable(handler := _get_handler(number)):
            sigaction(number, None, action)  # a C library may have put its own handler in front
            _set_watched(number, handler)
            sigaction(number, action, None)


def watch_dropped_sigterm() -> None:
    """The kernel drops a signal for a container's first process, unless that has a handler."""
    if os.getpid() != 1 or threading.current_thread() is not threading.main_thread():
        return
    masks = re.findall(r"^Sig(?:Ign|Cgt):\s*(\w+)", kernel_file("/proc/self/status"), re.MULTILINE)
    if any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks):
        return
    does_nothing = _watched(signal.SIGTERM, _signal.SIG_DFL, slice)
    _set_handler(signal.SIGTERM, does_nothing)
    signal.siginterrupt(signal.SIGTERM, False)
    masks_before: dict[int, Any] = {}

    # A forked child must die of it, even before it has dropped the handler.
    def before_fork() -> None:
        masks_before[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork() -> None:
        if os.getpid() != 1 and _get_handler(signal.SIGTERM) is does_nothing:
            _set_handler(signal.SIGTERM, _signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, masks_before.pop(threading.get_ident()))

    os.register_at_fork(before=before_fork, after_in_parent=after_fork, after_in_child=after_fork)


class _Watched:
    own: object
    note: Callable[[], Callable[..., object]]  # gives what to call
    # Looking this up notes the time, in built-in code, so that no frame of ours is in a traceback.
    __call__ = property(methodcaller("note"))


def _watched(number: int, own: object, call: Callable[..., object]) -> _Watched:
    handler, notes = _Watched(), map(_arrivals[number].append, iter(time.monotonic, None))
    handler.own, handler.note = own, partial(next, map(itemgetter(1), zip(notes, repeat(call))))
    return handler


def _set_watched(number: int, handler: object, /) -> object:
    if number in _WATCHED and callable(handler):
        handler = _watched(number, handler, handler)
    elif number == signal.SIGTERM and handler == _signal.SIG_DFL and is_in_grace():
        for tell in before_dying:
            tell()
    return _own(_set_handler(number, handler))


def _own(handler: Any) -> object:
    return handler.own if type(handler) is _Watched else handler
