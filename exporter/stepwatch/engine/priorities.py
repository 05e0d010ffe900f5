"""What to change first in a job. Every view takes its order from here."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stepwatch.engine.causes import CAUSES, Cause
from stepwatch.engine.diagnosis.finding import Finding

MOST_CHANGES = 3
LEAST_GAIN_SECONDS = 1.0  # beside what comes first; a run that died at once has shown little of its speed


class Change(NamedTuple):
    """One piece of advice, however many ranks and episodes call for it."""

    finding: Finding  # whose advice it is
    ranks: tuple[int, ...]
    comes_first: bool
    gain: float | None  # the share of the training time that it would win
    gain_seconds: float | None  # over a whole run


def changes_of(
    findings: Iterable[tuple[int, Finding]], run_seconds: Mapping[int, float] | None, has_stopped: bool
) -> tuple[Change, ...]:
    """With each rank's training time, gains are over the run. Without, they are for the time to come."""
    findings = [(rank, each) for rank, each in findings if run_seconds is not None or each.is_active]
    present = {each.cause for _, each in findings}
    by_cause: dict[Cause, list[tuple[int, Finding]]] = {}
    for rank, each in findings:
        if present.isdisjoint(CAUSES[each.cause].advised_by):
            by_cause.setdefault(each.same_change_as or each.cause, []).append((rank, each))
    changes = [_change(members, run_seconds, has_stopped) for members in by_cause.values()]
    if any(each.comes_first for each in changes):
        changes = [
            each
            for each in changes
            if each.comes_first or (each.gain_seconds or math.inf) >= LEAST_GAIN_SECONDS
        ]
    changes.sort(
        key=lambda each: (
            not each.comes_first,
            0.0 if each.comes_first else -(each.gain or 0.0),
            list(CAUSES).index(each.finding.cause),
        )
    )
    return tuple(changes[:MOST_CHANGES])


def _change(
    members: list[tuple[int, Finding]], run_seconds: Mapping[int, float] | None, has_stopped: bool
) -> Change:
    """Ranks move in step, so what they lose at the same time does not add up. A rank's episodes do."""
    won: dict[tuple[int, Cause], float] = {}
    for rank, each in members:
        if amount := _worth(each, is_over_run=run_seconds is not None):
            won[rank, each.cause] = won.get((rank, each.cause), 0.0) + amount
    _, finding = min(
        members, key=lambda pair: (pair[1].is_follower, -_worth(pair[1], run_seconds is not None), pair[0])
    )
    row = CAUSES[finding.cause]
    ranks = tuple(sorted({rank for rank, each in members if each.is_follower == finding.is_follower}))
    # A standstill from which the job went on has only cost time.
    comes_first = (finding.is_active or has_stopped) if row.is_stop else row.comes_first or row.is_urgent
    if not won or (comes_first and row.is_stop):
        return Change(finding, ranks, comes_first, None, None)
    most = max(won.values())
    if run_seconds is None:
        return Change(finding, ranks, comes_first, most, None)
    whole = max(most, *run_seconds.values())
    return Change(finding, ranks, comes_first, most / whole, most)


def _worth(finding: Finding, is_over_run: bool) -> float:
    if not is_over_run:
        return finding.gain or 0.0
    return finding.held_seconds if CAUSES[finding.cause].is_stop else finding.gain_seconds
