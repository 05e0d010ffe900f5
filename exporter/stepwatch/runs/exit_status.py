"""The exit status of a process that is not our child, from the kernel, as the keys of a `bye`."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import socket
import struct
import time

from stepwatch.runs.processes import stat_fields
from stepwatch.wire.limits import REAPING_SECONDS

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SIGNALS_BY_EXIT_CODE = {128 + number: number.name for number in ENDING_SIGNALS}
_IS_EXITING = 0x4  # among a task's flags
_SO_PEERPIDFD = 77
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _INFO = 0xC040FF0B, 0x8, struct.Struct("Q52xi")


class ExitWatch:
    """Follows a process that has closed its files, or ended, until the kernel tells its status or cannot."""

    def __init__(self, process: socket.socket | int, pidfd: int | None = None) -> None:
        """`process` is its pid, or a Unix connection that it made."""
        self._process, self._pidfd = process, pidfd
        self._pid = process if isinstance(process, int) else peer_of(process)[0]
        self._deadline = time.monotonic() + REAPING_SECONDS
        self.status: int | None = None
        self.has_died = False

    def is_pending(self) -> bool:
        """Ask until it is not, and then read `status`."""
        is_dying, process = _is_exiting(self._pid), self._process
        self.has_died = is_dying or not os.path.exists(f"/proc/{self._pid}")
        self.status = (
            _wait_status(process, self._pidfd) if isinstance(process, int) else _peer_status(process)
        )
        return self.status is None and is_dying and time.monotonic() < self._deadline


def _is_exiting(pid: int) -> bool:
    """From the moment that it begins to die, until its parent has waited for it."""
    try:
        return bool(int(stat_fields(pid)[6]) & _IS_EXITING)
    except OSError:
        return False


def _wait_status(pid: int, pidfd: int | None) -> int | None:
    """/proc has it until the parent has waited, and from then on a pidfd does, since Linux 6.15."""
    with contextlib.suppress(OSError, IndexError):
        fields = stat_fields(pid)
        if int(fields[6]) & _IS_EXITING and int(fields[49]):  # 0 may only mean that we may not see it
            return int(fields[49])
    if pidfd is not None:
        with contextlib.suppress(OSError):
            known, status = _INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0)))
            return int(status) if known & _PIDFD_INFO_EXIT else None
    return None


def _peer_status(connection: socket.socket) -> int | None:
    """Of the process that made a Unix connection."""
    try:
        pidfd = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError:
        return _wait_status(peer_of(connection)[0], None)
    try:
        return _wait_status(peer_of(connection)[0], pidfd)
    finally:
        os.close(pidfd)


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """Its process and user. The process is 0 where this one's namespace cannot see it."""
    pid, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(pid), int(user)


def bye_for(status: int | None) -> dict[str, object] | None:
    """A SIGKILL gets no bye, so that it reads as it does where it has taken the monitor too."""
    if status is None:
        return None
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return {"exit_code": code, "signal": SIGNALS_BY_EXIT_CODE.get(code)}
    if -code == signal.SIGKILL:
        return None
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return {"signal" if -code in ENDING_SIGNALS else "crash": name}
