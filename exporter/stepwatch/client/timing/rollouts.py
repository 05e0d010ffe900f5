"""Tells a policy's rollouts from evaluation. Both call a model without gradients."""

from __future__ import annotations

from stepwatch.client.timing.counting import Batch, StepCounter, is_text

LEAST_FIRST_CALLS = 5  # more than a check of shapes, or teachers, make
FEW_ROWS = 16  # times fewer than an update's. A held-out set, in one batch, is larger than that.


def is_observation(batch: Batch | None) -> bool:
    return batch is not None and not is_text(batch)


class Rollouts:
    """They need no loader of their own, and come before every update or, on-policy, before the very first."""

    def __init__(self) -> None:
        self._first_calls = 0
        self._steps: set[int] = set()  # the last two, if it acted in both

    def begin_with(self, batch: Batch | None, is_training: bool) -> bool:
        """For a call before the first update, with an optimizer waiting and no loader in use."""
        if batch is None or is_text(batch):
            return False
        self._first_calls += 1
        return self._first_calls >= LEAST_FIRST_CALLS and (is_training or batch[0] <= FEW_ROWS)

    def include(self, counter: StepCounter, batch: Batch | None, is_trained: bool, is_training: bool) -> bool:
        step = counter.steps
        # A policy acts on one row for each environment, and learns from many.
        fewer = (
            counter.shape.get("micro_batch_size", 0) / max(1, batch[0])
            if batch and is_observation(batch)
            else 0
        )
        is_unswitched = is_trained and is_training  # a script that evaluates calls `eval`
        if step and self._first_calls >= LEAST_FIRST_CALLS and (fewer > 1 or (fewer and is_unswitched)):
            return True
        if not (is_unswitched or fewer >= FEW_ROWS):
            return False
        self._steps = {step} | (self._steps & {step - 1})
        return len(self._steps) == 2
