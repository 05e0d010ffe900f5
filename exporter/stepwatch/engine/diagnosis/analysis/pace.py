"""Splits a step into a rank's own work and its wait for others. No two clocks are compared."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from stepwatch.engine.diagnosis.analysis.steady import Steady, quantile
from stepwatch.engine.state.window import Slice

WaitOf = Callable[[Slice], float]
MAY_HIDE_WAITS = ("backward", "graph", "other")


@dataclass(frozen=True)
class Pace:
    """Seconds a step."""

    work: float
    work_error: float  # the standard error
    wait: float
    least_wait: float | None  # what remains of the wait when nobody is late


def exposed_wait(piece: Slice) -> float:
    return piece.wait_seconds


def collective_time(piece: Slice) -> float:
    return sum(sums.get("seconds", 0.0) for sums in piece.operations.values())


def possible_wait(piece: Slice) -> float:
    """With nothing measured, only a rank that is slow outside the phases that hide waits can be told."""
    named = sum(seconds for phase, seconds in piece.phases.items() if phase not in MAY_HIDE_WAITS)
    return max(0.0, piece.seconds - named)


def _names_its_waits(steady: Steady) -> bool:
    """The eager steps before a graph was captured say nothing of its replays."""
    last = steady.slices[-1]
    return any("communication" in piece.phases for piece in ([last] if last.has_graphs else steady.slices))


def best_measure(ranks: Iterable[Steady]) -> WaitOf:
    """One measure for all ranks, so that they compare."""
    steadies = list(ranks)
    if any(_names_its_waits(steady) for steady in steadies):
        return exposed_wait
    if any(collective_time(piece) for steady in steadies for piece in steady.slices):
        return collective_time
    return possible_wait


def is_measured(steady: Steady, wait_of: WaitOf) -> bool:
    """Whether a rank's wait is a measurement, fit to publish, and not merely a way to compare ranks."""
    last = steady.slices[-1]
    return wait_of is not possible_wait and (not last.has_graphs or "communication" in last.phases)


def pace_of(steady: Steady, wait_of: WaitOf) -> Pace:
    rows = []
    for piece in steady.slices:
        seconds, wait, weight = piece.training_seconds, wait_of(piece), piece.steps
        rows.append(((seconds - wait) / weight, wait, weight) if wait < seconds else (0.0, seconds, weight))
    if len(rows) > 2:
        rows.remove(max(rows))  # one hiccup is not a pattern
    works, waits, weights = zip(*rows, strict=True)
    count, steps = len(rows), sum(weights)
    work = sum(map(operator.mul, works, weights)) / steps
    variance = sum([(each - work) * (each - work) * weight for each, _, weight in rows]) / steps
    least_waits = [piece.least_wait for piece in steady.slices]
    return Pace(
        work=work,
        # Giving up three degrees of freedom widens the error of a few slices, as Student's t does.
        work_error=math.sqrt(variance / max(count - 3, 0.25)),
        wait=sum(waits) / steps,
        least_wait=quantile(least_waits, 0.2) if wait_of is exposed_wait else None,
    )
