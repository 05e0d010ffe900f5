"""Plays a run's files to an engine, as a daemon that saw every node would have heard them."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from stepwatch.config import Config
from stepwatch.engine import Budget, Clock, Engine, Peer
from stepwatch.report.files import MAX_FILES, RunFile
from stepwatch.report.survey import Survey
from stepwatch.report.thinning import thinned
from stepwatch.report.ticks import Tick, ticks_of
from stepwatch.wire.messages import Bye, Heartbeat, Hello, Message

BUDGET = Budget(rank_bytes=2**62, window_bytes=1536 << 20, ranks=MAX_FILES)
THINNED_FROM_FILES = 1000


class _Player:
    """One file. Times are seconds since the run's start."""

    def __init__(
        self, file: RunFile, engine: Engine, origin: float, stays_open: bool, is_thinned: bool
    ) -> None:
        self.file, self.offset = file, file.started - origin
        # A requeued run is still one job, and a trial has its name already.
        self._conversation = engine.connect(Peer(keeps_name=True), job=file.hello.job if file.hello else None)
        self._messages: Iterator[tuple[float, Message]] = (
            thinned(file.messages()) if is_thinned else file.messages()
        )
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
    engine = Engine(config, Clock(lambda: now, lambda: origin + now), BUDGET)
    open_files = set(still_open)
    is_thinned = len(surveys) >= THINNED_FROM_FILES
    players = [_Player(each.file, engine, origin, each.file in open_files, is_thinned) for each in surveys]
    due = [(player.next[0], place) for place, player in enumerate(players) if player.next]
    heapq.heapify(due)
    ticks = ticks_of(surveys, origin, length, config.window_seconds)
    for place, tick in enumerate(ticks):
        _prepare(engine, next(each for each in ticks[place:] if not each.is_extra))
        while due and due[0][0] <= tick.at:
            at, number = due[0]
            now, player = max(now, at), players[number]
            player.play()
            if player.next:
                heapq.heapreplace(due, (player.next[0], number))
            else:
                heapq.heappop(due)
        now = max(now, tick.at)
        for player in players:
            player.stand_in_for_heartbeats(now)
            player.note_suspension()
        _prepare(engine, tick)
        for _ in engine.tick():
            pass
    engine.conclude()
    return engine


def _prepare(engine: Engine, tick: Tick) -> None:
    engine.judge_from(tick.since)
    if tick.window_seconds != engine.config.window_seconds:
        engine.configure(replace(engine.config, window_seconds=tick.window_seconds))
