"""Where runs are kept, and how a launch gets its folder."""

from __future__ import annotations

import os
import re
import socket
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch.runs import format, notes

JOINING_SECONDS = 1800
MARK = ".prunable"  # a folder that the user named has none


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


def start_in(folder: Path, header: Mapping[str, Any], seat: str | None = None) -> Path:
    """Returns the command's file."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / _command_name(seat)
    format.create(str(path), **header)
    return path


def start_under(runs: Path, name: str, header: Mapping[str, Any], meeting: Meeting | None) -> Path:
    runs.mkdir(mode=0o700, parents=True, exist_ok=True)
    if meeting is None:
        stem = f"{_plain(name)}-{time.strftime('%Y%m%d-%H%M%S')}-"
        while (folder := runs / f"{stem}{os.urandom(2).hex()}").exists():
            pass  # a sweep starts many runs in one second
        path = start_in(folder, header)
    else:
        stem = f"{_plain(name)}-{zlib.crc32(os.fsencode(meeting.key)):08x}-"
        numbers = (each.removeprefix(stem) for each in os.listdir(runs) if each.startswith(stem))
        number = max((int(each) for each in numbers if each.isascii() and each.isdigit()), default=1)
        number += not _is_joinable(runs / f"{stem}{number}", meeting)
        path = start_in(runs / f"{stem}{number}", header, meeting.seat)
    (path.parent / MARK).touch(mode=0o600)
    return path


def withdraw(command_file: Path) -> None:
    """For a command that turned out to be no run."""
    command_file.unlink()
    if os.listdir(command_file.parent) == [MARK]:
        remove(command_file.parent)


def is_own_file(entry: os.DirEntry[str]) -> bool:
    name = entry.name.removesuffix(".new")  # as a rank drafts its merged history
    is_ours = entry.name == MARK or format.is_run_file(name) or name.startswith(notes.PREFIX)
    return is_ours and entry.is_file(follow_symlinks=False)


def remove(folder: Path) -> None:
    """The mark goes last, so that a removal which fails can be tried again."""
    for entry in list(os.scandir(folder)):
        if is_own_file(entry) and entry.name != MARK:
            os.unlink(entry.path)
    (folder / MARK).unlink()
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
