"""Turns buffers into seconds, once their clock has passed them."""

from __future__ import annotations

import math

from stepwatch.client.record import StepRecord
from stepwatch.client.timing.clock import HOST, Clock, Mark
from stepwatch.client.timing.event_buffer import (
    AFTER_FORWARD,
    COLLECTION,
    GRADIENTS,
    OPAQUE_PHASES,
    STALL,
    WAIT,
    EventBuffer,
    Span,
)
from stepwatch.client.timing.intervals import Interval, overlaps, union
from stepwatch.wire.fields import IDLE

MAX_OPEN_SPANS = 1024
MOST_IDLE_LEFT_SECONDS = 0.5


class BufferReader:
    """A buffer with no detail gets the waits and transfer speeds of the last one that had it."""

    def __init__(self) -> None:
        self.open_spans: list[Span] = []  # from earlier buffers, and still in flight
        self.knows_idleness = False
        self._idle_left = dict.fromkeys(IDLE, 0.0)  # a sample may stand for more time than its step had
        self._waiting_shares: dict[str | None, float] = {}  # by phase
        self._seconds_a_byte: dict[tuple[str, int | None], float] = {}

    def read(self, buffer: EventBuffer) -> None:
        """Fills in the buffer's record, and gives its marks back to the clock."""
        in_flight: list[Interval] = []
        blocking: list[Interval] = []
        if self.open_spans or buffer.spans:
            spans, self.open_spans = self.open_spans + buffer.spans, []
            if buffer.is_detailed:
                self._time_collectives(buffer, spans, in_flight, blocking)
            else:
                self._estimate_collectives(buffer.record, buffer.clock, spans)
        if buffer.segments:
            self._time_phases(buffer, in_flight, blocking)
        for read in buffer.readers:
            read(buffer.record)
        if buffer.clock is not HOST:
            buffer.clock.release(buffer.own_marks())

    def count_without_times(self, buffer: EventBuffer) -> None:
        """For a buffer whose end the device never reached."""
        spans, self.open_spans = self.open_spans + buffer.spans, []
        for span in spans:
            _count(buffer.record, span, None)

    def _time_phases(self, buffer: EventBuffer, in_flight: list[Interval], blocking: list[Interval]) -> None:
        since, segments, record = buffer.clock.since, buffer.segments, buffer.record
        origin, phase = segments[0]
        pauses: dict[str, list[Interval]] = {COLLECTION: [], WAIT: blocking, STALL: [], GRADIENTS: []}
        for kind, start, end in buffer.pauses:
            if buffer.is_detailed or kind == COLLECTION:
                pauses[kind].append((since(start, origin), since(end, origin)))
        spent: dict[str | None, float] = {}
        times, now = [0.0], 0.0
        for mark, following in segments[1:]:
            at = max(now, since(mark, origin))  # marks on two streams may pass out of order
            spent[phase] = spent.get(phase, 0.0) + at - now
            times.append(at)
            now, phase = at, following
        if buffer.is_last and phase is None:  # what a script does after training is not a step
            end = max([now, *(end for _, end in pauses[WAIT])])
        else:
            end = max(now, since(buffer.end, origin))
        spent[phase] = spent.get(phase, 0.0) + end - now
        record.seconds += end
        idle: dict[str | None, float] = {}
        for segment, seconds in buffer.idle[:]:
            idle[segments[segment][1]] = idle.get(segments[segment][1], 0.0) + seconds
        if buffer.pauses or buffer.spans or blocking:
            stalls = overlaps(union(pauses[STALL] + pauses[GRADIENTS]), union(in_flight))
            waits = pauses[WAIT] + [piece for _, piece in stalls]
            for name, seconds in self._carve(buffer, spent, [*times, end], pauses[COLLECTION], waits).items():
                idle[name] = idle.get(name, 0.0) - seconds
        if 0 < (loss := spent.pop(AFTER_FORWARD, 0.0)) <= spent.get("forward", 0.0):
            spent["forward"] += loss
            idle["forward"] = idle.get("forward", 0.0) + idle.get(AFTER_FORWARD, 0.0)
        if self.knows_idleness:
            self._count_idleness(record, spent, idle)
        for name, seconds in spent.items():
            if name is not None:
                record.phases[name] = record.phases.get(name, 0.0) + max(0.0, seconds)

    def _count_idleness(
        self, record: StepRecord, spent: dict[str | None, float], idle: dict[str | None, float]
    ) -> None:
        for phase, field in IDLE.items():
            left = self._idle_left[phase] + idle.get(phase, 0.0)
            seconds = max(0.0, min(left, spent.get(phase, 0.0)))
            record.counts[field] = record.counts.get(field, 0.0) + seconds
            self._idle_left[phase] = max(-MOST_IDLE_LEFT_SECONDS, min(left - seconds, MOST_IDLE_LEFT_SECONDS))

    def _carve(
        self,
        buffer: EventBuffer,
        spent: dict[str | None, float],
        times: list[float],
        collections: list[Interval],
        waits: list[Interval],
    ) -> dict[str | None, float]:
        """Moves pauses out of the phases that they fell in. Returns the garbage collector's."""
        collecting = _by_phase(buffer, times, collections)
        if buffer.is_detailed:
            paused = _by_phase(buffer, times, collections + waits) if waits else collecting
            waiting = {phase: seconds - collecting.get(phase, 0.0) for phase, seconds in paused.items()}
            for phase, seconds in spent.items():
                self._waiting_shares[phase] = waiting.get(phase, 0.0) / seconds if seconds else 0.0
        else:
            waiting = {
                phase: (seconds - collecting.get(phase, 0.0)) * self._waiting_shares.get(phase, 0.0)
                for phase, seconds in spent.items()
            }
        for name, parts in (("gc", collecting), ("communication", waiting)):
            for phase, seconds in parts.items():
                if seconds > 0:
                    spent[phase] = max(0.0, spent[phase] - seconds)
                    spent[name] = spent.get(name, 0.0) + seconds
        return collecting

    def _time_collectives(
        self, buffer: EventBuffer, spans: list[Span], in_flight: list[Interval], blocking: list[Interval]
    ) -> None:
        record = buffer.record
        origins: dict[Clock, Mark] = {buffer.clock: buffer.segments[0][0]} if buffer.segments else {}
        # A group runs one collective at a time, and time in its queue is not transfer time.
        free_at: dict[tuple[Clock, str], float] = {}
        unseen_since: dict[tuple[Clock, str], float] = {}
        finished: list[Span] = []
        for span in spans:
            clock, group = span.clock, (span.clock, span.group)
            if span.start is None:
                _count(record, span, None)
                continue
            if not clock.has_passed(span.start):
                self.open_spans.append(span)
                continue
            origin = origins.setdefault(clock, span.start)
            start, end = clock.since(span.start, origin), math.inf
            if span.end is None and not span.ends_later:
                _count(record, span, span.read_seconds() if span.read_seconds else None)
                unseen_since.setdefault(group, start)
                finished.append(span)
                continue
            if span.end is not None and clock.has_passed(span.end):
                end = clock.since(span.end, origin)
                if span.blocks_compute and clock is buffer.clock:
                    blocking.append((start, end))
                ran_from = max(start, free_at.get(group, start))
                _count(record, span, None if group in unseen_since else max(0.0, end - ran_from))
                start, free_at[group] = unseen_since.pop(group, start), max(end, ran_from)
                finished.append(span)
            else:
                self.open_spans.append(span)
            if clock is buffer.clock:
                in_flight.append((start, end))
        in_flight += [(start, math.inf) for group, start in unseen_since.items() if group[0] is buffer.clock]
        for span in finished:
            span.clock.release((span.start,) if span.end is None else (span.start, span.end))
        while len(self.open_spans) > (0 if buffer.is_last else MAX_OPEN_SPANS):
            _count(record, self.open_spans.pop(0), None)
        for key, sums in record.collectives.items():
            if sums.get("seconds") and sums.get("bytes"):
                self._seconds_a_byte[key] = sums["seconds"] / sums["bytes"]

    def _estimate_collectives(self, record: StepRecord, clock: Clock, spans: list[Span]) -> None:
        marks: list[Mark] = []
        totals: dict[tuple[str, int | None], list[int]] = {}
        for span in spans:
            is_marked = span.is_estimated or span.end is not None
            is_timed = is_marked or (span.read_seconds and span.read_seconds() is not None)
            total = totals.setdefault((span.op, span.group_size if is_timed else None), [0, 0])
            total[0] += 1
            total[1] += span.size
            if is_marked and span.clock is clock:
                marks += (span.start,) if span.end is None else (span.start, span.end)
        clock.release(marks)
        for (op, group_size), (count, size) in totals.items():
            speed = self._seconds_a_byte.get((op, group_size))
            if speed is None:
                record.add_collective(op, None, {"count": count, "bytes": size})
            else:
                record.add_collective(
                    op, group_size, {"count": count, "bytes": size, "seconds": size * speed}
                )


def _by_phase(buffer: EventBuffer, times: list[float], pauses: list[Interval]) -> dict[str | None, float]:
    seconds: dict[str | None, float] = {}
    for index, (start, end) in overlaps(list(zip(times, times[1:])), union(pauses)):  # noqa: B905, RUF007
        phase = buffer.segments[index][1]
        if phase not in OPAQUE_PHASES:
            seconds[phase] = seconds.get(phase, 0.0) + end - start
    return seconds


def _count(record: StepRecord, span: Span, seconds: float | None) -> None:
    sums: dict[str, float] = {"count": 1, "bytes": span.size}
    if seconds is not None:
        sums["seconds"] = seconds
    # With no group size, bytes that were not timed stay out of the bus bandwidth.
    record.add_collective(span.op, None if seconds is None else span.group_size, sums)
