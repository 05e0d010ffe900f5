"""Plays a live run's files to an engine, as they grow.

A silent file may be a frozen rank, or only a slow disk. So the engine's clock goes no further than what is
known of every rank, unless one of them is known to stand still. No other machine's clock is read.
"""

import contextlib
import heapq
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from pathlib import Path

import msgspec

from stepwatch.config import Config
from stepwatch.engine import Budget, Clock, Engine, Peer
from stepwatch.report.files import MAX_FILES, UnreadableRunError, decode_stamp
from stepwatch.runs import format, notes
from stepwatch.runs.processes import state_of
from stepwatch.watcher.tail import Tail
from stepwatch.wire.limits import REAPING_SECONDS, STANDSTILL_SECONDS
from stepwatch.wire.messages import Bye, Heartbeat, Hello, Message, RefusedError, decode

BUDGET = Budget(rank_bytes=2**62, window_bytes=256 << 20, ranks=MAX_FILES)
LATE_SECONDS = 3.0  # past its turn to write, from which a file is silent
NOTE_SECONDS = 5.0  # for which a monitor's word holds
LEFT_OUT_SECONDS = 60.0  # of silence beside ranks that train on, as when one node's disk is full
REST_FOR_A_TICK = 8  # times its length
MOST_TICKS = 8  # in one poll


class FollowedRank:
    """One file. Times are the watcher's own."""

    def __init__(self, path: Path, engine: Engine, now: float) -> None:
        self.tail, self.conversation = Tail(path), engine.connect(Peer())
        self.due: deque[tuple[float, Message | None]] = deque()  # with no message, it has gone
        self.hello: Hello | None = None
        self.heartbeat = Heartbeat()  # the newest, which the engine may not have had yet
        self.arrived_at = self.known_until = now
        self.has_ended = self.is_left_out = self.is_dormant = False
        self.seen: str | None = None  # from outside: stopped, saving, busy or frozen
        self._delays: deque[float] = deque(maxlen=16)  # from its clock to ours, with each time's latency
        self._note: tuple[float, object] = -math.inf, None
        self._gone_at = math.inf

    @property
    def write_seconds(self) -> float:
        return format.write_seconds(self.hello.world_size or 1 if self.hello else 1)

    def is_silent(self, now: float) -> bool:
        return now - self.arrived_at > self.write_seconds + LATE_SECONDS

    def stands_still(self, now: float) -> bool:
        if self.is_silent(now):
            return self.seen is not None
        return (self.heartbeat.still_seconds or 0.0) > STANDSTILL_SECONDS

    def read(self, now: float) -> None:
        had_lines = self.tail.header is not None
        with contextlib.suppress(OSError):
            if timed := list(_decoded(self.tail.read())):
                self._take(timed, now)
                self.is_dormant &= not had_lines
        if not self.has_ended and not self.is_dormant:
            self._look_from_outside(now)

    def _take(self, timed: list[tuple[float | None, Message]], now: float) -> None:
        if (last := max((at for at, _ in timed if at is not None), default=None)) is not None:
            self._delays.append(now - last)
        delay, self.arrived_at, self.is_left_out = min(self._delays, default=now), now, False
        for at, message in timed:
            self.known_until = now if at is None else at + delay
            self.due.append((self.known_until, message))
            if isinstance(message, Hello):
                message.run = "recorded"  # one folder is one run, under the name that its report has
                message.slurm_job = message.namespace = message.workload = None
                self.hello = message
            elif isinstance(message, Heartbeat) and not message.last:
                self.heartbeat = msgspec.structs.replace(message)
            elif isinstance(message, Bye):
                self.has_ended = not message.exit_unknown
                self._gone_at = min(self._gone_at, now + REAPING_SECONDS)

    def _look_from_outside(self, now: float) -> None:
        header, seen = self.tail.header, None
        if header and (self.is_silent(now) or self.stands_still(now)):
            note = notes.read(notes.about(self.tail.path))
            if note and note != self._note[1]:
                self._note = now, note
            seen = note.get("state") if now - self._note[0] < NOTE_SECONDS else None
            state = state_of(header.pid, header.process) if header.pid else None
            seen = state if state in ("stopped", "gone") else seen
        if seen == "gone":  # one more read may still bring its bye
            self._gone_at, seen = min(self._gone_at, now), None
        if now > self._gone_at:
            self.has_ended = True
            self.due.append((self.known_until, None))
        elif seen != self.seen and seen in ("stopped", "saving"):
            phase = "suspended" if seen == "stopped" else "checkpoint"
            self.due.append((self.known_until, Heartbeat(phase=phase)))
        self.seen = seen

    def play(self) -> None:
        message = self.due.popleft()[1]
        if message is None:
            self.conversation.close()
        elif isinstance(message, Heartbeat) and message.phase == "suspended":
            self.conversation.note_process(is_stopped=True)
        else:
            self.conversation.apply(message)


