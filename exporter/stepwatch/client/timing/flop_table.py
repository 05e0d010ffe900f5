"""Remembers the FLOP of the steps that were counted, and tells those of other steps from their shapes."""

from __future__ import annotations

import math
from collections import Counter
from operator import mul
from typing import NamedTuple

Shapes = tuple[tuple[int, ...], ...]  # of a call's tensors
Call = tuple[int, Shapes]  # with its model
TOLERANCE = 0.01
PROOFS = 3  # steps of new shapes in a row that the fit must foretell before it is believed
MAX_POINTS, MAX_TERMS, MAX_REMEMBERED = 64, 48, 1024
MAX_LEVERAGE = 25.0  # the square of the factor by which an estimate may magnify the counts' own misfit
_RIDGE = 1e-10


class Work(NamedTuple):
    """What can be seen of a step at no cost."""

    calls: tuple[Call, ...]
    passes: tuple[int, int]  # backward passes, and calls of teachers
    nodes: int | None  # that autograd made. They change when layers are unfrozen or skipped.


class FlopTable:
    def __init__(self) -> None:
        self._counted: dict[Work, float] = {}
        self._answers: dict[Work, float | None] = {}
        self._fit: _Fit | None = None
        self._proofs = 0
        self._is_erratic = False  # like steps have differed, as when the data decides the work

    def flop_of(self, work: Work) -> float | None:
        if work not in self._answers:
            if len(self._answers) >= MAX_REMEMBERED:
                self._answers.clear()
            flop = self._of_a_like_step(work)
            if flop is None and self._fit and self._proofs >= PROOFS:
                flop = self._fit.at(work)
            self._answers[work] = None if self._is_erratic else flop
        return self._answers[work]

    def learn(self, work: Work, flop: float) -> bool:
        """Returns whether the table knew it already."""
        was_known = _agree(self.flop_of(work), flop)
        self._answers.clear()
        if (earlier := self._of_a_like_step(work)) is not None:
            self._is_erratic = not _agree(earlier, flop)
            if not self._is_erratic:
                return was_known
            self._counted.clear()
            self._proofs = 0
        elif self._fit and (estimate := self._fit.at(work)) is not None:
            self._proofs = self._proofs + 1 if _agree(estimate, flop) else 0
        self._counted[work] = flop
        if len(self._counted) > MAX_POINTS:
            del self._counted[next(iter(self._counted))]
        self._fit = _Fit(self._counted) if len(self._counted) > 1 else None
        return was_known

    def _of_a_like_step(self, work: Work) -> float | None:
        """A logged figure may add a node or two."""
        for known, flop in self._counted.items():
            if known[:2] == work[:2] and (
                work.nodes is None or abs(work.nodes - (known.nodes or 0)) <= 1 + TOLERANCE * work.nodes
            ):
                return flop
        return None


def _agree(estimate: float | None, flop: float) -> bool:
    return estimate is not None and abs(estimate - flop) <= TOLERANCE * flop


def _terms(work: Work) -> Counter[object]:
    """Products grow with a tensor's rows and elements, and attention with the square of either side."""
    terms: Counter[object] = Counter(
        {"backward": work.passes[0], "teachers": work.passes[1], "nodes": work.nodes or 0}
    )
    for model, shapes in work.calls:
        terms[model] += 1
        for place, shape in enumerate(shapes):
            rows, row = shape[0], math.prod(shape[1:])
            for power in ((1, 0), (1, 1), (1, 2), (2, 1)):
                terms[model, place, power] += rows ** power[0] * row ** power[1]
    return +terms


class _Fit:
    """Least squares of the relative error, by Cholesky's method. The client has no numerical library."""

    def __init__(self, counted: dict[Work, float]) -> None:
        points = [(_terms(work), flop) for work, flop in counted.items()]
        names = list(dict.fromkeys(name for terms, _ in points for name in terms))[:MAX_TERMS]
        columns = [[terms[name] / flop for terms, flop in points] for name in names]
        self._scales = {name: math.hypot(*columns[index]) for index, name in enumerate(names)}
        columns = [[each / self._scales[name] for each in columns[index]] for index, name in enumerate(names)]
        self._lower: list[list[float]] = []
        for index, column in enumerate(columns):
            row = self._solve([_dot(column, other) for other in columns[:index]])
            self._lower.append([*row, math.sqrt(max(_RIDGE, 1 + _RIDGE - _dot(row, row)))])
        self._weights = self._solve([sum(column) for column in columns])

    def at(self, work: Work) -> float | None:
        """None for a step that is too unlike those that were counted."""
        terms = _terms(work)
        if not terms.keys() <= self._scales.keys():
            return None
        point = self._solve([terms[name] / scale for name, scale in self._scales.items()])
        flop = _dot(point, self._weights)
        return flop if flop > 0 and _dot(point, point) <= MAX_LEVERAGE * flop * flop else None

    def _solve(self, values: list[float]) -> list[float]:
        found: list[float] = []
        for index, value in enumerate(values):
            found.append((value - _dot(self._lower[index], found)) / self._lower[index][index])
        return found


def _dot(one: list[float], other: list[float]) -> float:
    return float(sum(map(mul, one, other)))
