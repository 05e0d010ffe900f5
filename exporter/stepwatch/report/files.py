"""Reads a run's folder. What is damaged, foreign or too new becomes a problem, and the rest is still read."""

import contextlib
import functools
import os
import stat
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from stepwatch.engine.ending import ExitEvidence
from stepwatch.report.trials import name_trials
from stepwatch.runs import format
from stepwatch.runs.processes import state_of
from stepwatch.status.report import EndedFor
from stepwatch.views.words import counted, size
from stepwatch.wire import limits
from stepwatch.wire.messages import Bye, Heartbeat, Hello, Message, RefusedError, Seconds, Step, Text, decode

MAX_FILES, MAX_RANKS, MAX_RUN_BYTES = 65536, 16384, 16_000_000_000
BLOCK_BYTES = 16384
MAX_FILE_BYTES = 64_000_000
MAX_NAMED_FILES = 3
HEAD_BYTES = 65536  # enough for the first numbered step
TAIL_BYTES = 65536  # enough for a goodbye with its stack
LIVE_SECONDS = 30.0  # since another machine last wrote a file

UnixTime = Annotated[float, Meta(ge=0, le=1e10)]


class UnreadableRunError(Exception):
    pass


class _Kind(Struct):
    format: object = None
    version: object = None


class Header(Struct):
    started: UnixTime
    uptime: float | None = None
    host: Text | None = None
    pid: Annotated[int, Meta(ge=1)] | None = None
    process: Text | None = None
    job: str | None = None
    merged_until: Seconds = 0.0
    merged_seconds: Seconds = 0.0
    limits: dict[str, Any] | None = None


class _Stamp(Struct, gc=False):
    at: Seconds | None = None
    uptime: float | None = None  # in place of `at`, from outside the process


class _Order(Struct):
    ended_for: EndedFor


decode_stamp = msgspec.json.Decoder(_Stamp).decode


@dataclass(eq=False)
class RunFile:
    """One attempt of a rank, or one command."""

    name: str
    header: Header
    body: bytes
    age: float  # since it was last written, unless it has a bye
    started: float  # moved, once clocks are aligned
    length: float = 0.0  # seconds up to its last line
    hello: Hello | None = None
    evidence: ExitEvidence = field(default_factory=ExitEvidence)  # in seconds since the start
    is_live: bool = False
    is_stopped: bool = False
    may_be_frozen: bool = False  # silent, on a machine whose processes we cannot see
    is_cut_short: bool = False  # by a full disk
    ended_for: EndedFor | None = None  # of a command that `--end-on` ended
    bad_lines: int = 0
    packed: list[bytes] = field(default_factory=list)  # compressed blocks of lines, which follow `body`

    @property
    def bye(self) -> Bye | None:
        return self.evidence.bye

    @property
    def ended(self) -> float:
        return self.started + self.length

    def pack(self) -> None:
        """A large run's text would not fit in memory, and a live rank rewrites its file meanwhile."""
        whole, start = self.body, self.body.find(b"\n") + 1 or len(self.body)
        self.body = whole[:start]
        while start < len(whole):
            end = whole.find(b"\n", start + BLOCK_BYTES) + 1 or len(whole)
            self.packed.append(zlib.compress(whole[start:end], 1))
            start = end

    def messages(self) -> Iterator[tuple[float, Message]]:
        """Each with its seconds since the start, which never go back."""
        at, bad_lines, body, start = 0.0, 0, self.body, 0
        blocks = map(zlib.decompress, self.packed)
        while start < len(body):
            end = body.find(b"\n", start)
            if end + 1 == len(body):
                body, start, end = body[start:] + next(blocks, b""), 0, end - start
            end = len(body) if end < 0 else end
            line, start = body[start:end], end + 1
            if not line.strip():
                continue
            try:
                message, stamp = decode(line), decode_stamp(line)
            except (RefusedError, msgspec.DecodeError):
                # A kill can tear the last line, and the monitor may then have put a goodbye after it.
                bad_lines += end < len(body) and not body.startswith(
                    (b'{"type":"bye"', format.CUT_SHORT), start
                )
                continue
            if stamp.at is not None:
                at = max(at, stamp.at)
            elif stamp.uptime is not None and self.header.uptime is not None:
                at = min(max(at, stamp.uptime - self.header.uptime), limits.MAX_SECONDS)
            yield at, message
        self.bad_lines = bad_lines


@dataclass
class RunFolder:
    path: Path
    ranks: list[RunFile] = field(default_factory=list)
    commands: list[RunFile] = field(default_factory=list)
    _skipped: dict[str, list[str]] = field(default_factory=dict)  # files, by what is wrong with them

    def skip(self, name: str, why: str) -> None:
        self._skipped.setdefault(why, []).append(name)

    @property
    def problems(self) -> list[str]:
        found = [f"Left out {_named(names)}: {why}." for why, names in self._skipped.items()]
        if cut := [file.name for file in self.ranks if file.is_cut_short]:
            found.append(
                f"The record is cut short, so counts are too low: the disk took no more of {_named(cut)}."
            )
        if damaged := Counter({file.name: file.bad_lines for file in self.ranks if file.bad_lines}):
            lines = counted(damaged.total(), "damaged line")
            found.append(f"Skipped {lines} of {_named(list(damaged))}, so counts may be too low.")
        return found


