"""When a replay examines its ranks.

A daemon does so every second, which would take as long as the run. So a replay has a budget of ticks. A short
run gets them evenly. In a long one, each stretch between two changes is judged whole, and only the last
minutes and the longest standstills are followed as a daemon would.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepwatch.report.changes import cell_edges, changes
from stepwatch.report.survey import Survey, by_job

RANK_TICKS = 10_000  # the budget, over all ranks
FEWEST_TICKS, MOST_TICKS = 15, 400
FEWEST_CHANGES, FEWEST_STANDSTILLS = 96, 16  # that are looked at, however many the ranks
LAST_SECONDS = 120.0
RECORDS_A_TICK = 6
WINDOW_OF_STRETCH = 1.5  # so that it still holds steps from before a change, by which to date it


class Tick(NamedTuple):
    """Times are seconds since the run's start."""

    at: float
    window_seconds: float
    since: float | None = None  # the start of the stretch that it judges
    is_extra: bool = False  # within another tick's stretch


def ticks_of(surveys: list[Survey], origin: float, length: float, window: float) -> list[Tick]:
    budget = min(MOST_TICKS, max(FEWEST_TICKS, RANK_TICKS // len(surveys)))
    last_from = max(0.0, length - LAST_SECONDS)
    spacing = last_from / (budget * 2 // 3)
    merged = max(each.file.header.merged_seconds for each in surveys)
    if max(2 * spacing, RECORDS_A_TICK * merged) <= window:
        ticks = _even(0.0, last_from, budget * 2 // 3, window)
    else:
        longest = max(spacing, RECORDS_A_TICK * merged, window)
        # Ticks that are far apart would miss a short fault in the last minutes too.
        until = length if LAST_SECONDS / (budget // 3) > window / 10 else last_from
        edges = _edges(surveys, origin, until, window)
        ticks = list(_by_stretch(edges, max(FEWEST_CHANGES, budget), longest, window))
        last_from = max([last_from, *(tick.at for tick in ticks)])
    share = (length - last_from) / min(LAST_SECONDS, length or 1)
    ticks += _even(last_from, length, math.ceil(budget // 3 * share), window)
    for until in _longest_standstills(surveys, origin, max(FEWEST_STANDSTILLS, budget // 16)):
        # A finding must hold for a twentieth of the window, and by the last tick a peer may have resumed.
        ticks += [Tick(until - window / 19 * before, window, is_extra=True) for before in range(4)]
    # The last line of all, whatever rounding has done to its time.
    return [*sorted(ticks, key=lambda tick: tick.at), Tick(length + 1e-3, window)]


def _even(start: float, stop: float, most: int, window: float) -> list[Tick]:
    count = min(most, math.ceil((stop - start) / min(1.0, window / 20)))
    spacing = (stop - start) / max(1, count)
    return [Tick(start + spacing * number, max(window, 2 * spacing)) for number in range(1, count + 1)]


class _Edge(NamedTuple):
    at: float
    heard_at: float  # by when every rank's record up to it has come, and none after it
    change: float


def _edges(surveys: list[Survey], origin: float, until: float, window: float) -> list[_Edge]:
    """Where records end, over all jobs."""
    found = []
    for members in by_job(surveys).values():
        edges = cell_edges(members, window / 4)
        # A merged record of another rank may end a little earlier or later.
        merged_until = max(each.file.started + each.file.header.merged_until for each in members)
        merged = max(each.file.header.merged_seconds for each in members)
        lags = np.minimum(np.diff(edges, append=np.inf), np.where(edges < merged_until, merged, 0.0)) / 2
        for at, lag, change in np.column_stack((edges - origin, lags, changes(members, edges))).tolist():
            found.append(_Edge(at, min(until, at + max(lag, 0.5)), change))
    return sorted(edge for edge in found if edge.at <= until)


def _by_stretch(edges: list[_Edge], most_changes: int, longest: float, window: float) -> Iterator[Tick]:
    """A long stretch is judged in equal parts. One cell alone may be a hiccup, or hold a change."""
    changed = (place for place, edge in enumerate(edges) if edge.change)
    cuts = sorted(
        {0, len(edges) - 1, *heapq.nlargest(most_changes, changed, key=lambda at: edges[at].change)}
    )
    times, previous = np.array([edge.at for edge in edges]), 0.0
    for first, last in itertools.pairwise(cuts if edges else ()):
        parts = max(1, int((times[last] - times[first]) // longest))
        inner = np.searchsorted(times, np.linspace(times[first], times[last], parts + 1)[1:-1]).tolist()
        for start, stop in itertools.pairwise([first, *inner, last]):
            if stop - start > 1:
                since, at = edges[start].at, edges[stop].heard_at
                reach = min(at - previous, 2 * (at - since))
                yield Tick(at, max(window, WINDOW_OF_STRETCH * reach), since)
                previous = edges[stop].at


def _longest_standstills(surveys: list[Survey], origin: float, count: int) -> list[float]:
    """When each ended. The ranks of a job stand still together."""
    found = [
        (seconds, each.file.started - origin + until)
        for each in surveys
        for seconds, until in each.standstills
    ]
    ends: list[float] = []
    for seconds, until in sorted(found, reverse=True):
        if len(ends) < count and all(abs(until - other) > seconds / 2 for other in ends):
            ends.append(until)
    return ends
