"""This process's control group."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


def folders_of(controller: str) -> list[Path]:
    """The innermost first, and then those above it, whose limits apply too."""
    with contextlib.suppress(OSError):
        entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text("latin-1").splitlines()]
        # Version 1 has a tree for each controller, and version 2 one line that names none.
        for _, controllers, path in sorted(entries, key=lambda entry: not entry[1]):
            if not controllers or controller in controllers.split(","):
                top, parts = ROOT / controllers, Path(path).parts[1:]
                # A container may see only its own part of the tree, at the top.
                folders = [top.joinpath(*parts[:depth]) for depth in range(len(parts), -1, -1)]
                return [folder for folder in folders if folder.is_dir()]
    return []


def oom_file() -> str:
    """Where the kernel counts the group's processes that it killed for want of memory, or nothing."""
    files = (
        folder / name for folder in folders_of("memory") for name in ("memory.events", "memory.oom_control")
    )
    return next((str(file) for file in files if oom_kills(str(file)) is not None), "")


def oom_kills(file: str) -> int | None:
    with contextlib.suppress(OSError), open(file, encoding="latin-1") as opened:
        if count := re.search(r"^oom_kill (\d+)", opened.read(4096), re.MULTILINE):
            return int(count[1])
    return None
