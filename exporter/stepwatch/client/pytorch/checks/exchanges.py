"""Whether the ranks pass each other anything that could be gradients, weights or activations."""

from __future__ import annotations

import math

from stepwatch.client.timing.tracker import StepTracker
from stepwatch.wire.limits import LOCAL_STEPS

METRIC_BYTES = 256  # outside the model, a collective up to this size carries a loss or a count
_ALWAYS = ("forward", "backward", "optimizer")
_NEVER = ("checkpoint", "evaluation")


class Exchanges:
    def __init__(self, tracker: StepTracker) -> None:
        self._tracker = tracker
        self.begin_trial()

    def begin_trial(self) -> None:
        self.largest_weight = math.inf  # in bytes
        self.has_news = False
        self._last_step = self._longest_gap = 0
        self._are_regular = False

    def note(self, op: str, size: int) -> None:
        """From any thread. The first step does not count, as ranks begin by copying one rank's weights."""
        tracker = self._tracker
        if (step := tracker.counter.steps) == self._last_step or (phase := tracker.timeline.phase) in _NEVER:
            return
        is_models = op in ("send", "recv") or (phase in _ALWAYS and op not in ("broadcast", "barrier"))
        if is_models or size > METRIC_BYTES or size >= self.largest_weight:
            self._longest_gap, self._last_step = max(self._longest_gap, step - self._last_step), step
            self.has_news = not self._are_regular

    def are_regular(self) -> bool:
        """Local SGD may take many steps between two."""
        gap, self.has_news = self._tracker.counter.steps - self._last_step, False
        self._are_regular = self._last_step > 0 and gap <= max(LOCAL_STEPS, 4 * self._longest_gap)
        return self._are_regular
