"""How far a device has come, while its host is further ahead or stuck."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from stepwatch.client.timing.clock import Clock, Mark
from stepwatch.client.timing.event_buffer import GRADIENTS, POINT_TO_POINT, WAIT, EventBuffer, Span


@dataclass(frozen=True)
class DeviceProgress:
    phase: str | None
    steps_behind: int
    marks_behind: int
    is_busy: bool
    is_waiting: bool | None  # for a collective
    unreached: Counter[object]  # of what the host has issued: by group, or by operation and peer


def device_progress(
    clock: Clock, buffers: list[EventBuffer], earlier_spans: list[Span], open_waits: list[Mark]
) -> DeviceProgress:
    """`buffers` are those not yet read, and `open_waits` the starts of waits that the host is still in."""
    passed = clock.has_passed
    buffers = [buffer for buffer in buffers if buffer.clock is clock]
    segments = [segment for buffer in buffers for segment in list(buffer.segments)]
    reached = [phase for mark, phase in segments if passed(mark)]
    phase = reached[-1] if reached else None
    is_waiting: bool | None = any(map(passed, open_waits)) or any(
        kind in (WAIT, GRADIENTS) and passed(start) and not passed(end)
        for buffer in buffers
        for kind, start, end in list(buffer.pauses)
    )
    may_wait_unseen = phase == "graph"
    unreached: Counter[object] = Counter()
    for span in earlier_spans + [span for buffer in buffers for span in list(buffer.spans)]:
        if span.clock is not clock or span.start is None:
            continue
        if not passed(span.start):
            unreached[(span.op, span.peer) if span.op in POINT_TO_POINT else span.group] += 1
        elif span.end is None:
            may_wait_unseen = True
        elif not passed(span.end):
            is_waiting = True
    is_busy = not clock.is_idle()
    return DeviceProgress(
        phase=phase,
        steps_behind=sum(each.record.steps for each in buffers if each.end and not passed(each.end)),
        marks_behind=len(segments) - len(reached),
        is_busy=is_busy,
        is_waiting=None if may_wait_unseen and is_busy and not is_waiting else is_waiting,
        unreached=unreached,
    )
