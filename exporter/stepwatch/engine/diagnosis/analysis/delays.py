"""Steps in which a rank was far later than usual. They are kept for many windows, as they may be rare."""

import bisect
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from stepwatch.engine.diagnosis.analysis.pace import WaitOf
from stepwatch.engine.diagnosis.analysis.steady import Steady
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.state.step_totals import BETWEEN_STEPS

KEPT = 16
LEAST_SHARE, LEAST_SECONDS = 0.5, 0.05  # of a slice's usual time. Less is noise.
ENOUGH, OVERDUE_PERIODS = 3, 4


class Delay(NamedTuple):
    ended_at: float
    seconds: float
    phase: str


class Recurrence(NamedTuple):
    seconds: float  # of one delay
    period: float
    delays: list[Delay]

    @property
    def share(self) -> float:
        return self.seconds / self.period

    def dated(self, finding: Finding) -> Finding:
        """From the first delay to the last. What causes them may have come and gone a period further out."""
        first, last = self.delays[0], self.delays[-1]
        began_at = first.ended_at - first.seconds
        return replace(finding, began_at=began_at, recurred_at=last.ended_at, precision_seconds=self.period)


class Delays:
    def __init__(self) -> None:
        self.kept: list[Delay] = []
        self._read_until = 0.0

    def follow(self, steady: Steady, wait_of: WaitOf) -> None:
        slices = steady.slices
        unread = slices[bisect.bisect_right(slices, self._read_until, key=attrgetter("attempt_seconds")) : -1]
        if not unread:  # the last may still grow
            return
        self._read_until = unread[-1].attempt_seconds
        by_work = sorted([((p.training_seconds - wait_of(p)) / p.steps, at) for at, p in enumerate(slices)])
        below = 0
        for work, at in by_work:  # up to the median step
            usual, usual_work = slices[at], work
            if 2 * (below := below + usual.steps) >= steady.steps:
                break
        usual_phases = usual.phases_with_other()
        for piece in unread:
            extra = piece.training_seconds - wait_of(piece) - usual_work * piece.steps
            if extra > max(LEAST_SHARE * usual_work * piece.steps, LEAST_SECONDS):
                grown = {
                    phase: seconds / piece.steps - usual_phases.get(phase, 0.0) / usual.steps
                    for phase, seconds in piece.phases_with_other().items()
                    if phase != "communication" and phase not in BETWEEN_STEPS
                }
                self.kept.append(Delay(piece.ended_at, extra, max(grown, key=grown.__getitem__)))
        del self.kept[:-KEPT]


def recurrence(delays: Iterable[Delay], steady: Steady) -> Recurrence | None:
    """Of one rank's delays, or of several ranks'. None for hiccups, and once the next is long overdue."""
    apart: list[Delay] = []
    for delay in sorted(delays):
        if apart and delay.ended_at - apart[-1].ended_at < min(delay.seconds, apart[-1].seconds):
            apart[-1] = max(apart[-1], delay, key=attrgetter("seconds"))  # they held up the same step
        else:
            apart.append(delay)
    if len(apart) < ENOUGH:
        return None
    # The third longest stands for the longer two, so that hiccups among small delays are no pattern.
    most = sorted(delay.seconds for delay in apart)[-ENOUGH]
    apart = [delay for delay in apart if delay.seconds >= most / 4][-KEPT:]
    count, now = len(apart), steady.slices[-1].ended_at
    gap = (apart[-1].ended_at - apart[0].ended_at) / (count - 1)
    if now - apart[-1].ended_at > OVERDUE_PERIODS * gap + 2 * steady.slices[-1].seconds:
        return None
    seconds = sum(min(delay.seconds, most) for delay in apart) / count
    # A short burst is measured against the whole window.
    period = max(gap, (now - apart[0].ended_at) / count, steady.seconds / count, seconds)
    return Recurrence(seconds, period, apart)
