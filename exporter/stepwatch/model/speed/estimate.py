"""A step's time on a card, with its range and what bounds it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Optional

from stepwatch.model.speed import trace
from stepwatch.model.speed.card import Card
from stepwatch.model.speed.kernels import UNMEASURED, Work, seconds_of
from stepwatch.model.speed.network import transfer_seconds
from stepwatch.model.speed.timeline import Costs, Played, play
from stepwatch.model.speed.trace import Trace

Frame = Optional[tuple[str, int, str]]  # noqa: UP045
# The host's time for each launch, with the Python before it. Profiles of real jobs have from 20 to 60 µs.
LAUNCH_SECONDS = {"eager": 25e-6, "compiled": 15e-6, "exchange": 150e-6}
OVERLAP_SLOWDOWN = 0.2  # of a kernel beside a collective, which takes about a sixth of the multiprocessors
MOST_UNKNOWN_SHARE = 0.02  # of the launches, or of the time by their bytes alone
COSTLY_SHARE, MOST_LINES = 0.02, 5


class _Pace(NamedTuple):
    """What multiplies each kind of cost."""

    kernels: float = 1.0
    unmeasured: float = 1.0
    host: float = 1.0
    network: float = 1.0


_RANGES = {  # by whether the card's kernels were measured
    True: (_Pace(0.88, 0.7, 0.4, 0.8), _Pace(1.25, 1.8, 2.0, 1.6)),
    False: (_Pace(0.8, 0.65, 0.4, 0.6), _Pace(1.45, 2.2, 2.0, 2.5)),
}


class Cost(NamedTuple):
    frame: Frame
    seconds: float
    sizes: tuple[float, ...] = ()  # of an unaligned product


@dataclass(frozen=True)
class Estimate:
    """Of the rank that works longest. With no `seconds`, only `low_seconds` holds."""

    seconds: float | None
    low_seconds: float
    high_seconds: float | None
    phase_seconds: dict[str, float]  # with `communication`, the part that compute waits for
    bounds: dict[str, float]  # the step's seconds in `arithmetic`, `memory`, `communication` and the `host`
    lines: list[Cost]  # the costliest first, as are the next three
    syncs: list[Cost]  # what leaving each out would win
    unaligned: list[Cost]  # what aligning each would win
    unknown: list[Frame]


def estimate(traces: Mapping[int, Trace], card: Card, gigabits: float) -> Estimate:
    def steps_at(pace: _Pace) -> dict[int, tuple[Trace, Costs]]:
        return {rank: (each, _costs(each, card, gigabits, pace)) for rank, each in traces.items()}

    steps = steps_at(_Pace())
    by_rank = play(steps)
    rank = max(by_rank, key=lambda rank: sum(by_rank[rank].kernels.values()))
    played, step = by_rank[rank], traces[rank]
    low, high = (play(steps_at(pace))[rank].seconds for pace in _RANGES[card.is_measured])
    work = [
        (each, step.places[action.place].frame, _seconds(each, card))
        for action in step.actions
        if action.kind == trace.RUN
        for each in step.operators[action.subject]
    ]
    unknown = [(frame, seconds) for each, frame, seconds in work if each.kind == "unknown"]
    unknown_share = max(len(unknown) / max(1, len(work)), sum(s for _, s in unknown) / (played.seconds or 1))
    is_known = unknown_share <= MOST_UNKNOWN_SHARE
    least = COSTLY_SHARE * played.seconds
    waits = _by_line((place.frame, seconds) for place, seconds in played.syncs.items())[:MOST_LINES]
    wins = (
        (wait.frame, played.seconds - play(steps, lambda place: place.frame == wait.frame)[rank].seconds)  # noqa: B023
        for wait in waits
        if sum(played.idle.values()) > least
    )
    return Estimate(
        seconds=played.seconds if is_known else None,
        low_seconds=low,
        high_seconds=high * (1 + 10 * unknown_share) if is_known else None,
        phase_seconds=_phases(played),
        bounds=_bounds(played, work),
        lines=_by_line((place.frame, seconds) for place, seconds in played.kernels.items() if seconds),
        syncs=[each for each in _by_line(wins) if each.seconds > least],
        unaligned=[each for each in _unaligned(work, card) if each.seconds > least][:MOST_LINES],
        unknown=[each.frame for each in _by_line(unknown)][:MOST_LINES],
    )


def _seconds(work: Work, card: Card) -> float:
    return seconds_of(work, card) * (card.slowdown if work.is_arithmetic else 1.0)


def _costs(step: Trace, card: Card, gigabits: float, pace: _Pace) -> Costs:
    operators = [
        sum(
            _seconds(each, card) * (pace.unmeasured if each.kind.startswith(UNMEASURED) else pace.kernels)
            for each in work
        )
        for work in step.operators
    ]
    exchanges = []
    for group in step.exchanges:
        # Messages have a link for each direction, and other calls take turns.
        each = [transfer_seconds(transfer, card, gigabits) for transfer in group]
        exchanges.append(pace.network * (sum(each) if group[0].peer is None else max(each)))
    launches = {launcher: pace.host * seconds for launcher, seconds in LAUNCH_SECONDS.items()}
    return Costs(operators, exchanges, launches, OVERLAP_SLOWDOWN)


def _phases(played: Played) -> dict[str, float]:
    phases = defaultdict(float, played.idle)
    for place, seconds in played.kernels.items():
        phases[place.phase] += seconds
    phases["communication"] = played.communication
    return {phase: seconds for phase, seconds in phases.items() if seconds > 0}


def _bounds(played: Played, work: list[tuple[Work, Frame, float]]) -> dict[str, float]:
    arithmetic = sum(seconds for each, _, seconds in work if each.is_arithmetic)
    share, kernels = arithmetic / (sum(seconds for *_, seconds in work) or 1), sum(played.kernels.values())
    return {
        "arithmetic": share * kernels,
        "memory": (1 - share) * kernels,
        "communication": played.communication,
        "host": sum(played.idle.values()),
    }


def _unaligned(work: list[tuple[Work, Frame, float]], card: Card) -> list[Cost]:
    found = [
        (frame, seconds - _seconds(each._replace(kind=each.kind.removeprefix("unaligned_")), card), each)
        for each, frame, seconds in work
        if each.kind.startswith("unaligned")
    ]
    sizes = {frame: each.sizes[1:] for frame, _, each in reversed(found)}
    return [each._replace(sizes=sizes[each.frame]) for each in _by_line(each[:2] for each in found)]


def _by_line(costs: Iterable[tuple[Frame, float]]) -> list[Cost]:
    sums: defaultdict[Frame, float] = defaultdict(float)
    for frame, seconds in costs:
        sums[frame] += seconds
    return sorted((Cost(*each) for each in sums.items()), key=lambda each: -each.seconds)
