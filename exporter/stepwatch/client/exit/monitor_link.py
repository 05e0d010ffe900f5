"""How a rank finds its node's monitor, and what it leaves with it."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import struct
import sys
import time

from stepwatch.client.integrations.ray import worker as ray_worker
from stepwatch.client.safety.descriptors import Descriptor
from stepwatch.client.safety.faults import optional
from stepwatch.runs.exit_status import peer_of

MONITOR_VARIABLE = "STEPWATCH_MONITOR"  # the name of its abstract socket
PAGE_BYTES, ERROR_BYTES, MAX_NOTE_BYTES = 4096, 32768, 65536
PULSE, PULSE_AT = struct.Struct("dd?"), PAGE_BYTES + ERROR_BYTES


def listen() -> tuple[socket.socket, str]:
    name = f"stepwatch-{os.urandom(12).hex()}"
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"\0{name}")
    listener.listen(1024)
    return listener, name


def dial(name: str | None) -> Descriptor | None:
    """On another node, the name is free for anyone to take."""
    with contextlib.suppress(OSError):
        channel = Descriptor.of_socket(kind=socket.SOCK_SEQPACKET)
        with contextlib.suppress(OSError), channel.as_socket() as connection:
            connection.connect(f"\0{name}")
            if peer_of(connection)[1] == os.geteuid():
                return channel
        channel.close()
    return None


def tell_of_signal(name: str) -> None:
    """For a launcher that passes one on, as a rank that is blocked in a collective never sees it."""
    if (channel := dial(os.environ.get(MONITOR_VARIABLE))) is not None:
        with contextlib.suppress(OSError), channel.as_socket() as connection:
            connection.send(json.dumps({"signal": name}).encode())
        channel.close()


class MonitorLink:
    """For the background thread, but for the `leave_` methods."""

    def __init__(self, record: str | None, oom_file: str) -> None:
        self._note = {"record": record or "", "oom_file": oom_file}
        if (
            process := sys.modules.get("multiprocessing.process")
        ) and "PoolWorker" in process.current_process().name:
            self._note["pool"] = "yes"
        self._name = os.environ.get(MONITOR_VARIABLE)
        self._channel: Descriptor | None = None
        self._page: Descriptor | None = None
        self._handed_over: Descriptor | None = None

    def leave_message(self, line: bytes) -> None:
        """It is sent only after a death that leaves no time to send it."""
        if (page := self._page) is not None and len(line) <= PAGE_BYTES:
            with contextlib.suppress(OSError):
                os.pwrite(page.fileno(), line, 0)

    def leave_bye(self, line: bytes) -> None:
        """The keys of a bye, in case SIGTERM ends the rank: the error that it is dying of, or that signal."""
        if (page := self._page) is not None:
            with contextlib.suppress(OSError):
                os.pwrite(page.fileno(), line if 0 < len(line) <= ERROR_BYTES else b"\n", PAGE_BYTES)

    def leave_pulse(self, still_seconds: float, is_saving: bool) -> None:
        """A sign of life that needs no disk."""
        if (page := self._page) is not None:
            with optional():
                os.pwrite(page.fileno(), PULSE.pack(time.monotonic(), still_seconds, is_saving), PULSE_AT)

    def has_heard_of_sigterm(self) -> bool:
        """Of one for the job, which a shell or a container's first process may not have passed on."""
        if self._channel is not None:
            with contextlib.suppress(OSError):
                return os.read(self._channel.fileno(), 64) == b"SIGTERM"
        return False

    def attend(self, connection: Descriptor | None) -> None:
        """Call it whenever the connection to the daemon may have changed."""
        is_linked = self._channel is not None and self._channel.is_open
        if not self._name or (is_linked and connection is self._handed_over):
            return
        try:
            if not is_linked:
                self.close()
                self._channel, self._page = dial(self._name), Descriptor.of_memory()
                self.leave_pulse(0.0, is_saving=False)
                self._note["ray_log"] = ray_worker.log_file()
            self._send(self._note, self._page, connection)
            self._handed_over = connection
        except (OSError, AttributeError):  # it has gone, or glibc is older than 2.27
            self._name = None
            self.close()

    def note_finish(self) -> None:
        """The rank has said that it finished. Only a failure in Python's teardown is left to tell."""
        with contextlib.suppress(OSError):
            self._send({**self._note, "has_finished": "yes"}, self._page, self._handed_over)

    def dismiss(self) -> None:
        """The rank has said its own bye."""
        with contextlib.suppress(OSError):
            self._send({})
        self._name = None
        self.close()

    def close(self) -> None:
        descriptors, self._channel, self._page = (self._channel, self._page), None, None
        for descriptor in filter(None, descriptors):
            descriptor.close()

    def _send(self, note: dict[str, str], *files: Descriptor | None) -> None:
        if self._channel is None:
            raise ConnectionRefusedError
        with self._channel.as_socket() as channel:
            socket.send_fds(channel, [json.dumps(note).encode()], [each.fileno() for each in files if each])
