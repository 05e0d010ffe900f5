"""Which ranks worked longer than the others, and when. Its size does not grow with the ranks."""

import bisect
import itertools
import math
import statistics
from collections import defaultdict

from stepwatch.engine.state.step_totals import BETWEEN_STEPS
from stepwatch.status.document import Job
from stepwatch.status.report import History
from stepwatch.views import words
from stepwatch.views.report.axes import HEIGHT, TimeAxis
from stepwatch.views.report.charts import Chart, Shape, mean_over_steps

MOST_ROWS = 32
MOST_LABELS = 8
MOST_TABLE_ROWS = 10
EXCESSES = (0.05, 0.1, 0.25, 0.5, 1.0)
_LEVELS = (f"under {EXCESSES[0]:.0%}", *(f"{excess:.0%}+" for excess in EXCESSES))
_NO_WORK = ("communication", *BETWEEN_STEPS)
Rows = dict[int, list[float | None]]  # by rank, a value for each interval


def heat_map(history: History, job: Job, axis: TimeAxis) -> Chart | None:
    stage_of = {rank.rank: rank.coordinates.get("pipeline") for rank in job.ranks if rank.coordinates}
    stages: dict[int | None, Rows] = defaultdict(dict)
    for rank, works in history.work_seconds.items():
        stages[stage_of.get(rank)][rank] = works
    # A rank that is alone in its stage has none to be compared with.
    excesses = {rank: row for own in stages.values() if len(own) > 1 for rank, row in _excesses(own).items()}
    if len(excesses) < 2:
        return None
    ranks = sorted(excesses)
    together = math.ceil(len(ranks) / MOST_ROWS)
    rows = [ranks[first : first + together] for first in range(0, len(ranks), together)]
    # Each label spans a whole number of rows, so that it sits beside the ranks that it names.
    rows_a_label = math.ceil(len(rows) / MOST_LABELS)
    ranks_a_label = rows_a_label * together
    labels = [_span(ranks[first : first + ranks_a_label]) for first in range(0, len(ranks), ranks_a_label)]
    height, edges = HEIGHT / (len(labels) * rows_a_label), axis.edges(history)
    filled = height * (0.92 if rows_a_label == 1 else 1)  # gaps between thin rows would flicker
    paths: dict[int, str] = defaultdict(str)
    for number, row in enumerate(rows):
        columns = zip(*(excesses[rank] for rank in row), strict=True)
        for level, cells in itertools.groupby(enumerate(map(_level, columns)), lambda cell: cell[1]):
            if level is not None:
                places = [place for place, _ in cells]
                left, right = edges[places[0]], edges[places[-1] + 1]
                paths[level] += f"M{left:g} {number * height:.4g}H{right:g}v{filled:.4g}H{left:g}Z"
    table = _slowest(history, job, excesses)
    slowest = (
        f"Rank {table[1][0]} worked longest: {table[1][1]} a step, {table[1][2]} against the median rank."
    )
    return Chart(
        [Shape(name, f"area heat{level}", paths[level]) for level, name in enumerate(_LEVELS)],
        labels,
        slowest,
        table,
        f"Each row shows the slowest of {together:,} ranks. {slowest}" if together > 1 else "",
    )


def _excesses(work_seconds: Rows) -> Rows:
    """Each rank's work over the median rank's. Of two ranks, that is the faster one."""
    columns = zip(*work_seconds.values(), strict=True)
    known = ([work for work in column if work is not None] for column in columns)
    usual = [statistics.median_low(works) if works else 0.0 for works in known]
    excesses = {
        rank: [
            work / low - 1 if work is not None and low else None for work, low in zip(row, usual, strict=True)
        ]
        for rank, row in work_seconds.items()
    }
    return {rank: row for rank, row in excesses.items() if any(excess is not None for excess in row)}


def _level(excesses: tuple[float | None, ...]) -> int | None:
    known = [excess for excess in excesses if excess is not None]
    return bisect.bisect_right(EXCESSES, max(known)) if known else None


def _span(ranks: list[int]) -> str:
    return str(ranks[0]) if len(ranks) == 1 else f"{ranks[0]}-{ranks[-1]}"


def _slowest(history: History, job: Job, excesses: Rows) -> list[list[str]]:
    """The work is that of the steps which make the job's step time, so it cannot be the longer."""
    means = {rank: mean_over_steps(row, history.steps) or 0.0 for rank, row in excesses.items()}
    phases = {rank.rank: rank.phase_seconds for rank in job.ranks}
    rows = [["slowest ranks", "work a step", "over the median", "at worst"]]
    for rank in sorted(means, key=lambda rank: -means[rank])[:MOST_TABLE_ROWS]:
        work = sum(seconds for phase, seconds in phases.get(rank, {}).items() if phase not in _NO_WORK)
        worst = max(excess for excess in excesses[rank] if excess is not None)
        rows.append([str(rank), words.duration(work or None), f"{means[rank]:+.0%}", f"{worst:+.0%}"])
    return rows
