"""Tells early that a script's steps cannot be seen. It counts passes and no time, so a slow start is safe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.rehearsal.inside.folder import Part

# Backward passes with no step, by whether the script has an optimizer. With one, it may accumulate, and
# may change weights in between, as adversarial training does.
MOST_PASSES = {False: 512, True: 8192}
MOST_PASSES_THAT_CHANGE_WEIGHTS = {False: 16, True: 256}
FIRST_TOLD = 32
_UPDATES = ("add", "sub", "lerp", "_fused_")  # in operators' names; sharding only copies into weights


class FirstStep:
    def __init__(self, part: Part, reporter: Reporter, weights: Callable[[], Iterable[int]]) -> None:
        self._part, self._reporter, self._weights = part, reporter, weights
        self._turns: Counter[str | None] = Counter()
        self._addresses: set[int] | None = None  # in this phase, as sharding moves weights
        self._changes, self._changed_after = 0, 0

    def enter(self, phase: str | None) -> None:
        if self._reporter.timeline.steps:
            return
        self._addresses = None
        self._turns[phase] += 1
        count, has_optimizer = self._turns[phase], self._reporter.has_optimizer
        is_told = count >= FIRST_TOLD and count.bit_length() > (count - 1).bit_length()  # at each doubling
        if phase == "backward":
            if self._changes >= MOST_PASSES_THAT_CHANGE_WEIGHTS[has_optimizer]:
                self._give_up(f"it changed its weights after {self._changes:,} backward passes")
            if count > MOST_PASSES[has_optimizer]:
                self._give_up(f"it made {count - 1:,} backward passes")
            if is_told:
                self._part.progress(f"in step 1 ({count:,} backward passes or more, and no optimizer step)")
        elif phase in ("forward", "evaluation", "generation") and is_told and not self._turns["backward"]:
            self._part.progress(f"not training ({count:,} calls of a model or more, and no backward pass)")

    def note_write(self, operator: str, written: Iterable[int]) -> None:
        timeline, passes = self._reporter.timeline, self._turns["backward"]
        if timeline.steps or timeline.phase or passes == self._changed_after:
            return
        if any(word in operator for word in _UPDATES):
            self._addresses = set(self._weights()) if self._addresses is None else self._addresses
            if not self._addresses.isdisjoint(written):
                self._changes, self._changed_after = self._changes + 1, passes

    def _give_up(self, what: str) -> None:
        self._part.fail(
            f"the script's steps cannot be seen: {what}, and never called an optimizer's step(). "
            "Make the update in the step() of a torch.optim.Optimizer, which may be your own subclass"
        )
