"""Notices a SIGTERM or Ctrl-C that the script handles, and leaves its handlers as they are."""

from __future__ import annotations

import contextlib
import os
import signal
import threading

STEPS_AFTER_SIGNAL = 10  # a script that trains on for longer was not ended by it


class TerminationWatcher:
    def __init__(self) -> None:
        self._wake_up: tuple[int, int] | None = None
        self._handled: tuple[str, int] | None = None  # the signal, and the steps before it

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            self._wake_up = reader, writer
            if (earlier := signal.set_wakeup_fd(writer, warn_on_full_buffer=False)) != -1:
                signal.set_wakeup_fd(earlier)

    def handled_signal(self, steps: int) -> str | None:
        """Call it often: a signal is dated by the first call after it."""
        with contextlib.suppress(OSError):
            for number in os.read(self._wake_up[0], 4096) if self._wake_up else b"":
                if number in (signal.SIGTERM, signal.SIGINT):
                    self._handled = signal.Signals(number).name, steps
        return self._handled[0] if self._handled and steps - self._handled[1] <= STEPS_AFTER_SIGNAL else None

    def abandon(self) -> None:
        """In a forked child, whose signals are not its parent's."""
        if self._wake_up and (current := signal.set_wakeup_fd(-1)) not in (-1, self._wake_up[1]):
            signal.set_wakeup_fd(current)
        self._wake_up = None
