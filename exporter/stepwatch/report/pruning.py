"""Which runs `stepwatch prune` may delete."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from stepwatch.report.files import UnreadableRunError, read_folder
from stepwatch.report.outcome import latest_attempts
from stepwatch.runs import folders

SUSPENSION_SECONDS = 7 * 86400


class OldRun(NamedTuple):
    age_seconds: float  # since any of its files was last written
    size_bytes: int
    why_kept: str | None


def old_run(path: Path, older_than_seconds: float) -> OldRun | None:
    """None for a newer run, and for anything that is no run. Raises OSError."""
    if path.is_symlink() or not path.is_dir():
        return None
    entries = list(os.scandir(path))
    ours = [entry for entry in entries if folders.is_own_file(entry)]
    records = [entry.stat() for entry in ours if entry.name != folders.MARK]
    if not records or (age := time.time() - max(each.st_mtime for each in records)) <= older_than_seconds:
        return None
    if not any(entry.name == folders.MARK for entry in ours):
        why: str | None = f"it has no {folders.MARK} file"
    elif others := sorted(entry.name for entry in entries if entry not in ours):
        why = f"it holds {others[0]}, which stepwatch did not record"
    else:
        why = _why_not_ended(path, age)
    return OldRun(age, sum(each.st_size for each in records), why)


def _why_not_ended(path: Path, age: float) -> str | None:
    try:
        folder = read_folder(path, ends_only=True)
    except UnreadableRunError:
        return "it cannot be read, so it may still be running"
    if any(file.is_live for file in folder.ranks + folder.commands):
        return "it is still running"
    if age < SUSPENSION_SECONDS and any(file.may_be_frozen for file in latest_attempts(folder)):
        return "a rank on another machine has not ended, and may only be suspended"
    return None
