"""The background thread that carries records to the daemon, and hands them to the recorder.

Every record is in exactly one of the queue, the backlog and the totals. It moves to the totals when it
is handed to a socket, and each connection starts with the totals, so no count is lost or doubled
whatever became of the connection before.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import random
import select
import time
from collections import deque
from collections.abc import Callable

from stepwatch.client.exit.monitor_link import MonitorLink
from stepwatch.client.identity import is_first_on_node
from stepwatch.client.output.recorder import Recorder
from stepwatch.client.output.transport import Dialler, Listener
from stepwatch.client.record import StepRecord
from stepwatch.client.safety.descriptors import Descriptor
from stepwatch.client.safety.notices import QUIET_VARIABLE, warn_once
from stepwatch.client.safety.threads import Thread, stay_unlisted
from stepwatch.wire.limits import LEAST_HANG_SECONDS, USUAL_STEPS, VERSION, WARM_UP_STEPS
from stepwatch.wire.lines import LineSplitter, encode

TICK_SECONDS = 0.2
HEARTBEAT_SECONDS = 1.0
RECONNECT_SECONDS, MOST_RECONNECT_SECONDS = 0.5, 10.0  # the wait doubles with each failure
FLUSH_SECONDS = 1.0
JOIN_SECONDS = 2 * FLUSH_SECONDS
MAX_QUEUE = 1024
MAX_BACKLOG = 16
RECENT_SECONDS = 5.0  # older records would misrepresent the daemon's window, so they go as totals


def plain_rest(seconds: float, sleep: Callable[[float], bool]) -> None:
    sleep(seconds)


class Sender:
    def __init__(
        self,
        transport: Dialler | Listener,
        identity: dict[str, object],
        tick: Callable[[], None],
        heartbeat: Callable[[], dict[str, object]],
        recorder: Recorder | None,
        monitor: MonitorLink,
    ) -> None:
        self.identity = identity  # replace it, and the daemon gets a new hello
        self._transport = transport
        self.tick = tick
        self.heartbeat = heartbeat
        self.rest: Callable[[float, Callable[[float], bool]], object] = plain_rest  # between ticks
        self._due_heartbeat: dict[str, object] | None = None
        self._recorder = recorder
        self.monitor = monitor
        self._queue: deque[StepRecord] = deque()
        self._messages: deque[dict[str, object]] = deque(maxlen=256)
        self._backlog: list[StepRecord] = []
        self._totals, self._warm_up = StepRecord(), StepRecord()
        self._books: object = {}  # where the daemon has booked the time, for the next daemon
        self._replies = LineSplitter()
        self._socket: Descriptor | None = None
        self._unsent = b""
        self._has_said_bye = False
        self._announced: dict[str, object] | None = None
        self._started_at = time.monotonic()
        self._next_connect = self._next_heartbeat = self._connected_at = 0.0
        self._reconnect_seconds, self._jitter = RECONNECT_SECONDS, random.Random()
        self._stays_connected = self._is_awaited = False
        self._bye: dict[str, object] | None = None
        # Not an Event: before Python 3.11 its timeout follows the wall clock, which may step back.
        self._wake_reader, self._wake_writer = map(Descriptor, os.pipe())
        self._thread = Thread(self._run)

    @property
    def is_dialled(self) -> bool:
        return self._transport.waits_for_daemon

    def start(self) -> None:
        if self._recorder is not None:  # from here, or a fork could meet a thread not yet known as ours
            self._recorder.start()
        self._thread.start()

    def submit(self, record: StepRecord) -> None:
        record.ended_at = time.monotonic()
        if len(self._queue) >= MAX_QUEUE:
            with contextlib.suppress(IndexError):  # the other thread has just emptied it
                newest = self._queue.pop()
                newest.merge(record)
                record = newest
        self._queue.append(record)

    def send(self, message: dict[str, object]) -> None:
        """For messages that a later one supersedes."""
        self._messages.append(message)

    def catch_up(self, deadline: float) -> None:
        if self._bye is not None:
            self._thread.join(deadline - time.monotonic())
            return
        self._is_awaited = True
        with contextlib.suppress(OSError):
            os.write(self._wake_writer.fileno(), b".")
        while time.monotonic() < deadline and (self._is_awaited or (self._recorder and self._recorder.lags)):
            time.sleep(0.001)

    def close(self, keys: dict[str, object], stays_connected: bool = False) -> None:
        """It stays connected until the process ends, for whoever can tell its exit status from outside."""
        if self._bye is None:
            self._stays_connected, self._bye = stays_connected, {"type": "bye", **keys}
            self._wake_writer.close()

    def join(self, deadline: float) -> None:
        """The recorder gets the bye from this sender's thread, which may be the one that calls."""
        if self._thread.join(deadline - time.monotonic()) and self._recorder is not None:
            self._recorder.join(deadline - time.monotonic())

    def abandon(self) -> None:
        """In a forked child: its copy of the socket must not keep a dead parent's connection open."""
        self._disconnect()
        self._transport.close(owner=False)
        self._wake_reader.close()
        self._wake_writer.close()
        if self._recorder is not None:
            self._recorder.abandon()

    def _run(self) -> None:
        try:
            while self._bye is None:
                is_awaited = self._is_awaited
                self.tick()
                self._exchange()
                self.monitor.attend(self._socket)
                if is_awaited:
                    if self._recorder is not None:
                        self._recorder.flush(at_once=True)
                    self._is_awaited = False
                stay_unlisted()
                self.rest(TICK_SECONDS * self._jitter.uniform(0.6, 1.2), self._sleep)
            if self._recorder is not None:
                self._gather(time.monotonic())
                self._recorder.close(self._bye)
            self._flush(self._bye)
            self.monitor.attend(self._socket)
            if self._recorder is not None:  # until the bye is on record, a death needs the monitor
                self._recorder.wait(FLUSH_SECONDS / 2)
            if self._stays_connected and "exit_unknown" not in self._bye:
                self.monitor.note_finish()
        except Exception as error:
            self._stays_connected = False
            warn_once("sender", f"reporting stopped after an internal error: {error!r}")
        finally:
            if not self._stays_connected:
                self.monitor.dismiss()
                self._disconnect()
            self._transport.close(owner=True)
            self._wake_reader.close()

    def _sleep(self, seconds: float) -> bool:
        """Until the pipe is written to or closed. If the script has closed it, the end waits for a tick."""
        waking = select.poll()
        with contextlib.suppress(OSError):
            if self._wake_writer.is_open or self._bye is not None:
                waking.register(self._wake_reader, select.POLLIN)
        if is_woken := seconds >= 0.001 and waking.poll(int(seconds * 1000)):
            with contextlib.suppress(OSError):
                os.read(self._wake_reader.fileno(), 64)
        return not is_woken and self._bye is None

    def _exchange(self, bye: dict[str, object] | None = None) -> None:
        now = time.monotonic()
        self._check_connection()
        self._gather(now)
        if not bye:
            self._beat(now)
        if self._socket is None and (bye or now >= self._next_connect):
            self._connect()
        self._write()
        if self._socket is not None and not self._unsent and not self._has_said_bye:
            self._has_said_bye = bye is not None
            self._unsent = b"".join(map(encode, self._outgoing(now, bye)))
            self._write()

    def _beat(self, now: float) -> None:
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS - TICK_SECONDS / 2
            self._due_heartbeat = {"type": "heartbeat", **self.heartbeat()}
            if self._recorder is not None:
                self._recorder.heartbeat(self._due_heartbeat)
        if self._recorder is not None:
            self._recorder.flush()

    def _flush(self, bye: dict[str, object]) -> None:
        started, has_redialled = time.monotonic(), False
        while time.monotonic() < started + FLUSH_SECONDS:
            self._exchange(bye)
            if self._socket is None and not self._transport.waits_for_daemon:
                return
            if self._has_said_bye and not self._unsent:
                return
            if self._unsent and not has_redialled and time.monotonic() > started + TICK_SECONDS:
                # A daemon that is not reading has filled this socket. A new one has room for the totals.
                self._disconnect()
                has_redialled = True
            time.sleep(0.01)

    def _gather(self, now: float) -> None:
        backlog, known = self._backlog, len(self._backlog)
        with contextlib.suppress(IndexError):
            for _ in range(MAX_QUEUE):
                backlog.append(self._queue.popleft())
        if self._recorder is not None:
            self._recorder.hello(self.identity)
            for record in backlog[known:]:
                self._recorder.step(record)
        for record in backlog[:] if self._socket is None else ():
            if now - record.ended_at > RECENT_SECONDS and not self._may_hold_a_hang(record):
                backlog.remove(record)
                self._count(record)
        if len(backlog) > MAX_BACKLOG:
            size = -(-len(backlog) // MAX_BACKLOG)
            for index, record in enumerate(backlog):
                if index % size:
                    backlog[index - index % size].merge(record)
            self._backlog = backlog[::size]

    def _may_hold_a_hang(self, record: StepRecord) -> bool:
        """Such a record waits for a daemon, which could not find the hang in the totals."""
        totals = self._totals
        usual = USUAL_STEPS * totals.seconds / totals.steps if totals.steps else math.inf
        return record.steps == 1 and record.seconds > max(LEAST_HANG_SECONDS, usual)

    def _count(self, record: StepRecord) -> None:
        if self._totals.steps < WARM_UP_STEPS:
            self._warm_up.merge(record)
        self._totals.merge(record)

    def _outgoing(self, now: float, bye: dict[str, object] | None) -> list[dict[str, object]]:
        messages: list[dict[str, object]] = []
        if self._announced is not self.identity:
            self._announced = self.identity
            messages.append(
                {
                    "type": "hello",
                    "v": VERSION,
                    **self._announced,
                    "token": self._transport.token(),
                    "elapsed_seconds": now - self._started_at,
                    "totals": None if self._totals.is_empty else self._totals.copy().to_wire(),
                    "warm_up": None if self._totals.is_empty else self._warm_up.copy().to_wire(),
                    "books": self._books,
                }
            )
        for record in self._backlog:
            messages.append({"type": "step", **record.to_wire()})
            self._count(record)
        self._backlog = []
        messages.extend(self._messages.popleft() for _ in range(len(self._messages)))
        if bye:
            messages.append(bye)
        elif self._due_heartbeat:
            messages.append(self._due_heartbeat)
            self._due_heartbeat = None
        return messages

    def _connect(self) -> None:
        self._socket = self._transport.open()
        self._connected_at = time.monotonic()
        if self._socket is None and not self._transport.waits_for_daemon:
            if self._transport.is_local:  # asking for a socket that nobody listens on bothers nobody
                self._next_connect = time.monotonic() + RECONNECT_SECONDS
            else:
                self._back_off()
            # A recorded run needs no daemon, so only one that was asked for is missed.
            # Nor is one missed by a job that its cluster watches unasked.
            is_missed = self._transport.is_named if self._recorder else not os.environ.get(QUIET_VARIABLE)
            if is_missed and is_first_on_node():
                warn_once(
                    "no daemon",
                    f"no daemon at {self._transport}; training goes on, and reports start when one does",
                )

    def _check_connection(self) -> None:
        """The daemon sends its books, and says why it hangs up."""
        while self._socket is not None:
            try:
                data = os.read(self._socket.fileno(), 65536)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            for line in self._replies.feed(data):
                if line.startswith(b'{"type":"books"'):
                    with contextlib.suppress(ValueError, KeyError):  # a full socket may have torn it
                        self._books = json.loads(line)["books"]
                elif line:
                    self._connected_at, self._reconnect_seconds = time.monotonic(), MOST_RECONNECT_SECONDS
                    warn_once("refused", f"the daemon refused this rank: {line.strip()[:1024]!r}")
                    data = b""
            if not data:
                self._lose_connection()

    def _write(self) -> None:
        try:
            while self._unsent and self._socket is not None:
                self._unsent = self._unsent[os.write(self._socket.fileno(), self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._lose_connection()

    def _lose_connection(self) -> None:
        """After one that has lasted, it dials again at once."""
        self._disconnect()
        if time.monotonic() - self._connected_at > MOST_RECONNECT_SECONDS:
            self._reconnect_seconds = RECONNECT_SECONDS
        elif not self._transport.waits_for_daemon:
            self._back_off()

    def _back_off(self) -> None:
        self._next_connect = time.monotonic() + self._reconnect_seconds * self._jitter.uniform(0.8, 1)
        self._reconnect_seconds = min(2 * self._reconnect_seconds, MOST_RECONNECT_SECONDS)

    def _disconnect(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket, self._announced, self._unsent, self._has_said_bye = None, None, b"", False
        self._replies.finish()
