"""Tells steady growth from a start-up, a jump and a sawtooth, in bounded memory."""

import itertools
import statistics
from array import array
from typing import NamedTuple

BLOCKS = 5
MAX_POINTS, MAX_RECENT = 40, 2 * BLOCKS
LEAST_RISE = 0.5  # of the median slope, between any two blocks


class Growth(NamedTuple):
    rate: float  # a second
    seconds: float  # for which it has been seen


class _Points:
    """Each is the lowest and the highest of some readings, from a time on."""

    __slots__ = ("earlier_high", "highs", "lows", "times")

    def __init__(self) -> None:
        self.times, self.lows, self.highs = array("d"), array("d"), array("d")
        self.earlier_high = 0.0  # of those that were dropped

    def append(self, at: float, amount: float) -> None:
        self.times.append(at)
        self.lows.append(amount)
        self.highs.append(amount)

    def drop_oldest(self) -> None:
        del self.times[0], self.lows[0]
        self.earlier_high = max(self.earlier_high, self.highs.pop(0))

    def join(self, first: int) -> None:
        """With the one after it."""
        del self.times[first + 1]
        self.lows[first] = min(self.lows[first], self.lows.pop(first + 1))
        self.highs[first] = max(self.highs[first], self.highs.pop(first + 1))

    def growth(self, count: int, least: float) -> Growth | None:
        """Over the newest points, if each block's lowest is well above the last's, and it still rises."""
        start, lows, highs = len(self.times) - count, self.lows, self.highs
        if count < BLOCKS or start < 0:
            return None
        if lows[-1] - max([self.earlier_high, *highs[:start]]) < least / 2:
            return None  # it has been as high before, and gave that back
        edges = [start + count * block // BLOCKS for block in range(BLOCKS + 1)]
        if (half := (edges[-1] - edges[-2]) // 2) and max(highs[-half:]) <= max(highs[edges[-2] : -half]):
            return None
        floors = [(self.times[first], min(lows[first:end])) for first, end in itertools.pairwise(edges)]
        slopes = [(high - low) / (end - at) for (at, low), (end, high) in itertools.pairwise(floors)]
        rate, seconds = statistics.median(slopes), self.times[-1] - self.times[start]
        return Growth(rate, seconds) if rate * seconds >= least and min(slopes) >= LEAST_RISE * rate else None


class Trend:
    __slots__ = ("_all", "_recent", "_width", "growth")

    def __init__(self) -> None:
        self.growth: Growth | None = None
        self._recent, self._all = _Points(), _Points()
        self._width = 0.0

    def add(self, at: float, amount: float, least: float) -> None:
        """Growth by less than `least` in all is none. A fast one shows in the newest readings."""
        recent, points = self._recent, self._all
        if recent.times and at <= recent.times[-1]:
            return
        recent.append(at, amount)
        if len(recent.times) > MAX_RECENT:
            recent.drop_oldest()
        points.append(at, amount)
        if len(points.times) > 1 and at - points.times[-2] < self._width:
            points.join(len(points.times) - 2)
        if len(points.times) > MAX_POINTS:
            for first in range(MAX_POINTS // 2):
                points.join(first)
            self._width = (at - points.times[0]) / (MAX_POINTS // 2)
        self.growth = None
        if amount - min(points.lows) >= least:
            count = len(points.times)
            spans = [(points, count // part) for part in (1, 2, 4)] + [(recent, MAX_RECENT), (recent, BLOCKS)]
            self.growth = next(filter(None, (each.growth(newest, least) for each, newest in spans)), None)
