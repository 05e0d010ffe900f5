"""What a monitor can tell of a rank that stands still. The rank's own record cannot: it may be frozen."""

from __future__ import annotations

import contextlib
import os
import struct
import time
from pathlib import Path

from stepwatch.client.exit.monitor_link import PULSE, PULSE_AT
from stepwatch.runs.processes import children_of, is_stopped, stat_fields

LOOK_SECONDS = 1.5
STILL_SECONDS = 2.0
BUSY_BYTES = 16384  # between two looks; more than a loop prints that only says that it is still trying


class Vitals:
    def __init__(self) -> None:
        self.state: str | None = None  # stopped, saving, busy or frozen, once two looks in a row agree
        self._seen: str | None = None
        self._in_disk_wait: set[int] = set()
        self._bytes: int | None = None

    def look(self, pid: int, page: int) -> None:
        seen = None
        with contextlib.suppress(OSError, struct.error):  # it has left no pulse yet
            seen = self._see(pid, *PULSE.unpack(os.pread(page, PULSE.size, PULSE_AT)))
        self.state, self._seen = seen if seen == self._seen else None, seen

    def _see(self, pid: int, at: float, still_seconds: float, is_saving: bool) -> str | None:
        is_silent = time.monotonic() - at > STILL_SECONDS
        if not is_silent and (is_saving or still_seconds < STILL_SECONDS):
            self._in_disk_wait, self._bytes = set(), None
            return None
        if is_stopped(pid):
            return "stopped"
        return "saving" if is_saving else "busy" if self._uses_disk(pid) else "frozen" if is_silent else None

    def _uses_disk(self, pid: int) -> bool:
        """Its loader's workers count too. The bytes are main threads', as others write our own records."""
        waiting, moved, processes = set(), 0, [pid]
        for process in processes:
            with contextlib.suppress(OSError):
                processes += children_of(process)
                threads = map(int, os.listdir(f"/proc/{process}/task"))
                waiting |= {thread for thread in threads if stat_fields(thread)[0] == "D"}
                counts = Path(f"/proc/{process}/task/{process}/io").read_text().split()
                moved += int(counts[1]) + int(counts[3])
        has_moved = self._bytes is not None and moved - self._bytes > BUSY_BYTES
        still_waits, self._in_disk_wait, self._bytes = waiting & self._in_disk_wait, waiting, moved
        return has_moved or bool(still_waits)
