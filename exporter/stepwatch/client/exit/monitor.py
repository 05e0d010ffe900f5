"""Says the bye for ranks that die with no Python run: of a signal, of a crash or in `os._exit`.

It runs outside them: in a process beside `stepwatch run`'s command, or else in a thread of torchrun. Each
rank hands it a copy of its connection to the daemon, which so stays open until the monitor has spoken.
"""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import socket
import time
from collections.abc import Callable
from functools import partial

from stepwatch.client.exit.monitor_link import MAX_NOTE_BYTES, PAGE_BYTES
from stepwatch.client.integrations.ray.worker import was_ended_on_purpose
from stepwatch.client.safety.threads import Thread
from stepwatch.client.sampling.cgroup import OomKills
from stepwatch.runs import format
from stepwatch.runs.exit_status import bye_for, is_exiting, peer_of, peer_wait_status
from stepwatch.wire.limits import ENDED_BY_RAY, REAPING_SECONDS
from stepwatch.wire.lines import encode

POLL_SECONDS, DYING_POLL_SECONDS, DISK_SECONDS = 1.0, 0.005, 3.0


class _Rank:
    def __init__(self, channel: socket.socket) -> None:
        self.channel, self.pid = channel, peer_of(channel)[0]
        self.note: dict[str, str] = {}  # empty once the rank has said its own bye
        self.files: list[int] = []  # its page, and its connection if it has one
        self.oom_kills = OomKills("")
        self.closed_at: float | None = None

    def take(self, note: dict[str, str], files: list[int]) -> None:
        for file in self.files:
            os.close(file)
        self.note, self.files = note, files
        if note and self.oom_kills.file != note["oom_file"]:
            self.oom_kills = OomKills(note["oom_file"])


class Monitor:
    def __init__(self, listener: socket.socket, is_in_grace: Callable[[], bool]) -> None:
        """`is_in_grace` says whether the monitor itself was lately sent SIGTERM, as a whole job is."""
        self.ranks: list[_Rank] = []
        self.selector = selectors.PollSelector()
        self._listener, self._is_in_grace = listener, is_in_grace
        self._writers: list[Thread] = []
        self._counted_at = 0.0
        listener.setblocking(False)
        self.selector.register(listener, selectors.EVENT_READ, self._accept)

    def poll(self, seconds: float = POLL_SECONDS) -> None:
        is_hurried = any(rank.closed_at is not None for rank in self.ranks)
        for key, _ in self.selector.select(min(seconds, DYING_POLL_SECONDS) if is_hurried else seconds):
            key.data()
        for rank in [rank for rank in self.ranks if rank.closed_at is not None]:
            self._follow_to_its_end(rank)
        if time.monotonic() - self._counted_at >= POLL_SECONDS:
            self._counted_at = time.monotonic()
            for rank in self.ranks:
                rank.oom_kills.recent()

    def bye_for(self, status: int | None) -> dict[str, object] | None:
        return {"signal": "SIGTERM"} if status is None and self._is_in_grace() else bye_for(status)

    def record(self, path: str, lines: bytes) -> None:
        """A disk that hangs must not keep other ranks' connections open."""

        def append() -> None:
            with contextlib.suppress(OSError):
                format.append(path, lines)

        self._writers = [*(each for each in self._writers if not each.join(0)), Thread(append)]
        self._writers[-1].start()

    def finish(self) -> None:
        deadline = time.monotonic() + DISK_SECONDS
        for writer in self._writers:
            writer.join(deadline - time.monotonic())

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            channel = self._listener.accept()[0]
            if peer_of(channel)[1] != os.geteuid():
                channel.close()
                return
            channel.setblocking(False)
            self.ranks.append(rank := _Rank(channel))
            self.selector.register(channel, selectors.EVENT_READ, partial(self._read, rank))

    def _read(self, rank: _Rank) -> None:
        with contextlib.suppress(OSError, ValueError):
            note, files, _, _ = socket.recv_fds(rank.channel, MAX_NOTE_BYTES, 2)
            for file in files:
                os.set_inheritable(file, False)
            rank.take(json.loads(note), files)
            return
        self.selector.unregister(rank.channel)
        rank.closed_at = time.monotonic()

    def _follow_to_its_end(self, rank: _Rank) -> None:
        is_dying, status = is_exiting(rank.pid), peer_wait_status(rank.channel)
        is_late = time.monotonic() > (rank.closed_at or 0) + REAPING_SECONDS
        if rank.note and status is None and is_dying and not is_late:
            return
        # One that lives on has only closed our descriptors, and will call again.
        if rank.note and rank.files and (is_dying or not os.path.exists(f"/proc/{rank.pid}")):
            self._speak_for(rank, status)
        rank.take({}, [])
        rank.channel.close()
        self.ranks.remove(rank)

    def _speak_for(self, rank: _Rank, status: int | None) -> None:
        page, *connections = rank.files
        lines = b"\n" + os.pread(page, PAGE_BYTES, 0).partition(b"\n")[0] + b"\n"
        if was_ended_on_purpose(rank.note["ray_log"]):
            bye: dict[str, object] | None = {"signal": ENDED_BY_RAY}
        elif bye_for(status) is None and (kills := rank.oom_kills.recent()):
            bye = {"crash": "SIGKILL", "oom_kills": kills}
        else:
            bye = self.bye_for(status)
        lines += bye_line(bye) if bye else b""
        for connection in connections:
            with contextlib.suppress(OSError):
                os.write(connection, lines)
        if rank.note["record"]:
            self.record(rank.note["record"], lines)


def bye_line(keys: dict[str, object]) -> bytes:
    return encode({"type": "bye", "uptime": format.uptime(), **keys})
