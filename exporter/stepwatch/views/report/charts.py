"""A job's history as SVG paths, with the same figures as a table for those who cannot use a picture."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from stepwatch.status.document import Job
from stepwatch.status.report import History
from stepwatch.views import jobs, markup, words
from stepwatch.views.findings import FindingGroup
from stepwatch.views.report.axes import WIDTH, TimeAxis, ValueAxis

MOST_TABLE_ROWS = 12
LEAST_SPELL_WIDTH = 6  # so that a moment can be seen
Series = Sequence[float | None]


@dataclass(frozen=True)
class Shape:
    name: str
    style: str  # CSS classes
    path: str


@dataclass(frozen=True)
class Chart:
    shapes: list[Shape]
    labels: list[str]  # down the side
    in_words: str
    table: list[list[str]]  # the first row holds the headings
    note: str = ""

    @property
    def legend(self) -> dict[str, str]:
        return {shape.name: shape.style for shape in self.shapes}


def episodes(group: FindingGroup, axis: TimeAxis) -> list[tuple[float, float]]:
    """Where a cause held on any rank, as a left edge and a width."""
    joined: list[list[float]] = []
    for start, end in sorted({episode for finding in group.findings for episode in finding.episodes}):
        left = min(axis.x(start), WIDTH - LEAST_SPELL_WIDTH)
        right = max(axis.x(end), left + LEAST_SPELL_WIDTH)
        if joined and left <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], right)
        else:
            joined.append([left, right])
    return [(left, round(right - left, 1)) for left, right in joined]


def step_chart(history: History, axis: TimeAxis) -> Chart | None:
    steps = _known(history.step_seconds)
    if not steps:
        return None
    names = jobs.in_step_order(name for name, values in history.phase_seconds.items() if any(values))
    phases = {name: history.phase_seconds[name] for name in names} or {"other": history.step_seconds}
    # One step that compiles or saves would flatten all the others.
    highest = min(max(steps), 4 * sorted(steps)[int(0.9 * (len(steps) - 1))])
    scale, edges = ValueAxis.up_to(highest, words.duration), axis.edges(history)
    colours, shapes = markup.phase_colours(list(phases)), []
    floor: Series = [None if step is None else 0.0 for step in history.step_seconds]
    for name, values in phases.items():
        top = [None if low is None else low + (more or 0.0) for low, more in zip(floor, values, strict=False)]
        shapes.append(Shape(name, f"area {colours[name]}", _band(floor, top, edges, scale)))
        floor = top
    is_cut = max(steps) > scale.top
    return Chart(
        shapes,
        scale.labels,
        f"A step took from {words.duration(min(steps))} to {words.duration(max(steps))}.",
        _table({"step": history.step_seconds, **phases}, history, axis, mean_over_steps, words.duration),
        f"The longest steps, up to {words.duration(max(steps))}, run off the top." if is_cut else "",
    )


def loss_chart(history: History, axis: TimeAxis) -> Chart | None:
    if not (losses := _known(history.loss)):
        return None
    lowest = min(0.0, *losses)
    scale = ValueAxis.up_to(max(losses) - lowest, words.number, lowest)
    first, last = words.number(losses[0]), words.number(losses[-1])
    return Chart(
        [Shape("loss", "line actual", _line(history.loss, axis.edges(history), scale))],
        scale.labels,
        f"The loss went from {first} to {last}.",
        _table({"loss": history.loss}, history, axis, mean_over_steps, words.number),
    )


def memory_chart(history: History, job: Job, axis: TimeAxis) -> Chart | None:
    every = {
        "between steps": ("area forward", history.allocated_bytes),
        "peak": ("line actual", history.peak_allocated_bytes),
        "reserved": ("line optimizer", history.reserved_bytes),
    }
    measured: dict[str, Series] = {name: values for name, (_, values) in every.items() if _known(values)}
    if not measured:
        return None
    used = max(value for values in measured.values() for value in _known(values))
    predicted, capacity = job.prediction.peak_allocated_bytes, jobs.capacity(job)
    levels: dict[str, tuple[str, float]] = {}
    if predicted:
        levels["predicted peak"] = ("predicted", predicted)
    elif job.prediction.model_state_bytes:
        levels["predicted model state"] = ("predicted", job.prediction.model_state_bytes)
    is_far = capacity is not None and capacity > 4 * used  # it would flatten the rest
    if capacity and not is_far:
        levels["capacity"] = ("other", capacity)
    scale = ValueAxis.up_to(1.02 * max([used, *(level for _, level in levels.values())]), words.size)
    edges, shapes = axis.edges(history), []
    for name, values in measured.items():
        style = every[name][0]
        is_area = style.startswith("area")
        path = _band([0.0] * len(values), values, edges, scale) if is_area else _line(values, edges, scale)
        shapes.append(Shape(name, style, path))
    for name, (colour, level) in levels.items():
        shapes.append(Shape(name, f"line dashed {colour}", f"M0 {scale.y(level):g}H{WIDTH}"))
    return Chart(
        shapes,
        scale.labels,
        f"Memory: {jobs.memory_line(job) or f'up to {words.size(used)}'}.",
        _table(measured, history, axis, _most, words.size),
        f"The capacity, {words.size(capacity)}, is above the chart." if is_far else "",
    )


def mean_over_steps(values: Series, steps: Sequence[float]) -> float | None:
    """A slow interval holds few steps, so it must not count as much as a fast one."""
    known = [(value, count) for value, count in zip(values, steps, strict=False) if value is not None]
    total = sum(count for _, count in known)
    return sum(value * count for value, count in known) / total if total else None


def _most(values: Series, _: Sequence[float]) -> float | None:
    return max(_known(values), default=None)


def _known(values: Series) -> list[float]:
    return [value for value in values if value is not None]


def _stretches(values: Series) -> Iterator[list[tuple[int, float]]]:
    """Unknown values leave gaps."""
    for _, stretch in itertools.groupby(enumerate(values), lambda pair: pair[1] is None):
        if known := [(n, value) for n, value in stretch if value is not None]:
            yield known


def _stairs(points: list[tuple[float, float]]) -> str:
    """Goes to each height, and then along to each x."""
    levels = itertools.groupby(points, lambda point: point[1])
    return "".join(f"V{y:g}H{[*level][-1][0]:g}" for y, level in levels)


def _along(stretch: list[tuple[int, float]], edges: list[float], scale: ValueAxis) -> str:
    first, value = stretch[0]
    stairs = _stairs([(edges[n + 1], scale.y(value)) for n, value in stretch])
    return f"M{edges[first]:g} {scale.y(value):g}{stairs}"


def _line(values: Series, edges: list[float], scale: ValueAxis) -> str:
    return "".join(_along(stretch, edges, scale) for stretch in _stretches(values))


def _band(floor: Series, top: Series, edges: list[float], scale: ValueAxis) -> str:
    return "".join(
        _along(stretch, edges, scale)
        + _stairs([(edges[n], scale.y(floor[n] or 0.0)) for n, _ in reversed(stretch)])
        + "Z"
        for stretch in _stretches(top)
    )


def _table(
    columns: dict[str, Series],
    history: History,
    axis: TimeAxis,
    combine: Callable[[Series, Sequence[float]], float | None],
    show: Callable[[float | None], str],
) -> list[list[str]]:
    count = len(history.step_seconds)
    together = max(1, math.ceil(count / MOST_TABLE_ROWS))
    rows = [["from", *columns]]
    for first in range(0, count, together):
        part = slice(first, first + together)
        cells = [combine(values[part], history.steps[part]) for values in columns.values()]
        if any(cell is not None for cell in cells):
            when = axis.label(history.started + first * history.interval_seconds)
            rows.append([when, *map(show, cells)])
    return rows
