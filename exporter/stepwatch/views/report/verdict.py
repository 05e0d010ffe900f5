"""Did a change help? Two runs' throughput, beside how much it wandered within each."""

import math
import statistics

import numpy as np
from msgspec import Struct

from stepwatch.status.document import Job
from stepwatch.status.report import History
from stepwatch.views import words
from stepwatch.wire.limits import WARM_UP_STEPS

MOST_BLOCKS, FEWEST_BLOCKS = 8, 3
STANDARD_ERRORS = 2.5  # about 95% for so few blocks
_UNITS = {"tokens_per_second": "tokens/s", "samples_per_second": "samples/s", "steps_per_second": "steps/s"}


class Throughput(Struct, frozen=True):
    figure: str  # the first of `_UNITS` that both runs have
    before: float
    after: float
    change: float  # a share of `before`, as is the noise
    noise: float | None  # None if a run was too short to tell

    def fell_by_over(self, share: float) -> bool:
        return -self.change > max(share, self.noise or 0.0)


def throughput_of(old: Job, job: Job, histories: tuple[History | None, History | None]) -> Throughput | None:
    for figure in _UNITS:
        if (before := _speed(old, figure)) and (after := _speed(job, figure)):
            first, second = map(_standard_error, histories)
            noise = None if first is None or second is None else math.hypot(first, second * after / before)
            return Throughput(figure, before, after, after / before - 1, noise and STANDARD_ERRORS * noise)
    return None


def _speed(job: Job, figure: str) -> float | None:
    step = job.scores.step_seconds
    return (step and 1 / step) if figure == "steps_per_second" else getattr(job.scores, figure)


def _standard_error(history: History | None) -> float | None:
    """Of the mean step, as a share of it. From blocks of steps, as one step is much like the next."""
    if history is None:
        return None
    steps, seconds = np.array(history.steps), np.array(history.step_seconds, float)
    is_steady = (np.cumsum(steps) - steps >= WARM_UP_STEPS) & (steps > 0) & np.isfinite(seconds)
    steps, seconds = steps[is_steady], seconds[is_steady]
    if (count := min(MOST_BLOCKS, len(steps), int(steps.sum()) // 2)) < FEWEST_BLOCKS:
        return None
    done, spent = (np.concatenate(([0.0], np.cumsum(each))) for each in (steps, steps * seconds))
    blocks = np.diff(np.interp(np.linspace(0, done[-1], count + 1), done, spent)).tolist()
    return statistics.stdev(blocks) / statistics.fmean(blocks) / math.sqrt(count) if spent[-1] else None


def in_words(throughput: Throughput | None) -> str:
    if throughput is None:
        return "No verdict: one of the runs has no throughput."
    change, noise = throughput.change, throughput.noise
    before, after = words.number(throughput.before), words.number(throughput.after)
    speeds = f"{after} {_UNITS[throughput.figure]} against {before}"
    amount = f"{change:+.1%}" if change < 2 else f"{words.number(change + 1)} times"
    if noise is None:
        return f"Too short to tell from noise: {speeds} ({amount})."
    verdict = "No clear change" if abs(change) <= noise else "Faster" if change > 0 else "Slower"
    return f"{verdict}: {speeds} ({amount}, with noise of {max(noise, 0.001):.1%})."
