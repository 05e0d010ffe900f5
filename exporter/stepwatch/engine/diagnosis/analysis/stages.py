"""The ranks that do the same work, which alone can be compared."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from stepwatch.engine.diagnosis.analysis.pace import Pace
from stepwatch.engine.diagnosis.analysis.steady import quantile

STANDARD_ERRORS = 4
FEWEST_HEALTHY = 1 / 8  # of a stage's ranks. Fewer may simply have less to do.


@dataclass(frozen=True)
class Stage:
    ranks: list[int]
    usual: int  # the rank that stands for the healthy ones
    error: float  # the usual standard error of their work

    @classmethod
    def of(cls, ranks: list[int], paces: Mapping[int, Pace], threshold: float) -> "Stage":
        """The median rank is the usual one, unless it is itself far slower than a group of others."""
        ordered = sorted(ranks, key=lambda number: paces[number].work)
        error = quantile([paces[number].work_error for number in ranks], 0.5)
        middle, fast = (paces[ordered[int((len(ranks) - 1) * level)]] for level in (0.5, FEWEST_HEALTHY))
        noise = math.hypot(max(middle.work_error, error), max(fast.work_error, error))
        if middle.work - fast.work > max(threshold * fast.work, STANDARD_ERRORS * noise):
            ordered = [number for number in ordered if paces[number].work < (middle.work + fast.work) / 2]
        return cls(ranks, ordered[(len(ordered) - 1) // 2], error)
