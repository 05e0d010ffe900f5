"""File descriptors that stay safe when the script closes them, as with `os.closerange`, and opens its own.

Each is moved to a high number, which the kernel hands out last, and is checked before every use.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import resource
import socket
from collections.abc import Iterator

HIGHEST, ROOM = 1024, 128  # ours start that far below the usual limit, or below a lower one
# Its calls keep the GIL, so the script cannot close a new descriptor and reuse its number before it is moved.
_libc = ctypes.PyDLL(None, use_errno=True)


class Descriptor:
    """Once the script has closed it, every use raises OSError."""

    def __init__(self, number: int) -> None:
        self._number = _moved_up(number)
        self._identity = _identity(self._number)

    @classmethod
    def of_socket(cls, family: int = socket.AF_UNIX, kind: int = socket.SOCK_STREAM) -> Descriptor:
        return cls(_checked(_libc.socket(family, kind | socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC, 0)))

    @classmethod
    def of_memory(cls) -> Descriptor:
        """Conda's Pythons have no `os.memfd_create`."""
        return cls(_checked(_libc.memfd_create(b"stepwatch", 1)))  # MFD_CLOEXEC

    @classmethod
    def of_file(cls, path: str, flags: int) -> Descriptor:
        """The disk may hang, so this lets go of the GIL, and makes sure afterwards of what it has got."""
        number = os.open(path, flags, 0o600)
        opened = cls(number)
        if not opened.is_at(path):
            os.dup2(opened._number, number)
            opened.close()
            raise OSError(errno.EBADF, "the script has closed the file")
        return opened

    @property
    def is_open(self) -> bool:
        with contextlib.suppress(OSError):
            if self._number >= 0 and _identity(self._number) == self._identity:
                return True
        self._number = -1
        return False

    def is_at(self, path: str) -> bool:
        return self.is_open and self._identity == _identity(path)

    def fileno(self) -> int:
        if not self.is_open:
            raise OSError(errno.EBADF, "the script has closed the file")
        return self._number

    @contextlib.contextmanager
    def as_socket(self, timeout: float = 0.0) -> Iterator[socket.socket]:
        """Only for the block: a socket object would close the number when it is collected."""
        borrowed = socket.socket(fileno=self.fileno())
        try:
            borrowed.settimeout(timeout)
            yield borrowed
        finally:
            borrowed.detach()

    def accept(self) -> Descriptor | None:
        number = _libc.accept4(self.fileno(), None, None, socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC)
        return None if number < 0 else Descriptor(number)

    def write_through(self, data: bytes) -> None:
        """Closing a copy is what shows a file's new lines to other nodes on NFS."""
        while data:
            data = data[os.write(self.fileno(), data) :]
        os.close(fcntl.fcntl(self.fileno(), fcntl.F_DUPFD_CLOEXEC, _floor()))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            number, self._number = self.fileno(), -1
            os.close(number)


def kernel_file(path: str | os.PathLike[str]) -> str:
    """The start of a file in /proc or /sys, or nothing."""
    try:
        number = _moved_up(_checked(_libc.open(os.fsencode(path), os.O_RDONLY | os.O_CLOEXEC)))
        try:
            return os.pread(number, 16384, 0).decode("latin-1")
        finally:
            os.close(number)
    except OSError:
        return ""


def _moved_up(number: int) -> int:
    try:
        return _checked(_libc.fcntl(number, fcntl.F_DUPFD_CLOEXEC, _floor()))
    finally:
        _libc.close(number)


def _floor() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return HIGHEST - ROOM if not 0 <= limit < HIGHEST else max(limit - ROOM, limit // 2)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _identity(file: int | str) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino
