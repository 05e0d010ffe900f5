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
from pathlib import Path

from stepwatch.client.exit.monitor_link import ERROR_BYTES, MAX_NOTE_BYTES, PAGE_BYTES
from stepwatch.client.exit.vitals import LOOK_SECONDS, Vitals
from stepwatch.client.integrations.ray.worker import was_ended_on_purpose
from stepwatch.client.safety.threads import Thread
from stepwatch.client.sampling.cgroup import OomKills
from stepwatch.runs import format, notes
from stepwatch.runs.exit_status import ExitWatch, bye_for, peer_of
from stepwatch.wire.limits import ENDED_BY_POOL, ENDED_BY_RAY, GRACE_SECONDS
from stepwatch.wire.lines import encode

POLL_SECONDS, DYING_POLL_SECONDS, DISK_SECONDS = 1.0, 0.005, 3.0
# After each, for how long a kill is put down to it. torchrun kills what Ctrl-C has not ended in 30 s.
_GRACES = {"SIGTERM": GRACE_SECONDS, "SIGINT": 60.0}
_SIGTERM: dict[str, object] = {"signal": "SIGTERM"}


class _Rank:
    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self.note: dict[str, str] = {}  # empty once the rank has no more need of the monitor
        self.files: list[int] = []  # its page, and its connection if it has one
        self.oom_kills = OomKills("")
        self.vitals = Vitals()
        self.exit: ExitWatch | None = None  # once the channel has closed

    def take(self, note: dict[str, str], files: list[int]) -> None:
        for file in self.files:
            os.close(file)
        self.note, self.files = note, files
        if note and self.oom_kills.file != note["oom_file"]:
            self.oom_kills = OomKills(note["oom_file"])


class Monitor:
    def __init__(self, listener: socket.socket, own_signal: Callable[[], str | None] = lambda: None) -> None:
        """`own_signal` gives one that the monitor itself has just been sent, as a whole job is."""
        self.ranks: list[_Rank] = []
        self.selector = selectors.PollSelector()
        self._listener, self._own_signal = listener, own_signal
        self._signal, self._grace_ends = "", 0.0
        self._writers: list[Thread] = []
        self._counted_at = self._looked_at = 0.0
        self._states: dict[str, str] = {}  # by record, as last noted
        self._noting = Thread(lambda: None)
        listener.setblocking(False)
        self.selector.register(listener, selectors.EVENT_READ, self._accept)

    def poll(self, seconds: float = POLL_SECONDS) -> None:
        is_hurried = any(rank.exit for rank in self.ranks)
        for key, _ in self.selector.select(min(seconds, DYING_POLL_SECONDS) if is_hurried else seconds):
            key.data()
        self._note_signal(self._own_signal())
        for rank in list(self.ranks):
            if rank.exit and not (rank.note and rank.exit.is_pending()):
                self._let_go(rank, rank.exit)
        if time.monotonic() - self._counted_at >= POLL_SECONDS:
            self._counted_at = time.monotonic()
            for rank in self.ranks:
                rank.oom_kills.recent()
        if time.monotonic() - self._looked_at >= LOOK_SECONDS and self._noting.join(0):
            self._looked_at = time.monotonic()
            self._note_vitals()

    def _note_vitals(self) -> None:
        """For the run's watcher, which may be on another node."""
        states = {}
        for rank in self.ranks:
            if rank.note.get("record") and rank.files and not (rank.exit or rank.note.get("has_finished")):
                rank.vitals.look(peer_of(rank.channel)[0], rank.files[0])
                states.update({rank.note["record"]: rank.vitals.state} if rank.vitals.state else {})
        changes, self._states = {**dict.fromkeys(self._states), **states}, states
        if changes:
            self._noting = Thread(partial(_note_states, changes))
            self._noting.start()

    def bye_for(self, status: int | None) -> dict[str, object] | None:
        self._note_signal(self._own_signal())
        return bye_for(status) or ({"signal": self._signal} if time.monotonic() < self._grace_ends else None)

    def record(self, path: str, lines: bytes) -> None:
        """A disk that hangs must not keep other ranks' connections open."""

        def append() -> None:
            with contextlib.suppress(OSError):
                format.append_last(path, lines)

        self._writers = [*(each for each in self._writers if not each.join(0)), Thread(append)]
        self._writers[-1].start()

    def finish(self) -> None:
        deadline = time.monotonic() + DISK_SECONDS
        for writer in self._writers:
            writer.join(deadline - time.monotonic())

    def _note_signal(self, name: str | None) -> None:
        if name and (ends := time.monotonic() + _GRACES.get(name, 0.0)) > self._grace_ends:
            self._signal, self._grace_ends = name, ends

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
            keys = json.loads(note)
            self._note_signal(name := keys.pop("signal", None))
            for each in self.ranks if name == "SIGTERM" else ():
                with contextlib.suppress(OSError):
                    each.channel.send(b"SIGTERM", socket.MSG_NOSIGNAL)
            rank.take(keys, files)
            return
        self.selector.unregister(rank.channel)
        rank.exit = ExitWatch(rank.channel)

    def _let_go(self, rank: _Rank, exit: ExitWatch) -> None:
        # One that lives on has only closed our descriptors, and will call again.
        if rank.note and rank.files and exit.has_died:
            self._speak_for(rank, exit.status)
        rank.take({}, [])
        rank.channel.close()
        self.ranks.remove(rank)

    def _speak_for(self, rank: _Rank, status: int | None) -> None:
        page, *connections = rank.files
        if not rank.note.get("has_finished"):
            bye = self._bye_of(rank, status)
            with contextlib.suppress(ValueError):  # it has left none
                left = json.loads(_line_at(page, PAGE_BYTES, ERROR_BYTES))
                if bye == _SIGTERM or (bye is None and left == _SIGTERM):
                    bye = {**left, **_SIGTERM}
            lines = b"\n" + _line_at(page, 0, PAGE_BYTES) + b"\n" + (bye_line(bye) if bye else b"")
        elif (bye := bye_for(status)) and status and not bye.get("signal"):  # as Python shut down
            lines = b"\n" + bye_line(bye)
        else:
            return
        for connection in connections:
            with contextlib.suppress(OSError):
                os.write(connection, lines)
        if rank.note["record"]:
            self.record(rank.note["record"], lines)
            if not bye:
                self._states.pop(rank.note["record"], None)
                Thread(partial(_note_states, {rank.note["record"]: "gone"})).start()

    def _bye_of(self, rank: _Rank, status: int | None) -> dict[str, object] | None:
        if was_ended_on_purpose(rank.note["ray_log"]):
            return {"signal": ENDED_BY_RAY}
        if bye_for(status) is None and (kills := rank.oom_kills.recent()):
            return {"crash": "SIGKILL", "oom_kills": kills}
        bye = self.bye_for(status)
        if rank.note.get("pool") and time.monotonic() >= self._grace_ends:
            if status is None:  # before Linux 6.16, a pool has mostly collected it first
                return {"exit_unknown": True}
            if bye == _SIGTERM:
                return {"signal": ENDED_BY_POOL}
        return bye


def _note_states(states: dict[str, str | None]) -> None:
    for record, state in states.items():
        with contextlib.suppress(OSError):
            path = notes.about(Path(record))
            notes.write(path, {"state": state, "uptime": format.uptime()}) if state else path.unlink()


def _line_at(page: int, offset: int, size: int) -> bytes:
    return os.pread(page, size, offset).partition(b"\n")[0].rstrip(b"\0")


def bye_line(keys: dict[str, object]) -> bytes:
    return encode({"type": "bye", "uptime": format.uptime(), **keys})
