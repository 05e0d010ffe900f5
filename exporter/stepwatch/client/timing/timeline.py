"""Divides the training thread's time into steps, and each step into disjoint phases.

The host's marks are turned into records by the background thread. A GPU's are read on the training thread
once they have passed, and by the background thread only while the training thread stands still.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Container

from stepwatch.client.record import StepRecord
from stepwatch.client.timing.clock import HOST, Clock, Mark, Result
from stepwatch.client.timing.event_buffer import COLLECTION, OPAQUE_PHASES, EventBuffer, Segment
from stepwatch.client.timing.garbage import CollectionTimer
from stepwatch.client.timing.progress import DeviceProgress, device_progress
from stepwatch.client.timing.reader import BufferReader

MAX_MARKS = 512
MAX_DETAILS = 2048  # collectives and pauses, after which a buffer is cut
MAX_UNREAD = 512
FINISH_SECONDS = 1.0
LONG_BREAK_SECONDS = 5.0  # a checkpoint or evaluation this long is reported without waiting for a step
# Timing a GPU's collectives and waits may take this share of the time, and save up this much.
DETAIL_SHARE, DETAIL_SAVINGS_SECONDS = 0.003, 0.04
SECONDS_A_DETAIL = 20e-6

Bookmark = tuple[list[Segment], int]


class Timeline:
    """A step lasts from the end of the one before, so that no wall time goes unreported."""

    def __init__(self) -> None:
        self.submit: Callable[[StepRecord], None] | None = None
        self.clock = HOST
        self.buffer = EventBuffer(HOST)
        self.phase: str | None = None
        self.steps = 0
        self.times_phases = True
        self.has_one_device = True  # or else one may be idle while another works
        self.on_detail: Callable[[bool], None] = lambda _: None  # when steps begin or cease to be detailed
        self.sees_waits = False  # so that a step with none has 0 of them, not an unknown amount
        self.garbage = CollectionTimer()
        self.garbage.use(HOST)
        self._ended: deque[EventBuffer] = deque()
        self._reader = BufferReader()
        self._reading = threading.Lock()
        self._carried: StepRecord | None = None
        self._detail_credit, self._credited_at = DETAIL_SAVINGS_SECONDS, time.monotonic()

    @property
    def record(self) -> StepRecord:
        return self.buffer.record

    @property
    def position(self) -> tuple[EventBuffer, int]:
        """It changes whenever the host moves on. Before the first step, a collective is progress too."""
        buffer = self.buffer
        return buffer, len(buffer.segments) + (0 if self.steps else len(buffer.spans))

    def start(self) -> None:
        if not self.buffer.segments:
            self.turn(self.phase)

    def turn(self, phase: str | None) -> None:
        buffer, left, self.phase = self.buffer, self.phase, phase
        mark = buffer.clock.mark()
        if mark is not None:
            buffer.segments.append((mark, phase))
        if left == "checkpoint" or (phase is None and len(buffer.segments) > MAX_MARKS):
            self.cut()
        elif buffer.clock is not HOST and self._ended:
            self.collect()

    def relabel(self, old: Container[str | None], new: str | None) -> None:
        """Hindsight: the latest segments, as far back as their phase is in `old`, were really `new`."""
        segments = self.buffer.segments
        index = len(segments) - 1
        while index >= 0 and segments[index][1] in old:
            segments[index] = segments[index][0], new
            index -= 1

    def bookmark(self) -> Bookmark:
        """The latest segment, to be relabelled later."""
        return self.buffer.segments, len(self.buffer.segments) - 1

    def relabel_at(self, bookmark: Bookmark, new: str) -> None:
        segments, index = bookmark
        if index >= 0:
            segments[index] = segments[index][0], new

    def was_just_in(self, phase: str) -> bool:
        return phase in [each for _, each in self.buffer.segments[-2:]]

    def pause(self, kind: str, clock: Clock, start: Mark | None) -> None:
        """Ends a pause that began at `start`. Safe from any thread."""
        buffer = self.buffer
        if start is None or clock is not buffer.clock or not buffer.segments:
            return
        end = clock.mark()
        if end is not None and len(buffer.pauses) < 16 * MAX_DETAILS:
            buffer.pauses.append((kind, start, end))

    def use_clock(self, clock: Clock) -> None:
        if clock is not self.clock:
            self.clock = clock
            self.cut()
            self.garbage.use(clock)

    def end_steps(self, count: int = 1) -> None:
        self.buffer.record.steps += count
        self.steps += count
        self.cut()

    def hand_over(self, then: Callable[[], None]) -> None:
        """`then` runs once all that came before has been reported. It waits for no device."""
        self.buffer.then = then
        self.cut()

    def cut_if_long(self) -> None:
        buffer = self.buffer
        if len(buffer.segments) > MAX_MARKS or len(buffer.spans) + len(buffer.pauses) > MAX_DETAILS:
            self.cut()

    def cut(self) -> None:
        ended, clock, end = self.buffer, self.clock, None
        if self.garbage.log:
            ended.pauses += [(COLLECTION, start, stop) for start, stop in self.garbage.take()]
        if ended.segments and (end := ended.clock.mark()) is None:
            return
        following = EventBuffer(clock)
        start = end if clock is ended.clock or end is None else clock.mark()
        if start is not None:
            following.segments.append((start, self.phase))
        if clock is not HOST:
            following.is_detailed = self._can_afford_detail(ended)
        if self.buffer is ended:  # or else a signal handler has cut it meanwhile
            ended.end, self.buffer = end, following
            self._ended.append(ended)
            if following.is_detailed != ended.is_detailed:
                self.on_detail(following.is_detailed)
        if ended.clock is not HOST or len(self._ended) > MAX_UNREAD:
            self.collect()

    def collect(self, in_background: bool = False) -> None:
        """Reports the buffers that can be read, unless another thread is doing so."""
        if self._reading.locked():  # `acquire` would leave it held if a signal's exception came right after
            return
        with self._reading:
            while self._ended:
                devices = self._devices_in(self._ended[0])
                if not (devices[0] if devices else HOST).relaxed(self._read_oldest, devices, in_background):
                    break

    def progress(self, open_waits: list[Mark]) -> DeviceProgress | None:
        """For the background thread."""
        with self._reading:
            if self.clock is HOST or not self.clock.may_read(True):
                return None
            buffers = [*self._ended.copy(), self.buffer]
            return self.clock.relaxed(
                device_progress, self.clock, buffers, self._reader.open_spans, open_waits
            )

    def ask(self, question: Callable[..., Result], *args: object) -> Result | None:
        """Calls the clock's method from the background thread. None where it may not."""
        with self._reading:
            return self.clock.relaxed(question, *args) if self.clock.may_read(True) else None

    def sample_idleness(self, seconds: float) -> bool | None:
        """Whether the device has nothing to do. If so it has reached the host's segment, which loses time."""
        buffer, segment = self.buffer, len(self.buffer.segments) - 1
        is_idle = self.ask(buffer.clock.is_idle)
        if is_idle is not None and buffer.clock is not HOST and self.has_one_device:
            self._reader.knows_idleness = True
            if is_idle and segment >= 0:
                buffer.idle.append((segment, seconds))
        return is_idle

    def wait_for_reader(self) -> None:
        with self._reading:
            pass

    def finish(self) -> None:
        """Reports what is left. A device that stays behind for too long costs the times, not the counts."""
        self.buffer.is_last = True
        self.cut()
        deadline = time.monotonic() + FINISH_SECONDS
        self.collect()
        while self._ended and time.monotonic() < deadline:
            time.sleep(0.002)
            self.collect()
        self.report_counts()

    def report_counts(self) -> None:
        """The end, which touches no device."""
        if not self._reading.acquire(timeout=FINISH_SECONDS):
            return
        try:
            unread, self.buffer = [*self._ended, self.buffer], EventBuffer(HOST)
            self._ended.clear()
            if self._carried is not None and not self._carried.is_empty:
                self._report(self._carried)
            for buffer in unread:
                self._reader.count_without_times(buffer)
                record = self._carry(buffer.record)
                if buffer.then is not None:
                    self._hand_over(record, buffer.then)
                    record = StepRecord()
            if not record.is_empty:
                self._report(record)
        finally:
            self._reading.release()

    def forget(self) -> None:
        self.clock, self.buffer, self._carried, self._reader = HOST, EventBuffer(HOST), None, BufferReader()
        self._ended.clear()
        self.garbage.use(HOST)

    def _can_afford_detail(self, ended: EventBuffer) -> bool:
        now, credit = time.monotonic(), self._detail_credit
        if ended.is_detailed:
            credit -= SECONDS_A_DETAIL * (len(ended.spans) + len(ended.pauses))
        credit = min(credit + DETAIL_SHARE * (now - self._credited_at), DETAIL_SAVINGS_SECONDS)
        self._detail_credit, self._credited_at = credit, now
        return credit >= 0

    def _devices_in(self, buffer: EventBuffer) -> list[Clock]:
        if not (buffer.spans or self._reader.open_spans):
            return [] if buffer.clock is HOST else [buffer.clock]
        clocks = {span.clock for span in buffer.spans + self._reader.open_spans}
        return list((clocks | {buffer.clock}) - {HOST})

    def _read_oldest(self, devices: list[Clock], in_background: bool) -> bool:
        """Returns whether it could be read."""
        for clock in devices:
            if not clock.may_read(in_background):
                return False
        if self._ended[0].clock is not HOST and not self._ended[0].has_passed():
            return False
        buffer = self._ended.popleft()
        try:
            self._reader.read(buffer)
        finally:
            record = self._carry(buffer.record)
        if buffer.then is not None:
            self._hand_over(record, buffer.then)
        elif record.steps or sum(record.phases.get(p, 0) for p in OPAQUE_PHASES) > LONG_BREAK_SECONDS:
            self._report(record)
        return True

    def _hand_over(self, last: StepRecord, then: Callable[[], None]) -> None:
        if not last.is_empty:
            self._report(last)
        self._carried = None
        then()

    def _carry(self, record: StepRecord) -> StepRecord:
        if self._carried is None:
            self._carried = record
        else:
            self._carried.merge(record)
        return self._carried

    def _report(self, record: StepRecord) -> None:
        if self.submit is not None:
            if not self.times_phases:
                record.phases.clear()
            elif self.sees_waits and record.steps and "graph" not in record.phases:
                record.phases.setdefault("communication", 0.0)
            self._carried = None
            self.submit(record)
