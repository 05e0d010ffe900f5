"""When a finding's cause began and ended. A rule needs time to be sure of either, so this looks back."""

from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.engine.causes import CAUSES
from stepwatch.engine.diagnosis.analysis.shifts import Measure, shift_in
from stepwatch.engine.diagnosis.facts import RankFacts
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.state.step_totals import NOT_LEARNING_SECONDS
from stepwatch.engine.state.window import Slice

OF_THE_COST = 0.5  # by which a figure must have fallen, for a cause that is still found to be over


class Date(NamedTuple):
    at: float
    precision_seconds: float = 0.0


def _phase(name: str) -> Measure:
    return lambda piece: piece.phases.get(name, 0.0) / piece.steps


_MEASURES: dict[str | None, Measure] = {  # by the `dated_by` of a cause
    "step": lambda piece: piece.training_seconds / piece.steps,
    "work": lambda piece: (piece.training_seconds - piece.wait_seconds) / piece.steps,
    "other": lambda piece: piece.unnamed_seconds / piece.steps,
    "wasted": lambda piece: float(NOT_LEARNING_SECONDS in piece.counts),
    "peak": lambda piece: piece.peaks.get("peak_allocated", 0.0),
    "unused": lambda piece: piece.peaks.get("reserved", 0.0) - piece.peaks.get("peak_allocated", 0.0),
    **{name: _phase(name) for name in ("data", "gc", "optimizer", "communication")},
}


def start_of(finding: Finding, facts: RankFacts, not_before: float) -> Date:
    """As it is first found. `not_before` is when the same cause last ended."""
    row, rank = CAUSES[finding.cause], facts.rank
    if finding.began_at is not None:
        return Date(max(finding.began_at, rank.run_started.at), finding.precision_seconds)
    if row.is_stop and rank.status == "running":
        return Date(facts.now - facts.still_seconds)
    if row.is_stop:
        return Date(rank.alive_until(facts.now) - rank.still_seconds(facts.now))
    if row.is_urgent or facts.steady is None:
        return Date(facts.now)
    measure, first = _MEASURES.get(row.dated_by), facts.steady.slices[0]
    if measure and (rise := shift_in(_steps_since(not_before, facts), measure, is_rise=True)):
        return Date(rise.at, rise.precision_seconds)
    # It was there in all that the rule saw, and the round before saw too little of it.
    is_from_the_start = first.attempt_seconds - first.seconds < rank.warm_up.seconds + first.seconds / 2
    precision = first.seconds if is_from_the_start else facts.steady.seconds
    return Date(max(first.started_at, rank.attempt_started.at), precision)


def end_of(finding: Finding, facts: RankFacts, began: float, seen_in: Sequence[Slice]) -> Date | None:
    """As it is first missed. `seen_in` are the slices in which it was last found."""
    if finding.recurred_at is not None:
        return Date(finding.recurred_at, finding.precision_seconds)
    measure = _MEASURES.get(CAUSES[finding.cause].dated_by)
    if measure and (fall := shift_in(_steps_since(began, facts, seen_in), measure, is_rise=False)):
        return Date(fall.at, fall.precision_seconds)
    return None


def last_of(finding: Finding, facts: RankFacts, began: float) -> Date:
    """For one that is found in a last verdict, though its cause may have gone within the window."""
    row = CAUSES[finding.cause]
    if row.is_urgent or facts.steady is None:
        return Date(facts.now)
    if finding.recurred_at is not None:
        return Date(finding.recurred_at, finding.precision_seconds)
    measure, least = _MEASURES.get(row.dated_by), finding.cost * facts.steady.seconds / facts.steady.steps
    fall = shift_in(_steps_since(began, facts), measure, is_rise=False) if measure and least else None
    if fall and fall.size > OF_THE_COST * least:
        return Date(fall.at, fall.precision_seconds)
    return Date(facts.steady.slices[-1].ended_at)


def _steps_since(since: float, facts: RankFacts, older: Sequence[Slice] = ()) -> list[Slice]:
    kept = facts.rank.window.slices
    gone = [piece for piece in older if not kept or piece.ended_at < kept[0].opened_at]
    return [each for each in (*gone, *kept) if each.steps and not each.is_warm_up and each.ended_at > since]
