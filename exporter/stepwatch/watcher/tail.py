"""Reads what is new in a rank's file, which the rank appends to and now and then rewrites."""

import contextlib
import os
from pathlib import Path

import msgspec

from stepwatch.report.files import MAX_FILE_BYTES, Header, decode_stamp, parse_header
from stepwatch.wire.limits import MAX_LINE_BYTES

FIRST_TAIL_BYTES = 32768


class Tail:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: Header | None = None
        self._offset, self._last = 0, b""  # the line that ends there
        self._at = -1.0  # of the last line that had one

    def read(self) -> list[bytes]:
        """Whole lines. Raises OSError, and UnreadableRunError for a file that is no record."""
        file = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            size, start = min(os.fstat(file).st_size, MAX_FILE_BYTES), self._offset - len(self._last)
            data = os.pread(file, max(0, size - start), start)
            if data.startswith(self._last):
                lines = self._take(data[len(self._last) :], self._offset)
            else:
                lines = self._after_rewrite(file, size)
        finally:
            os.close(file)
        if self.header is None and lines:
            self.header = parse_header(lines.pop(0))
        self._at = next((at for line in reversed(lines) if (at := _time_of(line)) is not None), self._at)
        return lines

    def _take(self, data: bytes, offset: int) -> list[bytes]:
        *lines, rest = data.split(b"\n")
        if lines:
            self._offset = offset + len(data) - len(rest)
            self._last = data[: len(data) - len(rest)][-len(lines[-1]) - 256 :]
        return lines

    def _after_rewrite(self, file: int, size: int) -> list[bytes]:
        """The newest lines are as they were, and the newest hello has moved to the top."""
        length, known = FIRST_TAIL_BYTES, self._last.rstrip(b"\n").rpartition(b"\n")[2]
        while True:
            start = max(0, size - length)
            lines = self._take(os.pread(file, size - start, start), start)[1:]
            if not start or (lines and (_time_of(lines[0]) or self._at) < self._at):
                break
            length *= 4
        head = os.pread(file, FIRST_TAIL_BYTES, 0)
        head = head if head.count(b"\n") > 1 else os.pread(file, 2 * MAX_LINE_BYTES, 0)
        hello = [line for line in head.split(b"\n", 2)[1:2] if b'"type":"hello"' in line]
        if known in lines:
            return hello + lines[len(lines) - lines[::-1].index(known) :]
        return hello + [line for line in lines if (at := _time_of(line)) is None or at > self._at]


def _time_of(line: bytes) -> float | None:
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
        return decode_stamp(line).at
    return None
