"""Each job's steps and memory in equal intervals, for charts."""

import math

import numpy as np

from stepwatch.report.survey import MEMORY_KEYS, Column, Survey, by_job
from stepwatch.status.report import History

MOST_INTERVALS = 120


def histories(surveys: list[Survey]) -> list[History]:
    return [_history(job, attempts) for job, attempts in sorted(by_job(surveys).items())]


def _history(job: str, attempts: list[Survey]) -> History:
    ends = [each.file.started + each.ends for each in attempts]
    started = min(float(end[0] - each.seconds[0]) for end, each in zip(ends, attempts, strict=True))
    length = max(max(float(end[-1]) for end in ends) - started, 1e-3)
    count = min(MOST_INTERVALS, max(len(each.at) for each in attempts))
    edges = started + np.linspace(0, length, count + 1)
    steps, seconds = np.zeros(count), np.zeros(count)
    loss, loss_steps = np.zeros(count), np.zeros(count)
    phases: dict[str, Column] = {}
    memory = {key: np.full(count, np.nan) for key in MEMORY_KEYS}
    ranks: dict[int, tuple[Column, Column]] = {}
    for each in attempts:
        own_steps = each.spread(each.steps, edges)
        own_seconds = each.spread(each.seconds * (each.steps > 0), edges)
        own = {name: each.spread(column * (each.steps > 0), edges) for name, column in each.phases.items()}
        own["other"] = own.get("other", 0) + np.maximum(0, own_seconds - sum(own.values()))
        steps, seconds = steps + own_steps, seconds + own_seconds
        loss += each.spread(each.loss * (each.loss_steps > 0), edges)
        loss_steps += each.spread(each.loss_steps, edges)
        for name, column in own.items():
            phases[name] = phases.get(name, 0) + column
        work, worked_steps = ranks.get(each.rank, (np.zeros(count), np.zeros(count)))
        ranks[each.rank] = work + own_seconds - own.get("communication", 0), worked_steps + own_steps
        memory = {key: np.fmax(column, each.most(key, edges)) for key, column in memory.items()}
    return History(
        job=job,
        started=started,
        interval_seconds=length / count,
        steps=[float(f"{each:.6g}") for each in np.max([own for _, own in ranks.values()], axis=0).tolist()],
        step_seconds=_per_step(seconds, steps),
        phase_seconds={name: _per_step(column, steps) for name, column in phases.items()},
        loss=_known(np.divide(loss, loss_steps, out=np.full(count, np.nan), where=loss_steps > 1e-6)),
        allocated_bytes=_known(memory["allocated"]),
        peak_allocated_bytes=_known(memory["peak_allocated"]),
        reserved_bytes=_known(memory["reserved"]),
        work_seconds={rank: _per_step(*sums) for rank, sums in sorted(ranks.items())},
    )


def _per_step(seconds: Column, steps: Column) -> list[float | None]:
    return _known(
        np.divide(np.maximum(seconds, 0), steps, out=np.full(len(steps), np.nan), where=steps > 1e-6)
    )


def _known(values: Column) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]
