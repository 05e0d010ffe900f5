"""Counts and times quick steps that only repeat the step before, without the tracker.

The tracker's bookkeeping is a noticeable share of a step that takes a millisecond. So once two such steps
have had the same events, a hook only checks that its event is the next one, and marks the time. At the first
that is not, the step's events so far are played to the tracker, which carries on as if it had seen them.
"""

from __future__ import annotations

from threading import get_ident
from time import perf_counter

from stepwatch.client.timing.tracker import MAX_EVENTS, OPTIMIZER_STEP, Event, Leave, StepTracker

QUICK_SECONDS = 0.005
TRACKED_EVERY_SECONDS = 0.05  # for what is read only now and then, such as a GPU's memory and loss
_NEVER_REPEATED = frozenset({"epoch_wait", "own_gc"})


class Repeats:
    def __init__(self, tracker: StepTracker) -> None:
        self.is_on = False
        self._tracker, self._timeline = tracker, tracker.timeline
        self._last: list[Event] = []  # of the last step that the tracker saw
        self._calls: list[tuple[Event, str | None, str | None]] = []  # with its phase, and the next gap's
        self._counts: dict[str, float] = {}
        self._batches = self._batches_before = 0
        self._steps_before: int | None = None
        self._done, self._is_inside = 0, False
        self._ended_at = self._until = 0.0
        self._leave_tracked: Leave | None = None

    def consider(self, may_repeat: bool) -> None:
        """As a step of the tracker's ends. Only a step whose loss is finite may be repeated."""
        tracker, buffer, now = self._tracker, self._timeline.buffer, perf_counter()
        last, events, seconds = self._last, list(tracker.events), now - self._ended_at
        tracker.events.clear()
        batches, self._batches_before = (
            tracker.counter.batches - self._batches_before,
            tracker.counter.batches,
        )
        self._last, self._ended_at = events, now
        is_repeated = may_repeat and seconds < QUICK_SECONDS and events == last and None not in events
        has_nothing_else = len(buffer.segments) == 2 * len(events) + 1 and not buffer.spans
        updates = [event for event in events if event and event[0] == "update"] if is_repeated else []
        if has_nothing_else and 0 < len(events) < MAX_EVENTS and updates == events[-1:]:
            if not _NEVER_REPEATED.isdisjoint(buffer.record.counts):
                return
            phases = [phase for _, phase in buffer.segments]
            self._calls = list(zip(events, phases[1::2], phases[2::2]))  # noqa: B905
            self._counts, self._batches = {**buffer.record.counts, "not_finite": 0}, batches
            number = buffer.record.step
            self._steps_before = None if number is None else number - tracker.counter.steps
            self._until, self.is_on = now + TRACKED_EVERY_SECONDS, True

    def enter(self, event: Event) -> Leave | None:
        """Only while it is on. With None, the call is the tracker's."""
        expected, phase, _ = self._calls[self._done]
        if event != expected or self._is_inside or get_ident() != self._tracker.thread:
            self.stop()
            return None
        self._is_inside, timeline = True, self._timeline
        if phase != "optimizer":
            self._tracker.probes.hide_modules()
        timeline.phase = phase
        if (mark := timeline.buffer.clock.mark()) is not None:
            timeline.buffer.segments.append((mark, phase))
        return self.leave

    def leave(self, depth: int, result: object) -> None:
        if not self.is_on:
            if self._leave_tracked is not None:
                self._leave_tracked(depth, result)
            return
        timeline, (_, phase, gap) = self._timeline, self._calls[self._done]
        timeline.phase, buffer = None, timeline.buffer
        if (mark := buffer.clock.mark()) is not None:
            buffer.segments.append((mark, gap))
        if phase != "optimizer":
            self._tracker.probes.show_modules()
            self._done, self._is_inside = self._done + 1, False
            return
        self._done, self._is_inside, self._ended_at = 0, False, perf_counter()
        self.is_on = self._ended_at < self._until
        counter = self._tracker.counter
        counter.steps += 1
        counter.batches = self._batches_before = counter.batches + self._batches
        buffer.record.counts.update(self._counts)
        if self._steps_before is not None:
            buffer.record.step = self._steps_before + counter.steps
        timeline.end_steps()

    def stop(self) -> None:
        """Other threads leave it on, as the tracker ignores them too."""
        tracker, thread = self._tracker, self._tracker.thread
        is_in_backward = self._timeline.phase == "backward" and tracker.probes.is_autograd_thread()
        if not self.is_on or not (get_ident() == thread or is_in_backward):
            return
        tracker.probes.show_modules()
        done, is_inside = self._done, self._is_inside
        self.is_on, self._done, self._is_inside, self._leave_tracked = False, 0, False, None
        try:
            tracker.thread = get_ident()
            for place, (event, _, _) in enumerate(self._calls[: done + is_inside]):
                assert event
                if event[0] == "update":
                    tracker.update(OPTIMIZER_STEP)
                elif (leave := getattr(tracker, event[0])(*event[1:])) and place < done:
                    leave(0, None)
                else:
                    self._leave_tracked = leave
        finally:
            tracker.thread = thread
