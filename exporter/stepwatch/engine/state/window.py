"""A rank's recent steps, in bounded memory."""

import itertools
import math
from collections import deque

from stepwatch.engine.state.names import Names
from stepwatch.engine.state.step_totals import StepTotals
from stepwatch.wire.messages import Record

MAX_SLICES, MIN_SLICES = 120, 8  # the fewer, when memory is short
# While an attempt is young its slices are narrower, so that a short run has enough of them to be judged.
YOUNG_SLICES, LEAST_WIDTH_SECONDS = 8, 0.05
MIN_KEPT = 6  # however old, so that steps as long as the window can be judged


class Slice(StepTotals):
    """Consecutive records. Slow steps get a slice each, and fast ones share one."""

    __slots__ = (
        "attempt_seconds",
        "data_by_wait",
        "ended_at",
        "gc_by_wait",
        "is_warm_up",
        "least_memory",
        "least_wait",
        "opened_at",
        "records",
        "started_at",
        "training_seconds",
        "wait_seconds",
        "work_by_wait",
    )

    def __init__(self, now: float, first_seconds: float, is_warm_up: bool) -> None:
        super().__init__()
        self.opened_at = self.ended_at = now
        self.started_at = now - first_seconds
        self.is_warm_up = is_warm_up
        self.attempt_seconds = 0.0  # the trainer's own time at its end
        self.training_seconds = 0.0  # without the phases that lie between steps
        self.wait_seconds = 0.0  # exposed communication, which every round reads
        self.least_wait = math.inf  # of any record, a step
        self.least_memory: float | None = None
        # Products, summed over the records with steps. They keep how the steps differed, once merged.
        self.records = 0
        self.work_by_wait = self.data_by_wait = self.gc_by_wait = 0.0

    def take(self, record: Record) -> None:
        self.add(record)
        phases = record.phases or {}
        aside = phases.get("checkpoint", 0.0) + phases.get("evaluation", 0.0) + phases.get("compile", 0.0)
        if record.seconds > aside:
            self.training_seconds += record.seconds - aside
        wait = phases.get("communication", 0.0)
        self.wait_seconds += wait
        if record.steps:
            self.records += 1
            if (each := wait / record.steps) < self.least_wait:
                self.least_wait = each
            if each:
                self.work_by_wait += (record.seconds - aside - wait) * each
                self.data_by_wait += phases.get("data", 0.0) * each
                self.gc_by_wait += phases.get("gc", 0.0) * each
        if record.memory:
            self._lower_memory(record.memory.allocated or record.memory.peak_allocated)

    def extend(self, later: "Slice") -> None:
        self.absorb(later)
        self.wait_seconds += later.wait_seconds
        self.records += later.records
        self.work_by_wait += later.work_by_wait
        self.data_by_wait += later.data_by_wait
        self.gc_by_wait += later.gc_by_wait
        self.training_seconds += later.training_seconds
        self.ended_at, self.attempt_seconds = later.ended_at, later.attempt_seconds
        self.least_wait = min(self.least_wait, later.least_wait)
        self._lower_memory(later.least_memory)

    def share_names(self, names: Names) -> None:
        """Each record brings its own copies."""
        self.phases = {names.phases[name]: seconds for name, seconds in self.phases.items()}
        if self.operations:
            self.operations = {names.operations[name]: sums for name, sums in self.operations.items()}

    def _lower_memory(self, amount: float | None) -> None:
        if amount is not None and (self.least_memory is None or amount < self.least_memory):
            self.least_memory = amount


class Window:
    def __init__(self, names: Names, most_slices: int) -> None:
        self.slices: deque[Slice] = deque()
        self.most_slices = most_slices
        self._names = names
        self._steady_seconds = 0.0

    def add(
        self, record: Record, now: float, length: float, attempt_seconds: float, is_warm_up: bool
    ) -> None:
        width = young_width = 2 * length / self.most_slices
        if not is_warm_up:
            self._steady_seconds += record.seconds
            young_width = min(width, max(LEAST_WIDTH_SECONDS, self._steady_seconds / YOUNG_SLICES))
        last = self.slices[-1] if self.slices else None
        if (
            last is None
            or last.seconds + record.seconds > young_width
            or now - last.opened_at > width
            or last.is_warm_up != is_warm_up
        ):
            if last and self._names.are_bulky:
                last.share_names(self._names)
            last = Slice(now, record.seconds, is_warm_up)
            self.slices.append(last)
            self._make_room(now - length)
        last.take(record)
        last.ended_at, last.attempt_seconds = now, attempt_seconds

    def is_current(self, now: float, length: float) -> bool:
        """A step longer than the window stays in it until the next one is overdue."""
        if not self.slices:
            return False
        last = self.slices[-1]
        return now - last.ended_at <= max(length, 1.5 * last.seconds / max(1, last.steps))

    def recent(self, now: float, length: float) -> list[Slice]:
        """Oldest first."""
        if not self.is_current(now, length):
            return []
        return [piece for piece in self.slices if piece.ended_at >= now - length] or [self.slices[-1]]

    def usual(self) -> Slice | None:
        """Of the last few, however long ago they were, the one with the median step."""
        stepped = itertools.islice((piece for piece in reversed(self.slices) if piece.steps), MIN_KEPT)
        ordered = sorted(stepped, key=lambda piece: piece.training_seconds / piece.steps)
        return ordered[(len(ordered) - 1) // 2] if ordered else None

    def usual_step_seconds(self) -> float | None:
        usual = self.usual()
        return usual.training_seconds / usual.steps if usual else None

    def limit_to(self, most_slices: int) -> None:
        self.most_slices, slices = most_slices, self.slices
        while len(slices) > most_slices:  # halve the resolution, and keep the newest slice last
            newest, count = slices.pop(), len(slices)
            for _ in range(count // 2):
                first = slices.popleft()
                first.extend(slices.popleft())
                slices.append(first)
            slices.rotate(-(count % 2))
            slices.append(newest)

    def fold(self, now: float, length: float) -> None:
        """Keeps only the sum, from which an ended rank's gauges are read until it leaves the window."""
        recent = self.recent(now, length)
        for later in recent[1:]:
            recent[0].extend(later)
        self.slices = deque(recent[:1])
        if recent:
            recent[0].is_warm_up = True  # too coarse to be judged, should the rank return

    def _make_room(self, oldest: float) -> None:
        slices = self.slices
        while slices[0].ended_at < oldest and len(slices) > MIN_KEPT + 1:
            slices.popleft()
        if len(slices) > self.most_slices:
            self.limit_to(self.most_slices)
