"""A run's files: a header, and then wire messages with their time, one a line."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Mapping

from stepwatch.runs.processes import process_id
from stepwatch.wire.lines import as_label, encode

FORMAT, VERSION = "stepwatch-run", 1
RANK_PREFIX, COMMAND_PREFIX, SUFFIX = "rank-", "command-", ".jsonl"
FOLDER_VARIABLE, COMMAND_FILE_VARIABLE = "STEPWATCH_RECORD", "STEPWATCH_COMMAND_FILE"


def is_run_file(name: str) -> bool:
    return name.startswith((RANK_PREFIX, COMMAND_PREFIX)) and name.endswith(SUFFIX)


def create(path: str, age: float = 0.0, **keys: object) -> dict[str, object]:
    """Makes a file that only this user can read, and returns the header that it starts with.

    The start is by the file system's clock, which is the one clock that a run's nodes share.
    """
    with open(path, "xb", buffering=0, opener=private) as file:
        header = {
            "format": FORMAT,
            "version": VERSION,
            "started": round(os.fstat(file.fileno()).st_mtime - age, 3),
            "uptime": round(uptime() - age, 3),
            "host": as_label(socket.gethostname()),
            "pid": os.getpid(),
            "process": process_id(os.getpid()),
            **keys,
        }
        try:
            file.write(encode(header))
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(path)
            raise
    return header


def append(path: str, data: bytes) -> None:
    """Closing the file is what shows its new lines to other nodes on NFS."""
    with open(os.open(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
        file.write(data)


def line(at: float, message: Mapping[str, object]) -> bytes:
    return encode({"at": round(at, 3), **message})


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def uptime() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
