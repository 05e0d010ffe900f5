"""Looks at the GPU and at the training thread at random moments, between a sender's ticks.

An empty stream shows that the GPU waits for the host, in the host's phase and line. A busy one
may have the host waiting for it, in a call that returns just as the stream runs dry. That is a sync.
"""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable

from stepwatch.client.sampling.punctual import hurried, notice_seconds
from stepwatch.client.sampling.stack_sampler import StackSampler, stack_of
from stepwatch.client.sampling.stacks import Stack, instruction_of
from stepwatch.client.timing.clock import HOST, Clock, Mark
from stepwatch.client.timing.timeline import Timeline
from stepwatch.wire.limits import SYNC

HOST_PERIOD_SECONDS = 0.2  # with no GPU, there are only stacks to sample
# A young run is sampled often, so that a short one is measured too.
LEAST_PERIOD_SECONDS, MOST_PERIOD_SECONDS, PERIODS_OF_AGE = 0.01, 0.1, 1000
STACK_SECONDS = 0.04  # between stacks, which cost more
LONGEST_SAMPLE_SECONDS = 5.0  # a longer gap is more likely a suspended process than a held GIL
IDLE_MEMORY_SECONDS, LEAST_IDLE_SHARE = 5.0, 0.02  # below that share, a sync costs nothing
POLL_SECONDS, POLL_OF_WAIT = 0.0003, 0.05
MAX_CALLS, MOST_VOTES = 1024, 8


class _Call:
    """One in which the host was found while the GPU was busy."""

    def __init__(self, instruction: object, stack: Stack, seconds: float, now: float) -> None:
        self.instruction, self.stack, self.seconds = instruction, stack, seconds
        self.found_at, self.due_at = now, now + POLL_SECONDS
        self.mark: tuple[Clock, Mark] | None = None  # behind all that the host had launched
        self.has_waited = self.has_drained = False


class Sampler:
    """For the background thread."""

    def __init__(self, timeline: Timeline, stacks: StackSampler) -> None:
        self.thread: Callable[[], int | None] = lambda: None  # that trains, unless it is idle
        self.is_waiting: Callable[[], bool] = lambda: False  # for a collective, or for another stream
        self._timeline, self._stacks, self._dice = timeline, stacks, random.Random()
        self._slot_end = self._due_at = self._sampled_at = self._stack_at = self._began_at = time.monotonic()
        self._idle_share, self._lateness = 0.5, 0.0
        self._call: _Call | None = None
        self._votes: dict[object, int] = {}  # by instruction, for its being a sync, as one may be chance

    def run(self, seconds: float, sleep: Callable[[float], bool]) -> None:
        """`sleep` returns False if the sender was woken."""
        until = time.monotonic() + seconds
        while (
            due := min(self._due_at, self._call.due_at if self._call else math.inf)
        ) < until + notice_seconds():
            if not sleep(max(0.0, due - notice_seconds() - time.monotonic())):
                return
            with hurried():
                time.sleep(max(0.0, due - time.monotonic()))
                now = time.monotonic()
                self._lateness += (min(now - due, LEAST_PERIOD_SECONDS) - self._lateness) / 16
                if now >= self._due_at:
                    self._sample(now)
                if self._call and now >= self._call.due_at:
                    self._follow(self._call, now)
            if now > until:
                return
        sleep(max(0.0, until - time.monotonic()))

    def _sample(self, now: float) -> None:
        timeline, thread = self._timeline, self.thread()
        seconds, self._sampled_at = min(now - self._sampled_at, LONGEST_SAMPLE_SECONDS), now
        phase, is_idle = timeline.phase or "other", None
        if not timeline.steps:
            self._began_at = now
            self._stacks.leave_out()
        elif thread is not None:
            is_idle = timeline.sample_idleness(0.0 if self.is_waiting() else seconds)
        if is_idle is not None:
            self._idle_share += (is_idle - self._idle_share) * -math.expm1(-seconds / IDLE_MEMORY_SECONDS)
        if now - self._stack_at >= STACK_SECONDS:
            seconds, self._stack_at = min(now - self._stack_at, LONGEST_SAMPLE_SECONDS), now
            if is_idle:
                self._stacks.add(phase, stack_of(thread, phase), seconds)
            elif is_idle is not None and self._idle_share > LEAST_IDLE_SHARE:
                self._suspect(thread, phase, seconds, now)
        # One moment in each slot spreads them evenly, and none keeps meeting one part of the step.
        start, period = max(self._slot_end, now), self._period(now)
        self._due_at, self._slot_end = start + self._dice.uniform(0, period), start + period

    def _period(self, now: float) -> float:
        if self._timeline.clock is HOST or not self._timeline.steps:
            return HOST_PERIOD_SECONDS if self._timeline.clock is HOST else MOST_PERIOD_SECONDS / 2
        # A GPU that is nearly always busy, or nearly always idle, takes fewer samples to tell.
        certainty = 1 / max(0.25, 4 * self._idle_share * (1 - self._idle_share))
        period = max(LEAST_PERIOD_SECONDS, (now - self._began_at) / PERIODS_OF_AGE)
        return min(MOST_PERIOD_SECONDS, certainty * period)

    def _suspect(self, thread: int | None, phase: str, seconds: float, now: float) -> None:
        instruction = instruction_of(thread)
        if self._call:
            self._call.seconds += seconds * (instruction == self._call.instruction)
        else:
            self._call = _Call(instruction, stack_of(thread, phase), seconds, now)

    def _follow(self, call: _Call, now: float) -> None:
        timeline, is_inside = self._timeline, instruction_of(self.thread()) == call.instruction
        has_passed = call.mark and timeline.ask(call.mark[0].has_passed, call.mark[1])
        if is_inside and not call.has_drained:
            if call.mark is None and (mark := timeline.ask(timeline.clock.mark)):
                call.mark = timeline.clock, mark
            call.has_waited, call.has_drained = call.has_waited or has_passed is False, bool(has_passed)
            wait = max(POLL_SECONDS, POLL_OF_WAIT * (now - call.found_at))
            # Once the stream has run dry, a sync takes as long to wake up as we do.
            call.due_at = now + min(
                2 * (POLL_SECONDS + self._lateness) if has_passed else wait, MOST_PERIOD_SECONDS
            )
            if call.mark:
                return
        if is_inside:  # with a busy stream, the host may have come round to that call again
            vote = -bool(timeline.ask(timeline.clock.is_idle))
        else:
            vote = (1 if has_passed else -1) * call.has_waited
        votes = max(-MOST_VOTES, min(self._votes.get(call.instruction, 0) + vote, MOST_VOTES))
        if vote and (call.instruction in self._votes or len(self._votes) < MAX_CALLS):
            self._votes[call.instruction] = votes
        if votes > 1:  # so also where it was found too late to see it wait
            self._stacks.add(SYNC, call.stack, call.seconds)
        if call.mark:
            call.mark[0].release([call.mark[1]])
        self._call = None
