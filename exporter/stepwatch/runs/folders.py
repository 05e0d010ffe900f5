"""Where runs are kept, how a launch gets its folder, and when old ones go."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from stepwatch.runs import format

KEPT_RUNS, KEPT_DAYS = 200, 90
PRUNED_AT_ONCE = 16
JOINING_SECONDS = 1800
_DAY = 86400
_MARK = ".prunable"  # a folder that the user named has none


class Meeting(NamedTuple):
    """How the several `stepwatch run` commands of one launch find each other."""

    key: str  # the same for all of them
    commands: int | None
    seat: str | None  # tells apart those of one host


def runs_folder(env: Mapping[str, str]) -> Path:
    if env.get("STEPWATCH_RUNS"):
        return Path(env["STEPWATCH_RUNS"]).expanduser().absolute()
    state = env.get("XDG_STATE_HOME", "")
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "stepwatch", "runs")


def start_in(folder: Path, job: str | None, seat: str | None = None) -> Path:
    """Returns the command's file."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / _command_name(seat)
    format.create(str(path), job=job)
    return path


def start_under(runs: Path, job: str | None, meeting: Meeting | None) -> Path:
    runs.mkdir(mode=0o700, parents=True, exist_ok=True)
    if meeting is None:
        stem = f"{_plain(job or 'run')}-{time.strftime('%Y%m%d-%H%M%S')}-"
        while (folder := runs / f"{stem}{os.urandom(2).hex()}").exists():
            pass  # a sweep starts many runs in one second
        path = start_in(folder, job)
    else:
        stem = f"{_plain(job or 'run')}-{zlib.crc32(os.fsencode(meeting.key)):08x}-"
        numbers = (name.removeprefix(stem) for name in os.listdir(runs) if name.startswith(stem))
        number = max((int(each) for each in numbers if each.isascii() and each.isdigit()), default=1)
        number += not _is_joinable(runs / f"{stem}{number}", meeting)
        path = start_in(runs / f"{stem}{number}", job, meeting.seat)
    (path.parent / _MARK).touch(mode=0o600)
    return path


def prune(runs: Path) -> None:
    """A folder's time moves whenever a rank merges its history, so a live run is never a day old."""
    folders = [entry for entry in os.scandir(runs) if entry.is_dir(follow_symlinks=False)]
    ages = sorted((time.time() - entry.stat().st_mtime, Path(entry.path)) for entry in folders)
    old = [
        folder
        for place, (age, folder) in enumerate(ages)
        if age > (KEPT_DAYS if place < KEPT_RUNS else 1) * _DAY and (folder / _MARK).exists()
    ]
    for folder in old[-PRUNED_AT_ONCE:]:
        with contextlib.suppress(OSError):  # another launch is at it, or the user has put files there
            remove(folder)


def withdraw(command_file: Path) -> None:
    """For a command that turned out to be no run."""
    command_file.unlink()
    if os.listdir(command_file.parent) == [_MARK]:
        remove(command_file.parent)


def remove(folder: Path) -> None:
    if (folder / _MARK).exists():
        for name in os.listdir(folder):
            if format.is_run_file(name.removesuffix(".new")):
                (folder / name).unlink()
        (folder / _MARK).unlink()
        folder.rmdir()


def _is_joinable(folder: Path, meeting: Meeting) -> bool:
    """Or is it an earlier launch's, with the same addresses?"""
    try:
        commands = sorted(name for name in os.listdir(folder) if name.startswith(format.COMMAND_PREFIX))
    except FileNotFoundError:
        return True
    if not commands:
        return True
    first = folder / commands[0]
    return (
        _command_name(meeting.seat) not in commands
        and len(commands) < (meeting.commands or len(commands) + 1)
        and time.time() - first.stat().st_mtime < JOINING_SECONDS
        and b'"type":"bye"' not in first.read_bytes()
    )


def _command_name(seat: str | None) -> str:
    host = _plain(socket.gethostname())
    return f"{format.COMMAND_PREFIX}{host}-{_plain(seat or os.urandom(4).hex())}{format.SUFFIX}"


def _plain(text: str) -> str:
    """Safe in a path, and in a command that the user copies."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip(".-")[:48] or "run"
