"""Which of a run's watchers leads. Many shared disks have no locks, and no two nodes' clocks need agree."""

import contextlib
import itertools
import os
from pathlib import Path

from stepwatch.runs import format, notes

STALE_POLLS = 12  # counted, and not timed, as a whole job may be suspended


class Lease:
    """Whoever creates the next term's file leads, and keeps changing it."""

    def __init__(self, command_file: Path, role: str) -> None:
        self._command_file, self._role = command_file, role
        self.is_held = False
        self._term = self._beats = self._unchanged = 0
        self._catch_up()
        self._seen = notes.read(self._path(self._term))
        with contextlib.suppress(OSError, KeyError):  # an earlier launch into this folder has ended
            if b'"type":"bye"' in command_file.with_name(self._seen["command"]).read_bytes():
                self._unchanged = STALE_POLLS

    def keep(self) -> bool:
        """Call it about once a second. Returns whether this watcher leads."""
        with contextlib.suppress(OSError):
            if self._catch_up():
                self.is_held, self._unchanged = False, 0
            if not self.is_held and self._is_free():
                os.close(format.private(str(self._path(self._term + 1)), os.O_CREAT | os.O_EXCL))
                self._term, self.is_held = self._term + 1, True
            if self.is_held:
                self._beats += 1
                notes.write(self._path(self._term), {"command": self._command_file.name, "beat": self._beats})
        return self.is_held

    def hand_over(self) -> None:
        self.is_held = False
        with contextlib.suppress(OSError):
            notes.write(self._path(self._term), {"is_free": True})

    def _is_free(self) -> bool:
        seen, self._seen = self._seen, notes.read(self._path(self._term))
        self._unchanged = self._unchanged + 1 if seen == self._seen else 0
        return not self._term or self._unchanged >= STALE_POLLS or "is_free" in self._seen

    def _catch_up(self) -> bool:
        before = self._term
        self._term = next(term for term in itertools.count(before) if not self._path(term + 1).exists())
        return self._term > before

    def _path(self, term: int) -> Path:
        return notes.path_of(self._command_file.parent, f"lease-{self._role}-{term}")
