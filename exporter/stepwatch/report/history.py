"""Each job's steps and memory in equal intervals, for charts."""

import math

import numpy as np

from stepwatch.report.survey import MEMORY_KEYS, Column, Survey
from stepwatch.status.report import History

MOST_INTERVALS = 120


def histories(surveys: list[Survey]) -> list[History]:
    by_job: dict[str, list[Survey]] = {}
    for each in surveys:
        if each.file.hello and each.steps.any():
            by_job.setdefault(each.file.hello.job, []).append(each)
    return [_history(job, attempts) for job, attempts in sorted(by_job.items())]


def _history(job: str, attempts: list[Survey]) -> History:
    ends = [each.file.started + _ends(each) for each in attempts]
    started = min(float(end[0] - each.seconds[0]) for end, each in zip(ends, attempts, strict=True))
    length = max(max(float(end[-1]) for end in ends) - started, 1e-3)
    count = min(MOST_INTERVALS, max(len(each.at) for each in attempts))
    edges = started + np.linspace(0, length, count + 1)
    steps, seconds = np.zeros(count), np.zeros(count)
    phases: dict[str, Column] = {}
    memory = {key: np.full(count, np.nan) for key in MEMORY_KEYS}
    ranks: dict[int, tuple[Column, Column]] = {}
    for end, each in zip(ends, attempts, strict=True):
        # A record is spread over the time that it covers, as an old one may cover many intervals.
        times = np.column_stack((end - each.seconds, end)).ravel()
        own_steps = _spread(each.steps, times, edges)
        own_seconds = _spread(each.seconds * (each.steps > 0), times, edges)
        own = {name: _spread(column * (each.steps > 0), times, edges) for name, column in each.phases.items()}
        own["other"] = own.get("other", 0) + np.maximum(0, own_seconds - sum(own.values()))
        steps, seconds = steps + own_steps, seconds + own_seconds
        for name, column in own.items():
            phases[name] = phases.get(name, 0) + column
        assert each.file.hello
        work, worked_steps = ranks.get(each.file.hello.rank, (np.zeros(count), np.zeros(count)))
        ranks[each.file.hello.rank] = (
            work + own_seconds - own.get("communication", 0),
            worked_steps + own_steps,
        )
        places = np.clip(np.searchsorted(edges, end) - 1, 0, count - 1)
        covering = np.minimum(np.searchsorted(end, edges[1:]), len(end) - 1)
        for key, column in each.memory.items():
            np.fmax.at(memory[key], places, column)
            is_covered = (own_steps > 0) & (end[covering] - each.seconds[covering] < edges[1:])
            memory[key] = np.fmax(memory[key], np.where(is_covered, column[covering], np.nan))
    return History(
        job=job,
        started=started,
        interval_seconds=length / count,
        step_seconds=_per_step(seconds, steps),
        phase_seconds={name: _per_step(column, steps) for name, column in phases.items()},
        allocated_bytes=_known(memory["allocated"]),
        peak_allocated_bytes=_known(memory["peak_allocated"]),
        reserved_bytes=_known(memory["reserved"]),
        work_seconds={rank: _per_step(*sums) for rank, sums in sorted(ranks.items())},
    )


def _ends(attempt: Survey) -> Column:
    """Records are written a little late, several at once. None can end after the next one began."""
    elapsed = np.cumsum(attempt.seconds)
    ends: Column = elapsed + np.minimum.accumulate((attempt.at - elapsed)[::-1])[::-1]
    return ends


def _spread(amounts: Column, times: Column, edges: Column) -> Column:
    totals = np.cumsum(amounts)
    return np.diff(np.interp(edges, times, np.column_stack((totals - amounts, totals)).ravel()))


def _per_step(seconds: Column, steps: Column) -> list[float | None]:
    return _known(
        np.divide(np.maximum(seconds, 0), steps, out=np.full(len(steps), np.nan), where=steps > 1e-6)
    )


def _known(values: Column) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]
