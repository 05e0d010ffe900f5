"""Keeps a rank's history in the run's folder.

The sending thread hands it messages, and a thread of its own writes them. So a disk that hangs stops nothing
but that thread. After a failed write the history is still in memory, and is written whole later.
"""

from __future__ import annotations

import contextlib
import errno
import os
import queue
import time
from collections.abc import Mapping

from stepwatch.client.identity import is_first_on_node
from stepwatch.client.output.history import History, Line
from stepwatch.client.output.suspension import SuspensionWatcher
from stepwatch.client.record import StepRecord
from stepwatch.client.safety.descriptors import Descriptor
from stepwatch.client.safety.notices import warn_once
from stepwatch.client.safety.threads import Thread, stay_unlisted
from stepwatch.runs import format
from stepwatch.wire.limits import VERSION, WARM_UP_STEPS
from stepwatch.wire.lines import encode

HUNG_SECONDS = 60.0
RETRY_SECONDS = 30.0
MAX_WAITING_LINES = 8192


class Recorder:
    def __init__(self, folder: str, identity: Mapping[str, object]) -> None:
        name = f"{format.RANK_PREFIX}{identity['rank']}-{identity['attempt']}{format.SUFFIX}"
        self.path = os.path.join(folder, name)
        world_size = identity["world_size"] if isinstance(identity["world_size"], int) else 1
        self._history = History(world_size)
        self._write_seconds = format.write_seconds(world_size)
        self._started_at = time.monotonic()
        self._announced: Mapping[str, object] | None = None
        self._sum, self._sum_began_at, self._steps = StepRecord(), 0.0, 0
        self._gathered: list[Line] = []
        self._handed_at = self._waiting_lines = 0.0
        self._batches: queue.SimpleQueue[list[Line]] = queue.SimpleQueue()
        self._batches_handed = self._batches_done = 0
        self._header: dict[str, object] | None = None
        self._file: Descriptor | None = None
        self._retry_at: float | None = None
        self._busy_since: float | None = None
        self._has_given_up = False
        self._suspensions = SuspensionWatcher()
        self._thread = Thread(self._run)

    def start(self) -> None:
        self._thread.start()

    def hello(self, identity: Mapping[str, object]) -> None:
        if identity is not self._announced:
            self._announced = identity
            self._add({"type": "hello", "v": VERSION, **identity})

    def step(self, record: StepRecord) -> None:
        """Quick steps share a line: a hundredth of the run so far, and at most a second."""
        now = time.monotonic() - self._started_at
        if not (record.seconds and record.steps):  # what was never finished must not dilute the others
            self._end_line()
        if self._sum.is_empty:
            self._sum_began_at = now
        self._sum.merge(record)
        if self._steps < WARM_UP_STEPS or self._sum.seconds >= _line_seconds(now):
            self._end_line()
        self._steps += record.steps

    def heartbeat(self, message: Mapping[str, object]) -> None:
        self._add(message)

    @property
    def lags(self) -> bool:
        return self._batches_done < self._batches_handed

    def flush(self, at_once: bool = False) -> None:
        now = time.monotonic() - self._started_at
        if at_once or now - self._sum_began_at >= _line_seconds(now):
            self._end_line()
        if self._gathered and (
            at_once or not self._handed_at or now - self._handed_at >= self._write_seconds
        ):
            self._hand_over()
        if (since := self._busy_since) is not None and time.monotonic() - since > HUNG_SECONDS:
            self._complain("the disk does not answer")

    def close(self, bye: Mapping[str, object]) -> None:
        self._end_line()
        self._add(bye)
        self._hand_over()

    def wait(self, seconds: float) -> bool:
        return self._thread.join(seconds)

    def join(self, seconds: float) -> None:
        if not self.wait(seconds) and self.lags:
            self._complain("the disk does not answer")

    def abandon(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _end_line(self) -> None:
        if not self._sum.is_empty:
            self._add({"type": "step", **self._sum.to_wire()})
            self._sum = StepRecord()

    def _add(self, message: Mapping[str, object]) -> None:
        at, still = time.monotonic() - self._started_at, message.get("still_seconds")
        if (since := self._suspensions.stopped_since(at)) is not None:  # or a report would see a hang
            note = format.line(since, {"type": "heartbeat", "phase": "suspended"})
            self._gathered.append(Line(since, "heartbeat", note, at - since))
        line = Line(
            at, str(message["type"]), format.line(at, message), still if isinstance(still, float) else 0.0
        )
        self._gathered.append(line)

    def _hand_over(self) -> None:
        lines, self._gathered, self._handed_at = self._gathered, [], time.monotonic() - self._started_at
        self._waiting_lines = len(lines) + (0 if self._batches.empty() else self._waiting_lines)
        self._has_given_up |= self._waiting_lines > MAX_WAITING_LINES
        if not self._has_given_up:
            self._batches_handed += 1
            self._batches.put(lines)

    def _complain(self, why: object) -> None:
        if is_first_on_node():
            warn_once("record", f"not recording in {os.path.dirname(self.path)}: {why}. Training goes on.")

    def _run(self) -> None:
        is_last = False
        while not is_last:
            lines = self._batches.get()
            is_last, self._busy_since = lines[-1].kind == "bye", time.monotonic()
            try:
                self._write(lines, is_last)
            except OSError as error:
                self._mark_cut(lines[-1].data if is_last else b"")
                self._retry_at = time.monotonic() + RETRY_SECONDS
                self._complain(error.strerror)
            except Exception as error:
                self._has_given_up = is_last = True
                self._complain(repr(error))
            self._busy_since, self._batches_done = None, self._batches_done + 1
            stay_unlisted()
        self.abandon()

    def _mark_cut(self, bye: bytes) -> None:
        """Or the silence would read as a hang, and the end as a loss."""
        if lines := format.CUT_SHORT * (self._retry_at is None) + bye:
            with contextlib.suppress(OSError):
                format.append_last(self.path, b"\n" + lines)

    def _write(self, lines: list[Line], is_last: bool) -> None:
        history = self._history
        for line in lines:
            history.add(line)
        has_merged = not is_last and history.merge_if_due()
        if self._retry_at is not None and time.monotonic() < self._retry_at and not is_last:
            return
        try:
            self._store(lines, is_whole=has_merged or self._retry_at is not None)
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
            self._store(lines, is_whole=True)  # the script closed the file in the middle of that

    def _store(self, lines: list[Line], is_whole: bool) -> None:
        history = self._history
        if self._header is None:
            os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
            self._header = format.create(self.path, age=time.monotonic() - self._started_at)
        if is_whole:
            merging = {"merged_until": history.merged_until, "merged_seconds": history.merged_seconds}
            self._replace(encode({**self._header, **merging}) + b"".join(line.data for line in history.lines))
            self._retry_at = None
        else:
            if self._file is None or not self._file.is_at(self.path):
                self.abandon()
                self._file = Descriptor.of_file(self.path, os.O_WRONLY | os.O_APPEND)
            self._file.write_through(b"".join(line.data for line in lines))

    def _replace(self, data: bytes) -> None:
        draft = f"{self.path}.new"
        self.abandon()
        try:
            self._file = Descriptor.of_file(draft, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC)
            self._file.write_through(data)
            os.fsync(self._file.fileno())
            os.replace(draft, self.path)
        except OSError:
            self.abandon()
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise


def _line_seconds(age: float) -> float:
    return min(1.0, max(0.02, age / 100))
