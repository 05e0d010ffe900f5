"""This process's control group."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from pathlib import Path

from stepwatch.client.safety.descriptors import kernel_file

ROOT = Path("/sys/fs/cgroup")
RECENT_READINGS = 10
_OOM_KILLS = re.compile(r"^oom_kill (\d+)", re.MULTILINE)


def folders_of(controller: str) -> list[Path]:
    """The innermost first, and then those above it, whose limits apply too."""
    with contextlib.suppress(OSError):
        entries = [line.split(":", 2) for line in kernel_file("/proc/self/cgroup").splitlines()]
        # Version 1 has a tree for each controller, and version 2 one line that names none.
        for _, controllers, path in sorted(entries, key=lambda entry: not entry[1]):
            if not controllers or controller in controllers.split(","):
                top, parts = ROOT / controllers, Path(path).parts[1:]
                # A container may see only its own part of the tree, at the top.
                folders = [top.joinpath(*parts[:depth]) for depth in range(len(parts), -1, -1)]
                return [folder for folder in folders if folder.is_dir()]
    return []


class OomKills:
    """The processes of a group that the kernel has just killed for want of memory."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._counts: deque[int] = deque(maxlen=RECENT_READINGS)
        self.recent()

    def recent(self) -> int:
        """Call it once a second."""
        if not self.file or not (count := _OOM_KILLS.search(kernel_file(self.file))):
            return 0
        self._counts.append(int(count[1]))
        return self._counts[-1] - self._counts[0]


def oom_file() -> str:
    """Where the kernel counts them for this process's group, or nothing."""
    files = (
        folder / name for folder in folders_of("memory") for name in ("memory.events", "memory.oom_control")
    )
    return next((str(file) for file in files if _OOM_KILLS.search(kernel_file(file))), "")
