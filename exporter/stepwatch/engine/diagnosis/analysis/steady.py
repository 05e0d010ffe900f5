"""A rank's recent training steps, without warm-up, compilation, evaluation and checkpoints."""

import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from stepwatch.engine.state.step_totals import BETWEEN_STEPS
from stepwatch.engine.state.window import MIN_KEPT, Slice, Window
from stepwatch.wire.fields import IDLE

ENOUGH_OF_WINDOW = 1 / 6
ENOUGH_SLICES, ENOUGH_STEPS = 3, 10
LATEST_SLICES = 10
MERGED_SECONDS = 15.0  # of a slice with enough steps to be a sample of its own


class Cost(NamedTuple):
    share: float
    seconds: float  # a step


@dataclass(frozen=True)
class Steady:
    slices: list[Slice]  # oldest first, each with at least one step

    @cached_property
    def steps(self) -> int:
        return sum([piece.steps for piece in self.slices])

    @cached_property
    def seconds(self) -> float:
        return sum([piece.training_seconds for piece in self.slices])

    @cached_property
    def phases(self) -> Mapping[str, float]:
        """Seconds a step, with `other`."""
        sums: dict[str, float] = {}
        for piece in self.slices:
            for phase, seconds in piece.phases.items():
                sums[phase] = sums.get(phase, 0.0) + seconds
        for phase in (*BETWEEN_STEPS, "other"):
            sums.pop(phase, None)
        sums["other"] = max(0.0, self.seconds - sum(sums.values()))
        return {phase: seconds / self.steps for phase, seconds in sums.items()}

    @property
    def is_merged(self) -> bool:
        """Whether few slices tell as much as many do, as in a record's merged past."""
        least = (piece.steps >= ENOUGH_SLICES and piece.seconds >= MERGED_SECONDS for piece in self.slices)
        return len(self.slices) > 1 and all(least)

    def count(self, name: str) -> float:
        return sum([piece.counts.get(name, 0.0) for piece in self.slices])

    def busy_share(self, phases: Iterable[str] = IDLE) -> float:
        """Of the time, in which the device works on those phases."""
        busy = [each.phases.get(phase, 0.0) - each.idle_in(phase) for phase in phases for each in self.slices]
        return sum(busy) / self.seconds

    def time_of(self, attempt_seconds: float) -> float:
        """By the engine's clock."""
        return self.slices[-1].ended_at - (self.slices[-1].attempt_seconds - attempt_seconds)

    def cost_of(self, phase: str) -> Cost:
        """Without the slice that had most of it: one hiccup is not a pattern."""
        if phase == "other":
            each = [piece.unnamed_seconds for piece in self.slices]
        else:
            each = [piece.phases.get(phase, 0.0) for piece in self.slices]
        spent, seconds, steps = sum(each), self.seconds, self.steps
        if len(each) > 1:
            most = max(each)
            worst = self.slices[each.index(most)]
            spent, seconds, steps = spent - most, seconds - worst.training_seconds, steps - worst.steps
        return Cost(spent / seconds if seconds > 0 else 0.0, spent / steps)

    def latest(self, seconds: float) -> "Steady":
        """The newest slices, in which a change shows sooner."""
        count = 0
        for piece in reversed(self.slices):
            if seconds <= 0 and count >= LATEST_SLICES:
                break
            seconds -= piece.seconds
            count += 1
        return Steady(self.slices[-count:])


def steady_steps(
    window: Window, now: float, length: float, is_last: bool, since: float | None
) -> Steady | None:
    """None until there is enough to judge, and once the last step has left the window.

    A last verdict takes the steps that there are, however short or long ago they were. With `since`, only the
    steps after that are judged, so that those before a change do not blur those after it.
    """
    if not is_last and not window.is_current(now, length):
        return None
    slices = [piece for piece in window.slices if piece.steps and not piece.is_warm_up]
    if since is not None:
        after = [piece for piece in slices if piece.started_at + piece.ended_at > 2 * since]
        slices = after if len(after) > 1 else slices if is_last else []  # one slice may be a hiccup
    if not slices:
        return None
    # The window ends at the last step, so that a rank which stops is not judged on ever fewer steps.
    inside = len(slices) - bisect.bisect_left(
        slices, slices[-1].ended_at - length, key=attrgetter("ended_at")
    )
    steady = Steady(slices[-max(inside, MIN_KEPT) :])
    is_long = max(steady.seconds, now - steady.slices[0].opened_at) >= ENOUGH_OF_WINDOW * length
    is_many = len(steady.slices) >= ENOUGH_SLICES or steady.steps >= ENOUGH_STEPS or steady.is_merged
    return steady if (is_long or is_last) and is_many and steady.seconds > 0 else None


def quantile(values: Iterable[float], level: float) -> float:
    """The value at or below that level, so that 0.5 is the lower median."""
    ordered = sorted(values)
    return ordered[int(level * (len(ordered) - 1))]
