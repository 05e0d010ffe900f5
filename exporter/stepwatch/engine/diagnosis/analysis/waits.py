"""What the ranks of a whole job wait for, in seconds a step.

In each step the last rank to arrive waits only for the transfer, or for the pipeline to fill. That is the
floor. What its peers wait above it is for one another, as far as their own work varies enough to explain it.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from stepwatch.engine.diagnosis.analysis.steady import Steady, quantile
from stepwatch.model.job import JobSpec

MERGED_STEPS = 1.5  # a record, above which single steps are no longer seen
HICCUPS, SLICES_WITH_HICCUPS = 2, 12
OF_THE_MEAN_VARIANCE = 0.1


class WorkVariance(NamedTuple):
    """The variance of a rank's work, and of two parts of it, that its own wait makes up for.

    Lengths that change on all ranks at once add nothing to it, nor does a jittery network.
    """

    work: float
    data: float
    gc: float
    wait: float  # the mean
    usual_wait: float  # the same without hiccups
    records: int

    @classmethod
    def of(cls, steady: Steady) -> "WorkVariance":
        slices, steps = steady.slices, steady.steps
        waited, records = sum([p.wait_seconds for p in slices]), sum([p.records for p in slices])
        wait, freedom = waited / steps, max(1, records - 1)
        longest = sorted([(p.wait_seconds, p.steps) for p in slices])[-HICCUPS:]
        left_out = longest if len(slices) >= SLICES_WITH_HICCUPS else longest[-1:] * (len(slices) > 1)
        data, gc = (sum([p.phases.get(phase, 0.0) for p in slices]) * wait for phase in ("data", "gc"))
        return cls(
            max(0.0, (steady.seconds - waited) * wait - sum([p.work_by_wait for p in slices])) / freedom,
            max(0.0, data - sum([p.data_by_wait for p in slices])) / freedom,
            max(0.0, gc - sum([p.gc_by_wait for p in slices])) / freedom,
            wait,
            (waited - sum(each for each, _ in left_out)) / (steps - sum(each for _, each in left_out)),
            records,
        )


@dataclass(frozen=True)
class Waits:
    """Those of the busiest stage's ranks, which set the pace."""

    step: float
    turns: float  # for whichever rank is slowest in that step
    hiccups: float  # the part of that which the one or two worst steps add
    turns_phase: str | None  # `data` or `gc`, if it makes most of the difference
    is_shared: bool  # most ranks take such turns, again and again
    bubble: float
    transfer: float
    records: int


def waits_of(ranks: list[Steady], spec: JobSpec, stages: int) -> Waits:
    variances, count = [WorkVariance.of(steady) for steady in ranks], len(ranks)
    step = fmean(steady.seconds / steady.steps for steady in ranks)
    wait, variance = fmean(each.wait for each in variances), fmean(each.work for each in variances)
    records = sum(each.records for each in variances)
    newest_first = ([piece.least_wait for piece in reversed(steady.slices)] for steady in ranks)
    floor = quantile(map(min, zip(*newest_first, strict=False)), 0.5)
    turns, recurs = wait - floor, fmean(each.usual_wait for each in variances) - floor >= (wait - floor) / 3
    is_merged = sum(steady.steps for steady in ranks) > MERGED_STEPS * records
    if count > 1 and is_merged:
        turns = max(turns, expected_turns(variance, count))  # merging hides the floor, but not the variance
    # No rank can be further above the mean than this, which one late rank among even ones reaches.
    turns = max(0.0, min(turns, math.sqrt(variance * (count - 1)), wait))
    calmer = sorted(each.work for each in variances)[: count - math.ceil(count / 4)]
    is_shared = recurs and bool(calmer) and fmean(calmer) > OF_THE_MEAN_VARIANCE * variance
    parts = {"data": fmean(each.data for each in variances), "gc": fmean(each.gc for each in variances)}
    phase = next((name for name, part in parts.items() if part > variance / 2), None)
    rest = wait - turns if stages == 1 else min(wait - turns, floor)  # without another stage's stalls
    bubble = bubble_in(rest, step, spec, stages)
    hiccups = 0.0 if is_merged else _hiccups(ranks)
    return Waits(step, turns, hiccups, phase, is_shared, bubble, rest - bubble, records)


def _hiccups(ranks: list[Steady]) -> float:
    newest_first = ([piece.wait_seconds / piece.steps for piece in reversed(s.slices)] for s in ranks)
    waits = sorted([sum(each) / len(each) for each in zip(*newest_first, strict=False)], reverse=True)
    count = HICCUPS if len(waits) >= SLICES_WITH_HICCUPS else min(1, len(waits) - 1)
    return sum(each - waits[count] for each in waits[:count]) / len(waits)


def expected_turns(variance: float, count: int) -> float:
    """By how much the slowest of that many ranks is above their mean, if their work is normal."""
    if count < 2:
        return 0.0
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25)) * math.sqrt(variance * count / (count - 1))


def bubble_in(floor: float, step: float, spec: JobSpec, stages: int) -> float:
    """With the micro-batches unknown, a transfer cannot be told from the bubble."""
    if stages > 1 and "gradient_accumulation" in spec.given:
        return min(floor, (step - floor) * (stages - 1) / spec.gradient_accumulation)
    return floor if stages > 1 else 0.0
