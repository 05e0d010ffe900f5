"""A rank's last checkpoints, which may lie many windows apart."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

KEPT = 64
OF_A_LONG_RUN = 4


@dataclass(slots=True)
class _Checkpoint:
    after_steps: int
    seconds: float
    ended: float  # seconds into the attempt


class Schedule(NamedTuple):
    seconds: float  # that a checkpoint takes
    period: float
    first: float  # these two are seconds into the attempt: when the first of them began, and the last ended
    last: float


class Checkpoints:
    def __init__(self, since: float = 0.0) -> None:
        self._kept = deque([_Checkpoint(-1, 0.0, since)], maxlen=KEPT)  # the first only marks the start

    def add(self, after_steps: int, seconds: float, ended: float) -> None:
        last = self._kept[-1]
        if last.after_steps == after_steps:  # another file of the same checkpoint
            last.seconds, last.ended = last.seconds + seconds, ended
        else:
            self._kept.append(_Checkpoint(after_steps, seconds, ended))

    def schedule(self, now: float, window: float) -> Schedule | None:
        """Over the window if it holds two checkpoints, and else over the last few. `now` is attempt time."""
        kept = list(self._kept)
        inside = sum(each.ended >= now - window for each in kept[1:])
        count = inside if inside >= 2 else min(OF_A_LONG_RUN, len(kept) - 1)
        if count < 2:
            return None
        start = kept[-count - 1].ended
        if inside >= 2:
            start = max(start, min(now - window, kept[-count].ended - kept[-count].seconds))
        seconds = sum(each.seconds for each in kept[-count:]) / count
        # The period grows once the next checkpoint is overdue.
        period = max((kept[-1].ended - start) / count, (now - start) / (count + 1), seconds)
        return Schedule(seconds, period, kept[-count].ended - kept[-count].seconds, kept[-1].ended)
