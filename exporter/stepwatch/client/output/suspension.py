"""Tells, once the process goes on, that it had been stopped."""

from __future__ import annotations

import resource
import sys

LEAST_SECONDS = 3.0


class SuspensionWatcher:
    """For one thread. While another holds the GIL it is silent too, but keeps waking up to ask for it."""

    def __init__(self) -> None:
        self._last: tuple[float, int] | None = None

    def stopped_since(self, now: float) -> float | None:
        """Call it about once a second. Returns the time of the call before, if it was stopped in between."""
        sleeps = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw
        last, self._last = self._last, (now, sleeps)
        if last is None or now - last[0] < LEAST_SECONDS:
            return None
        sleeps_for_the_gil = (now - last[0]) / sys.getswitchinterval()
        return last[0] if 0 < sleeps - last[1] < sleeps_for_the_gil / 10 else None  # a sandbox may count none
