"""A run of marks on one clock, as the training thread writes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Optional

from stepwatch.client.record import StepRecord
from stepwatch.client.timing.clock import Clock, Mark

OPAQUE_PHASES = ("checkpoint", "evaluation", "compile")  # what happens inside them stays in them
# The script's code between a forward and its backward. It is the loss, unless it takes longer than forward.
AFTER_FORWARD = "after forward"

POINT_TO_POINT = ("send", "recv")  # they are not counted in a group's sequence

# Kinds of pause.
COLLECTION = "collection"
WAIT = "wait"  # for a collective
STALL = (
    "stall"  # for something else on the device, so it is communication only while a collective is in flight
)
GRADIENTS = "gradients"  # a stall between the last gradient and the end of backward

Segment = tuple[Mark, Optional[str]]  # noqa: UP045 (where it starts, and its phase)
Pause = tuple[str, Mark, Mark]


class Span:
    """One collective. Any thread may set its end. With no start or no end, it is counted but not timed."""

    start: Mark | None = None
    end: Mark | None = None
    ends_later = False  # a callback will set its end
    is_estimated = False  # it takes as long for each byte as the last that was timed
    blocks_compute = False
    peer: int | None = None  # of a send or a receive
    read_seconds: Callable[[], float | None] | None = None  # where its end cannot be marked

    def __init__(self, op: str, size: int, group: str, group_size: int, clock: Clock) -> None:
        self.op, self.size, self.group, self.group_size, self.clock = op, size, group, group_size, clock


class EventBuffer:
    __slots__ = (
        "clock",
        "end",
        "idle",
        "is_detailed",
        "is_last",
        "pauses",
        "readers",
        "record",
        "segments",
        "spans",
        "then",
    )

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.record = StepRecord()
        self.segments: list[Segment] = []
        self.pauses: list[Pause] = []
        self.spans: list[Span] = []
        self.idle: list[tuple[int, float]] = []  # samples of an idle GPU: the segment, and the seconds
        self.readers: list[Callable[[StepRecord], None]] = []  # for values that the device has yet to write
        self.end: Mark | None = None  # it belongs to the next buffer, which starts there
        self.is_detailed = True  # whether its collectives and waits are timed
        self.is_last = False
        self.then: Callable[[], None] | None = None  # once it has been reported

    def own_marks(self) -> list[Mark]:
        marks = [mark for mark, _ in self.segments]
        for _, start, end in self.pauses:
            marks += start, end
        return marks

    def has_passed(self) -> bool:
        has_passed = self.clock.has_passed
        return (self.end is None or has_passed(self.end)) and all(map(has_passed, self.own_marks()))
