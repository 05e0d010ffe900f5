"""Says once that the runs have grown large, as nothing deletes them unasked."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

MANY_RUNS, MANY_BYTES = 200, 10**9
COUNTING_SECONDS = 0.02  # a launch waits for it
_TOLD = ".told-of-size"


def notice(runs: Path) -> str | None:
    """Only the first caller to find them large gets it, also among a launch's nodes."""
    with contextlib.suppress(OSError):
        if not (runs / _TOLD).exists() and (extent := _large_extent(runs)):
            (runs / _TOLD).touch(mode=0o600, exist_ok=False)
            return f"{runs} holds {extent}. To delete the old ones, run: stepwatch prune --older-than 90d"
    return None


def notice_again(runs: Path) -> None:
    """Once they are small again."""
    with contextlib.suppress(OSError):
        if not _large_extent(runs):
            (runs / _TOLD).unlink()


def _large_extent(runs: Path) -> str | None:
    """What cannot be counted in time is left out, so a slow disk is judged by the number of runs alone."""
    deadline, total = time.monotonic() + COUNTING_SECONDS, 0
    folders = [entry.path for entry in os.scandir(runs) if entry.is_dir(follow_symlinks=False)]
    if len(folders) > MANY_RUNS:
        return f"{len(folders):,} runs"
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as files:
            for file in files:
                total += file.stat(follow_symlinks=False).st_size
                if total > MANY_BYTES:
                    return f"over {MANY_BYTES / 1e9:g} GB of runs"
                if time.monotonic() > deadline:
                    return None
    return None
