"""Cuts a run into stretches in which nothing changed, so that the rules can judge each by itself.

It only says where to look. A cut too many costs a round of the rules, and raises no finding.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stepwatch.engine.state.step_totals import BETWEEN_STEPS
from stepwatch.report.survey import Column, Survey

LEAST_CHANGE = 0.02  # of a step, or of the memory
STANDARD_ERRORS = 6  # as there is a chance for every rank at every moment
WIDTHS = (1, 2, 4, 8, 16, 32)  # of the cells that are compared on either side of an edge
NEARBY = 5  # cells
RANKS_AT_ONCE = 512


def cell_edges(surveys: list[Survey], least_seconds: float) -> Column:
    """Unix times at which a job's records end. Its ranks step together, so one file speaks for its time."""
    edges: list[float] = []
    for each in sorted(surveys, key=lambda each: each.file.started):
        ends = each.file.started + each.ends
        began = float(ends[0] - each.seconds[0])
        for end in [began, *ends[ends > edges[-1]].tolist()] if edges else [began, *ends.tolist()]:
            if not edges or end - edges[-1] >= least_seconds:
                edges.append(end)
    return np.array(edges)


def changes(surveys: list[Survey], edges: Column) -> Column:
    """For each edge, by how much the job changed there. Where its steps began or ended, that is infinite."""
    if len(edges) < 2:
        return np.zeros(len(edges))
    has_steps, figures = _figures(surveys, edges)
    cells = np.flatnonzero(has_steps)
    sizes = np.zeros((len(WIDTHS), len(cells) + 1))
    for first in range(0, len(figures) if len(cells) > 2 else 0, RANKS_AT_ONCE):
        sizes = np.maximum(sizes, _shifts(figures[first : first + RANKS_AT_ONCE, cells]))
    found = np.zeros(len(cells) + 1)
    for width, row in zip(WIDTHS, sizes, strict=True):  # the narrowest places a change best
        for place in np.argsort(-row)[: np.count_nonzero(row)].tolist():
            if not found[max(0, place - width + 1) : place + width].any():
                found[place] = row[place]
    by_edge = np.zeros(len(edges))
    by_edge[cells] = found[:-1]
    by_edge[np.diff(has_steps, prepend=False, append=False)] = np.inf
    return by_edge


def _figures(surveys: list[Survey], edges: Column) -> tuple[NDArray[np.bool_], Column]:
    """Which cells have steps. And a row for each of the job's figures, and for each rank's own work."""
    count, rows = len(edges) - 1, {each.rank: None for each in surveys}
    row_of = {rank: row for row, rank in enumerate(rows)}
    steps, work = np.zeros((2, len(rows), count))
    seconds, wasted, phases = np.zeros(count), np.zeros(count), dict[str, Column]()
    memory = {key: np.full(count, np.nan) for key in ("peak_allocated", "reserved")}
    for each in surveys:
        own = {name: each.spread(column, edges) for name, column in each.phases.items()}
        training = each.spread(each.seconds, edges) - sum(own.get(name, 0) for name in BETWEEN_STEPS)
        steps[row_of[each.rank]] += each.spread(each.steps, edges)
        work[row_of[each.rank]] += training - own.get("communication", 0)
        seconds, wasted = seconds + training, wasted + each.spread(each.wasted_steps, edges)
        for name, column in own.items():
            phases[name] = phases.get(name, 0) + column
        memory = {key: np.fmax(column, each.most(key, edges)) for key, column in memory.items()}
    has_steps, is_there = steps.max(axis=0) > 0.5, steps > 0.5
    all_steps = np.maximum(steps.sum(axis=0), 1e-9)
    step = seconds / all_steps
    usual_step = max(1e-9, float(np.median(step[has_steps]))) if has_steps.any() else 1.0
    work = np.divide(work, steps, out=np.zeros_like(work), where=is_there)
    excess = (work - work.sum(axis=0) / np.maximum(1, is_there.sum(axis=0))) * is_there
    times = np.vstack((step, *(column / all_steps for column in phases.values()), excess)) / usual_step
    held = np.nan_to_num(np.array(list(memory.values())))
    return has_steps, np.vstack((times, wasted / all_steps, held / max(1.0, held.max(initial=0))))


def _shifts(figures: Column) -> Column:
    """For each width and edge, the largest difference of two means that noise does not explain, or else 0."""
    noise = _noise(figures)
    # One odd cell is a hiccup. It stays in its stretch, where the rules can see whether it recurs.
    padded = np.pad(figures, ((0, 0), (1, 1)), mode="reflect")
    smooth = np.median((padded[:, :-2], figures, padded[:, 2:]), axis=0)
    sums = np.pad(np.cumsum(smooth, axis=1), ((0, 0), (1, 0)))
    sizes = np.zeros((len(WIDTHS), sums.shape[1]))
    for row, width in zip(sizes, WIDTHS, strict=True):
        means = (sums[:, width:] - sums[:, :-width]) / width
        shifts = np.abs(means[:, width:] - means[:, :-width])
        places = slice(width, width + shifts.shape[1])
        shifts[shifts < np.maximum(LEAST_CHANGE, STANDARD_ERRORS * noise[:, places] * np.sqrt(2 / width))] = 0
        row[places] = shifts.max(axis=0)
    return sizes


def _noise(figures: Column) -> Column:
    """A standard deviation for each edge. Where both its sides are rough, as within a fault, it is higher."""
    steps = np.abs(np.diff(figures)) / 0.95  # their median is that many standard deviations
    padded = np.pad(steps, ((0, 0), (NEARBY + 1, NEARBY + 1)))
    nearby = np.median(sliding_window_view(padded, NEARBY, axis=1), axis=2)
    calmer_side = np.minimum(nearby[:, : -NEARBY - 1], nearby[:, NEARBY + 1 :])
    noise: Column = np.maximum(calmer_side, np.median(steps, axis=1, keepdims=True))
    return noise