class Following:
    def __init__(
        self,
        folder: Path,
        config: Config,
        earlier: Set[str] = frozenset(),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """A file among the `earlier` ones is of another launch, unless it still grows."""
        self._folder, self._earlier, self.clock = folder, earlier, clock
        self.played_until = clock() - 1e9  # the engine's time
        epoch = time.time() - clock()
        config = replace(config, show_stacks=True, show_error_messages=True)  # it speaks to the job's owner
        self.engine = Engine(
            config, Clock(lambda: self.played_until, lambda: epoch + self.played_until), BUDGET
        )
        self.files: dict[str, FollowedRank] = {}
        self._done: set[str] = set()
        self._ticks_from = self._tick_seconds = -math.inf
        self.commands: list[str] = []

    @property
    def live(self) -> list[FollowedRank]:
        return [
            each for each in self.files.values() if each.hello and not (each.has_ended or each.is_dormant)
        ]

    def poll(self, is_last: bool = False) -> bool:
        """Returns whether the engine has judged."""
        self._read()
        until, engine = self.clock() if is_last else self._horizon(), self.engine
        playing = [each for each in self.files.values() if each.due and not each.is_dormant]
        due = [(each.due[0][0], place) for place, each in enumerate(playing)]
        heapq.heapify(due)
        spacing = max(engine.tick_seconds / 2, self._tick_seconds * REST_FOR_A_TICK)
        # After a gap, as when it has just taken the lead, it judges only the last window.
        span = min(until - self._ticks_from, engine.config.window_seconds)
        count = min(MOST_TICKS, math.ceil(span / max(spacing, 2.0))) if span >= spacing or is_last else 0
        for tick in [until - span * place / count for place in range(count - 1, -1, -1)] or [until]:
            while due and due[0][0] <= tick:
                at, place = heapq.heappop(due)
                self.played_until = max(self.played_until, at)
                playing[place].play()
                if playing[place].due:
                    heapq.heappush(due, (playing[place].due[0][0], place))
            self.played_until = max(self.played_until, tick)
            if count > 0:
                began = time.thread_time()
                for _ in engine.tick():
                    pass
                self._ticks_from, self._tick_seconds = tick, time.thread_time() - began
        return count > 0

    def _read(self) -> None:
        names: list[str] = []
        with contextlib.suppress(OSError):
            names = list(filter(format.is_run_file, os.listdir(self._folder)))[:MAX_FILES]
        self.commands = [name for name in names if name.startswith(format.COMMAND_PREFIX)] or self.commands
        is_first = not self.files and not self._done
        for name in names:
            if name.startswith(format.RANK_PREFIX) and name not in self.files and name not in self._done:
                self.files[name] = FollowedRank(self._folder / name, self.engine, self.clock())
                self.files[name].is_dormant = name in self._earlier
        for name, each in list(self.files.items()):
            try:
                each.read(self.clock())
                is_spent = each.is_dormant or not each.due
            except UnreadableRunError:
                each.has_ended = is_spent = True
            if each.has_ended and is_spent and (each.is_dormant or each.is_silent(self.clock())):
                self._done.add(name)
                del self.files[name]
        if is_first:
            self._leave_out_superseded()

    def _leave_out_superseded(self) -> None:
        """How long ago they ended is not known, so they would seem to run beside their successors."""
        known = [(each.tail.header.started, each) for each in self.files.values() if each.tail.header]
        latest = {each.hello.rank: each for _, each in sorted(known, key=lambda pair: pair[0]) if each.hello}
        for _, each in known:
            each.is_dormant |= bool(each.hello) and each not in latest.values()

    def _horizon(self) -> float:
        now, live = self.clock(), self.live
        is_still = any(each.stands_still(now) for each in live)
        if not is_still and not all(each.is_silent(now) for each in live):
            for each in live:
                if not each.is_left_out and now - each.arrived_at > LEFT_OUT_SECONDS + each.write_seconds:
                    each.is_left_out = True
                    each.due.append((each.known_until, Heartbeat(phase="idle")))
        waits = is_still and any(each.seen != "stopped" for each in live if each.stands_still(now))
        return min(
            (
                max(each.known_until, now - each.write_seconds - LATE_SECONDS)
                if waits or each.seen
                else each.known_until
                for each in live
                if not each.is_left_out
            ),
            default=now,
        )


def _decoded(lines: list[bytes]) -> Iterator[tuple[float | None, Message]]:
    for line in lines:
        with contextlib.suppress(RefusedError, msgspec.DecodeError):  # the report tells of damaged lines
            yield decode_stamp(line).at, decode(line)
