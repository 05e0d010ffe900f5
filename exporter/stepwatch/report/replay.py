"""Plays a run's files to an engine, as a daemon that saw every node would have heard them.

A daemon examines its ranks every second, which would take as long as the run. So a replay has a budget of
ticks. It spreads most of them evenly, with a window that is long enough for them and for merged records, and
keeps the rest for the run's last minutes and for its longest standstills.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from stepwatch.config import Config
from stepwatch.engine import Clock, Engine, Peer
from stepwatch.report.files import RunFile
from stepwatch.report.survey import Survey
from stepwatch.wire.messages import Bye, Heartbeat, Hello, Message

RANK_TICKS = 10_000  # the budget, over all ranks
FEWEST_TICKS, MOST_TICKS = 36, 400
LAST_SECONDS = 120.0
RECORDS_A_WINDOW = 6


class Tick(NamedTuple):
    at: float
    window_seconds: float


class _Player:
    """One file. Times are seconds since the run's start."""

    def __init__(self, file: RunFile, engine: Engine, origin: float, stays_open: bool) -> None:
        self.file, self.offset = file, file.started - origin
        self._conversation = engine.connect(Peer(keeps_name=True))  # a requeued run is still one job
        self._messages: Iterator[tuple[float, Message]] = file.messages()
        self._stays_open = stays_open
        self.is_greeted = self._is_stopped = False
        self.next: tuple[float, Message | None] | None = None  # with no message, the connection closes
        self._advance()

    def play(self) -> None:
        assert self.next
        message = self.next[1]
        if message is None or (isinstance(message, Bye) and not message.exit_unknown):
            if message:
                self._conversation.apply(self.file.bye or message)  # with what was seen after it
            self._conversation.close()
            self.next, self.is_greeted = None, False
            return
        if isinstance(message, Hello):
            message.run, self.is_greeted = "recorded", True  # one folder is one run
        self._is_stopped = isinstance(message, Heartbeat) and message.phase == "suspended"
        if self._is_stopped:
            self._conversation.note_process(is_stopped=True)
        elif self.is_greeted:
            self._conversation.apply(message)
        self._advance()

    def stand_in_for_heartbeats(self, now: float) -> None:
        """Merging drops all heartbeats but the last of a standstill, and silence would read as a hang."""
        if not self.is_greeted or self.next is None or now - self.offset > self.file.header.merged_until:
            return
        if self._is_stopped:
            return
        at, message = self.next
        still = (message.still_seconds or 0) - (at - now) if isinstance(message, Heartbeat) else 0
        if isinstance(message, Heartbeat) and still > 0:
            self._conversation.apply(structs.replace(message, still_seconds=still, profile=None))
        else:
            self._conversation.apply(Heartbeat(still_seconds=0.0))

    def note_suspension(self) -> None:
        if self.file.is_stopped and self.is_greeted and self.next is None:
            self._conversation.note_process(is_stopped=True)

    def _advance(self) -> None:
        if (following := next(self._messages, None)) is not None:
            self.next = self.offset + following[0], following[1]
        else:
            self.next = None if self._stays_open else (self.offset + self.file.length, None)


def replay(surveys: list[Survey], still_open: list[RunFile], config: Config, end: float) -> Engine:
    """`still_open` are the files of ranks that have not ended by the Unix time `end`."""
    origin = min(each.file.started for each in surveys)
    now, length = 0.0, max(0.0, end - origin)
    # A report is its owner's, whatever the same config lets a daemon show.
    config = replace(config, forget_after_seconds=math.inf, show_stacks=True, show_error_messages=True)
    engine = Engine(config, Clock(lambda: now, lambda: origin + now))
    open_files = set(still_open)
    players = [_Player(each.file, engine, origin, each.file in open_files) for each in surveys]
    due = [(player.next[0], place) for place, player in enumerate(players) if player.next]
    heapq.heapify(due)
    for tick in _ticks(surveys, origin, length, config):
        if tick.window_seconds != engine.config.window_seconds:
            engine.configure(replace(config, window_seconds=tick.window_seconds))
        while due and due[0][0] <= tick.at:
            at, place = due[0]
            now, player = max(now, at), players[place]
            player.play()
            if player.next:
                heapq.heapreplace(due, (player.next[0], place))
            else:
                heapq.heappop(due)
        now = max(now, tick.at)
        for player in players:
            player.stand_in_for_heartbeats(now)
            player.note_suspension()
        for _ in engine.tick():
            pass
    engine.conclude()
    return engine


def _ticks(surveys: list[Survey], origin: float, length: float, config: Config) -> list[Tick]:
    budget, window = min(MOST_TICKS, max(FEWEST_TICKS, RANK_TICKS // len(surveys))), config.window_seconds
    merged_until = max(each.file.started - origin + each.file.header.merged_until for each in surveys)
    merged_window = RECORDS_A_WINDOW * max(each.file.header.merged_seconds for each in surveys)
    last_from = max(0.0, length - LAST_SECONDS)
    ticks = []
    for start, stop, count in ((0.0, last_from, budget * 2 // 3), (last_from, length, budget // 3)):
        count = min(count, math.ceil((stop - start) / min(1.0, window / 20)))
        for number in range(1, count + 1):
            at, spacing = start + (stop - start) * number / count, (stop - start) / count
            ticks.append(Tick(at, max(window, 2 * spacing, merged_window * (at <= merged_until))))
    for until in _longest_standstills(surveys, origin, budget // 16):
        # A finding must hold for a twentieth of the window, and by the last tick a peer may have resumed.
        ticks += [Tick(until - window / 19 * before, window) for before in range(4)]
    # The last line of all, whatever rounding has done to its time.
    return [*sorted(ticks), Tick(length + 1e-3, window)]


def _longest_standstills(surveys: list[Survey], origin: float, count: int) -> list[float]:
    """When each ended. The ranks of a job stand still together."""
    found = [
        (seconds, each.file.started - origin + until)
        for each in surveys
        for seconds, until in each.standstills
    ]
    ends: list[float] = []
    for seconds, until in sorted(found, reverse=True):
        if len(ends) < count and all(abs(until - other) > seconds / 2 for other in ends):
            ends.append(until)
    return ends
