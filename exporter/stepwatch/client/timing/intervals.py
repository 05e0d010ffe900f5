"""Sets of time, as sorted lists of disjoint (start, end) pairs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

Interval = tuple[float, float]


def union(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif end > start:
            merged.append((start, end))
    return merged


def overlaps(first: list[Interval], second: list[Interval]) -> Iterator[tuple[int, Interval]]:
    """Each piece that the two share, with its index in `first`."""
    i = j = 0
    while i < len(first) and j < len(second):
        start, end = max(first[i][0], second[j][0]), min(first[i][1], second[j][1])
        if end > start:
            yield i, (start, end)
        if first[i][1] < second[j][1]:
            i += 1
        else:
            j += 1
