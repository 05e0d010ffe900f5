"""Where a time or a value falls in a chart. Charts are drawn in a box that the page stretches to fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from stepwatch.status.report import History
from stepwatch.views import words

WIDTH, HEIGHT = 1000, 200
PARTS = 4  # between an axis's labels
_UNITS = (("days", 86400), ("h", 3600), ("min", 60))


@dataclass(frozen=True)
class TimeAxis:
    """All charts share it, so that what happened at once lines up."""

    started: float
    seconds: float

    def x(self, moment: float) -> float:
        return round(WIDTH * _clamped((moment - self.started) / self.seconds), 1) if self.seconds > 0 else 0

    def edges(self, history: History) -> list[float]:
        """Of its intervals, so one more than there are values."""
        count = len(history.step_seconds)
        return [self.x(history.started + n * history.interval_seconds) for n in range(count + 1)]

    @property
    def _unit(self) -> tuple[str, int]:
        return next(((unit, scale) for unit, scale in _UNITS if self.seconds >= PARTS * scale), ("s", 1))

    def label(self, moment: float) -> str:
        """The time since the start, in one unit for the whole axis."""
        unit, scale = self._unit
        return f"{words.number(round(max(0.0, moment - self.started) / scale, 2))} {unit}"

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """At round times, placed in percent. None is so near the end that its label would stick out."""
        scale = self._unit[1]
        apart = scale * _rounded_up(self.seconds / scale / (PARTS + 1), (1, 2, 2.5, 5, 10))
        moments = (self.started + number * apart for number in range(PARTS + 1))
        places = ((100 * self.x(moment) / WIDTH, moment) for moment in moments)
        return [(round(place, 2), self.label(moment)) for place, moment in places if place < 93]


@dataclass(frozen=True)
class ValueAxis:
    top: float
    show: Callable[[float], str]

    @classmethod
    def up_to(cls, highest: float, show: Callable[[float], str]) -> "ValueAxis":
        """From zero, in round steps."""
        return cls(PARTS * _rounded_up(highest / PARTS, (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)), show)

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - _clamped(value / self.top)), 1)

    @property
    def labels(self) -> list[str]:
        """From the top."""
        return [*(self.show(self.top * part / PARTS) for part in range(PARTS, 0, -1)), "0"]


def _rounded_up(value: float, leading: tuple[float, ...]) -> float:
    """To one of `leading` times a power of ten."""
    value = min(max(value, 1e-9), 1e30)
    power = 10.0 ** math.floor(math.log10(value))
    return power * next((each for each in leading if each * power >= value), 10)


def _clamped(share: float) -> float:
    return min(1.0, max(0.0, share))
