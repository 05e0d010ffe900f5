"""Small files by which a live run's processes speak to each other. They are no part of its record."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from stepwatch.runs.format import private

PREFIX = ".note-"
END_ORDER, FIGURES = "end", "figures"
MAX_BYTES = 4_000_000


def path_of(folder: Path, name: str) -> Path:
    return folder / f"{PREFIX}{name}"


def about(record: Path) -> Path:
    """What a monitor sees of that rank's process."""
    return path_of(record.parent, record.stem)


def write(path: Path, keys: dict[str, Any]) -> None:
    """A reader finds the old note or the new one. Raises OSError."""
    draft = f"{path}.{os.getpid()}.new"
    with open(draft, "w", opener=private) as file:
        json.dump(keys, file)
    os.replace(draft, path)


def read(path: Path) -> dict[str, Any]:
    """Empty if there is none. Opening a file, unlike `stat`, makes NFS ask its server."""
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        if isinstance(keys := json.loads(file.read(MAX_BYTES)), dict):
            return keys
    return {}