def read_folder(path: Path, ends_only: bool = False) -> RunFolder:
    """Raises UnreadableRunError if nothing in it can be read."""
    try:
        names = sorted(filter(format.is_run_file, os.listdir(path)))
    except OSError as error:
        raise UnreadableRunError(f"cannot read {path}: {error.strerror}") from None
    if not names:
        raise UnreadableRunError(f"{path} is not a run's folder: it has no rank-*.jsonl or command-*.jsonl")
    if not ends_only:
        _refuse_if_too_large(path, names)
    folder, now = RunFolder(path), functools.cache(lambda: _time_on(path))
    for place, name in enumerate(names):
        try:
            if place >= MAX_FILES:
                raise UnreadableRunError(f"a run may have {MAX_FILES:,} files")
            file = _read_file(path / name, ends_only, now)
        except (UnreadableRunError, OSError) as error:
            folder.skip(name, str(getattr(error, "strerror", error)))
        else:
            if not ends_only:
                file.pack()
            (folder.ranks if name.startswith(format.RANK_PREFIX) else folder.commands).append(file)
    if not folder.ranks and not folder.commands:
        raise UnreadableRunError(f"nothing in {path} can be read. {' '.join(folder.problems)}")
    name_trials(folder.ranks)
    return folder


def _time_on(folder: Path) -> float:
    """By the clock that dates its files. This machine's may differ, and a silence would read as a hang."""
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as probe:
        return os.fstat(probe.fileno()).st_mtime
    return time.time()


def _read_file(path: Path, ends_only: bool, now: Callable[[], float]) -> RunFile:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:  # a pipe must not hang us
        status = os.fstat(opened.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            raise UnreadableRunError(f"a record is a plain file of at most {MAX_FILE_BYTES // 10**6} MB")
        header = parse_header(opened.readline(limits.MAX_LINE_BYTES))
        if ends_only:
            body = b"".join(opened.readlines(HEAD_BYTES))
            opened.seek(max(opened.tell(), status.st_size - TAIL_BYTES))
            body += opened.read(MAX_FILE_BYTES)
        else:
            body = opened.read(MAX_FILE_BYTES)
    file = RunFile(path.name, header, body, 0.0, header.started)
    _read_ends(file)
    if file.hello is None and path.name.startswith(format.RANK_PREFIX):
        raise UnreadableRunError("no line says which rank it is")
    if file.bye is None:
        file.age = max(0.0, now() - status.st_mtime)
        state = state_of(header.pid, header.process) if header.pid else None
        file.is_live = file.age < LIVE_SECONDS if state is None else state != "gone"
        file.is_stopped, file.may_be_frozen = state == "stopped", state is None
    return file


def _read_ends(file: RunFile) -> None:
    whole = file.body
    file.hello = next((message for _, message in file.messages() if isinstance(message, Hello)), None)
    file.body = whole[whole.rfind(b"\n", 0, max(0, len(whole) - TAIL_BYTES)) + 1 :]
    for at, message in file.messages():
        file.length = at
        if isinstance(message, Heartbeat) and not message.last:
            file.evidence.hear(message, at)
        elif isinstance(message, Step) and message.steps:
            file.evidence.hear_step(at)
        elif isinstance(message, Bye):
            file.evidence.hear_bye(message)
    file.is_cut_short, file.body = format.CUT_SHORT in file.body, whole
    for line in whole.splitlines() if file.name.startswith(format.COMMAND_PREFIX) else ():
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            file.ended_for = msgspec.json.decode(line, type=_Order).ended_for


def _refuse_if_too_large(path: Path, names: list[str]) -> None:
    """Before any file is read. A report of some ranks would be wrong about the job."""
    ranks = {name.split("-")[1] for name in names if name.startswith(format.RANK_PREFIX)}
    for count, most, noun in ((len(ranks), MAX_RANKS, "ranks"), (len(names), MAX_FILES, "files")):
        if count > most:
            raise UnreadableRunError(f"{path} has {count:,} {noun}, and a report reads up to {most:,}")
    if (total := sum(_readable_bytes(path / name) for name in names)) > MAX_RUN_BYTES:
        raise UnreadableRunError(
            f"{path} holds {size(total)}, and a report reads up to {size(MAX_RUN_BYTES)}"
        )


def _readable_bytes(path: Path) -> int:
    try:
        count = path.stat().st_size
    except OSError:  # reading it will say why
        return 0
    return count if count <= MAX_FILE_BYTES else 0


def parse_header(line: bytes) -> Header:
    line = line.removeprefix(b"\xef\xbb\xbf")
    try:
        kind = msgspec.json.decode(line, type=_Kind)
        if kind.format != format.FORMAT:
            raise UnreadableRunError("it is not a stepwatch record")
        if isinstance(kind.version, int) and kind.version > format.VERSION:
            raise UnreadableRunError(
                f"it is in format version {kind.version}, and this stepwatch reads up to {format.VERSION}, "
                "so upgrade stepwatch"
            )
        return msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise UnreadableRunError("its first line is damaged, or it is not a stepwatch record") from None


def _named(names: list[str]) -> str:
    more = len(names) - MAX_NAMED_FILES
    return ", ".join(names[:MAX_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")
