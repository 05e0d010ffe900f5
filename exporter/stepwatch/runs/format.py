"""A run's files: a header, and then wire messages with their time, one a line."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import time
from collections.abc import Mapping

from stepwatch.runs.processes import process_id
from stepwatch.wire.lines import as_label, encode

FORMAT, VERSION = "stepwatch-run", 1
RANK_PREFIX, COMMAND_PREFIX, SUFFIX = "rank-", "command-", ".jsonl"
FOLDER_VARIABLE, COMMAND_FILE_VARIABLE = "STEPWATCH_RECORD", "STEPWATCH_COMMAND_FILE"
# After this line the disk took no more. It reads as a pause, in which nothing is judged.
CUT_SHORT = b'{"type":"heartbeat","phase":"idle","cut_short":true}\n'
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TAIL_BYTES = 131072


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


def append_last(path: str, data: bytes) -> None:
    """For how a run ended. On a full disk it takes the place of the last steps, which needs no new block."""
    size = os.stat(path).st_size
    try:
        append(path, data)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        with open(path, "r+b", buffering=0) as file:
            end = file.seek(0, os.SEEK_END)
            start = file.seek(max(0, size - _TAIL_BYTES))
            _, *lines = file.read(size - start).splitlines(keepends=True) or [b""]
            kept, offset = data.replace(CUT_SHORT, b""), size
            while lines and (offset + len(CUT_SHORT) + len(kept) >= end or not lines[-1].endswith(b"\n")):
                offset -= len(last := lines.pop())
                if last.endswith(b"}\n") and (b'"type":"bye"' in last or b'"type":"hello"' in last):
                    kept = last + kept
            file.seek(offset)
            file.write(CUT_SHORT + kept)
            file.truncate()


def write_seconds(world_size: int) -> float:
    """Between a rank's writes. Many ranks share one file server."""
    return min(5.0, world_size / 128)


def line(at: float, message: Mapping[str, object]) -> bytes:
    return encode({"at": round(at, 3), **message})


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def uptime() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
