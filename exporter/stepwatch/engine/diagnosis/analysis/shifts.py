"""When a figure of a rank's steps went from one level to another."""

import itertools
import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from stepwatch.engine.state.window import Slice

STANDARD_ERRORS = 3
LEAST_SHIFT = 0.02  # of the higher level
Measure = Callable[[Slice], float]


class Shift(NamedTuple):
    at: float
    precision_seconds: float
    size: float


def shift_in(slices: Sequence[Slice], measure: Measure, is_rise: bool) -> Shift | None:
    """The one rise, or fall, that fits the slices best by least squares. None if it may be noise."""
    if len(slices) < 3:
        return None
    values = list(map(measure, slices))
    ceiling = sorted(values)[-2]  # one hiccup is not a level
    values = [min(value, ceiling) * (1 if is_rise else -1) for value in values]
    split = _best_split(values)
    # The slices on either side of the split may each hold some of both levels.
    before, after = values[: split - 1] or values[:1], values[split + 1 :] or values[-1:]
    low, high = fmean(before), fmean(after)
    squares = sum((value - low) ** 2 for value in before) + sum((value - high) ** 2 for value in after)
    size, noise = high - low, STANDARD_ERRORS * math.sqrt(squares / max(1, len(before) + len(after) - 2))
    if size <= max(LEAST_SHIFT * max(high, -low), noise * math.sqrt(1 / len(before) + 1 / len(after))):
        return None
    last, first = slices[split - 1 : split + 1]
    early, on_time = (min(1.0, max(0.0, (value - low) / size)) for value in values[split - 1 : split + 1])
    at = last.ended_at - early * last.seconds + (1 - on_time) * first.seconds
    precision = max(last.seconds, first.seconds) * max(1.0, (noise / size) ** 2)
    return Shift(min(at, first.ended_at), precision, size)


def _best_split(values: list[float]) -> int:
    count, mean = len(values), fmean(values)
    below = [0.0, *itertools.accumulate(mean - value for value in values)]
    return max(range(1, count), key=lambda split: below[split] / math.sqrt(split * (count - split)))
