"""Where a time or a value falls in a chart. Charts are drawn in a box that the page stretches to fit."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwatch.status.report import Attempt, History
from stepwatch.views import words

WIDTH, HEIGHT = 1000, 200
PARTS = 4  # between an axis's labels
DAY = 86400
ATTEMPT_LABEL_PERCENT = 22  # of the width, on a phone


@dataclass(frozen=True)
class TimeAxis:
    """A job's charts share it, so that what happened at once lines up."""

    started: float
    seconds: float
    attempts: Sequence[Attempt] = ()

    def x(self, moment: float) -> float:
        return round(WIDTH * _clamped((moment - self.started) / self.seconds), 1) if self.seconds > 0 else 0

    def edges(self, history: History) -> list[float]:
        """Of its intervals, so one more than there are values."""
        count = len(history.step_seconds)
        return [self.x(history.started + n * history.interval_seconds) for n in range(count + 1)]

    @property
    def restarts(self) -> list[tuple[float, float]]:
        """Where each attempt ended, and where the next began."""
        pairs = itertools.pairwise(self.attempts)
        return [
            (self.x(min(one.ended or then.started, then.started)), self.x(then.started))
            for one, then in pairs
        ]

    @property
    def attempt_labels(self) -> list[tuple[float, str]]:
        """Placed in percent. One that would cover another, or stick out, is only a number or is left out."""
        places = [round(100 * self.x(attempt.started) / WIDTH, 2) for attempt in self.attempts]
        return [
            (place, f"attempt {number}" if following - place >= ATTEMPT_LABEL_PERCENT else str(number))
            for number, (place, following) in enumerate(itertools.pairwise([*places, 104.0]), 1)
            if len(places) > 1 and following - place >= 4
        ]

    @property
    def _apart(self) -> int:
        return words.round_seconds(self.seconds / PARTS / 1.25)

    def label(self, moment: float) -> str:
        """The clock time, with as much of the day and the seconds as tell two labels apart."""
        clock = "%H:%M:%S" if self._apart < 300 else "%H:%M"
        return words.moment(moment, "%b %d " * (self.seconds > DAY) + clock)

    @property
    def zone(self) -> str:
        return words.moment(self.started, "%Z")

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """At round clock times, placed in percent. None is so near the end that its label would stick out."""
        apart, offset = self._apart, words.utc_offset(self.started)
        first = math.ceil((self.started + offset) / apart) * apart - offset
        ticks = []
        for moment in range(first, math.ceil(self.started + 0.93 * self.seconds), apart):
            is_midnight = (moment + offset) % DAY == 0
            form = "%b %d" if is_midnight and apart >= 3600 else "%H:%M:%S" if apart < 60 else "%H:%M"
            ticks.append((round(100 * self.x(moment) / WIDTH, 2), words.moment(moment, form)))
        return ticks


@dataclass(frozen=True)
class ValueAxis:
    top: float
    show: Callable[[float], str]
    bottom: float = 0.0

    @classmethod
    def up_to(cls, height: float, show: Callable[[float], str], bottom: float = 0.0) -> "ValueAxis":
        """In round steps."""
        step = _rounded_up(height / PARTS, (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10))
        return cls(bottom + PARTS * step, show, bottom)

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - _clamped((value - self.bottom) / (self.top - self.bottom or 1))), 1)

    @property
    def labels(self) -> list[str]:
        """From the top."""
        values = (self.bottom + (self.top - self.bottom) * part / PARTS for part in range(PARTS, -1, -1))
        return [self.show(value) if value else "0" for value in values]


def _rounded_up(value: float, leading: tuple[float, ...]) -> float:
    """To one of `leading` times a power of ten."""
    value = min(max(value, 1e-9), 1e30)
    power = 10.0 ** math.floor(math.log10(value))
    return power * next((each for each in leading if each * power >= value), 10)


def _clamped(share: float) -> float:
    return min(1.0, max(0.0, share))
