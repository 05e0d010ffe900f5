"""A rank's last checkpoints, evaluations or new epochs, which may lie many windows apart."""

from dataclasses import dataclass
from typing import NamedTuple

KEPT = 32  # of each kind
OF_A_LONG_RUN = 4


@dataclass(slots=True)
class _Break:
    after_steps: int
    seconds: float
    ended: float  # seconds into the attempt


class Schedule(NamedTuple):
    seconds: float  # that one takes
    period: float
    steps: float  # between two
    first: float  # when the first of them began, and the last ended
    last: float

    @property
    def share(self) -> float:
        return self.seconds / self.period


class Breaks:
    """Of one phase between steps. Its times are seconds into the attempt."""

    def __init__(self, since: float = 0.0) -> None:
        self._kept = [_Break(-1, 0.0, since)]  # the first only marks the start

    def add(self, after_steps: int, seconds: float, ended: float) -> None:
        last = self._kept[-1]
        if last.after_steps == after_steps:  # another file of the same checkpoint
            last.seconds, last.ended = last.seconds + seconds, ended
        else:
            self._kept.append(_Break(after_steps, seconds, ended))
            del self._kept[:-KEPT]

    def schedule(self, now: float, window: float) -> Schedule | None:
        """Over the window if it holds two, and else over the last few."""
        kept = self._kept
        inside = sum(each.ended >= now - window for each in kept[1:])
        count = inside if inside >= 2 else min(OF_A_LONG_RUN, len(kept) - 1)
        if count < 2:
            return None
        start, first, last = kept[-count - 1].ended, kept[-count], kept[-1]
        if inside >= 2:
            start = max(start, min(now - window, first.ended - first.seconds))
        seconds = sum(each.seconds for each in kept[-count:]) / count
        # The period grows once the next is overdue.
        gap = (last.ended - first.ended) / (count - 1)
        period = max(gap, (last.ended - start) / count, (now - start) / (count + 1), seconds)
        steps = (last.after_steps - first.after_steps) / (count - 1)
        return Schedule(seconds, period, steps, first.ended - first.seconds, last.ended)


class _Start(NamedTuple):
    at: float
    after_steps: int
    epochs: int
    seconds: float


class EpochStarts:
    """The waits for an epoch's first batches. Its times are the engine's, as a long wait is also a hang."""

    __slots__ = ("_kept",)

    def __init__(self) -> None:
        self._kept: list[_Start] = []

    def add(self, at: float, after_steps: int, count: int, seconds: float) -> None:
        if count:
            self._kept = [*self._kept[-OF_A_LONG_RUN:], _Start(at, after_steps, count, seconds)]
        elif self._kept:  # for another worker's first batch
            self._kept[-1] = self._kept[-1]._replace(at=at, seconds=self._kept[-1].seconds + seconds)

    def schedule(self, now: float) -> Schedule | None:
        """The oldest only marks the start, so the run's first, which nothing can save, never counts."""
        if len(self._kept) < 2:
            return None
        first, *later = self._kept
        last, count = later[-1], sum(each.epochs for each in later)
        seconds = sum(each.seconds for each in later) / count
        period = max((last.at - first.at) / count, (now - first.at) / (count + 1), seconds)
        steps = (last.after_steps - first.after_steps) / count
        return Schedule(seconds, period, steps, first.at, last.at) if seconds else None
