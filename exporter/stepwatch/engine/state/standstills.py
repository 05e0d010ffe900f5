"""Finds the time in which a rank stood still, and takes it out of the record that holds it.

It goes by messages and not by ticks, so that a daemon and a report find the same.
"""

import math
from dataclasses import dataclass

from stepwatch.engine.state.step_totals import BETWEEN_STEPS, StepTotals
from stepwatch.wire.fields import IDLE
from stepwatch.wire.limits import LEAST_HANG_SECONDS, STANDSTILL_SECONDS, USUAL_STEPS
from stepwatch.wire.messages import Record

SILENT_SECONDS = 2.5  # two heartbeats have not come
ALIKE, PAUSES_KEPT = 2.0, 8  # pauses within this factor of each other are of one kind


@dataclass
class Activity:
    """When any rank of a job last did each. Its peers may be waiting for that."""

    moved_at: float = -math.inf
    between_steps_at: float = -math.inf
    suspended_at: float = -math.inf


@dataclass
class Standstill:
    """The longest that no record has accounted for yet."""

    until: float
    heard: float = 0.0  # seconds that heartbeats told of
    silent: float = 0.0  # or in which nothing came, which may only mean that steps are sent in sums
    proven: str | None = None  # its account, where a finding or a suspension leaves no doubt

    @property
    def seconds(self) -> float:
        return max(self.heard, self.silent)

    @property
    def account(self) -> str:
        return self.proven or "hang"


@dataclass(eq=False)
class Pause:
    """A standstill that a record held."""

    parts: dict[str, float]  # seconds by phase, the longest first
    at: float  # when the record came
    after_steps: int
    is_proven: bool
    is_hang: bool = True

    @property
    def record(self) -> Record:
        return Record(seconds=sum(self.parts.values()), phases=dict(self.parts))

    def is_like(self, other: "Pause") -> bool:
        """A rank may take its turn at holding the others up, and wait at theirs."""
        shorter, longer = sorted(sum(each.parts.values()) for each in (self, other))
        places = {next(iter(each.parts)) for each in (self, other)} - {"communication"}
        return len(places) <= 1 and longer <= ALIKE * shorter


class Standstills:
    """Of one attempt."""

    def __init__(self) -> None:
        self.open: Standstill | None = None
        self.usual_pause_seconds = 0.0
        self._pauses: list[Pause] = []

    def note(self, now: float, heard: float, silent: float, proven: str | None) -> None:
        if max(heard, silent) > STANDSTILL_SECONDS or proven:
            still = self.open = self.open or Standstill(now)
            still.until, still.proven = (
                now,
                still.proven if still.proven == "hang" else proven or still.proven,
            )
            still.heard, still.silent = max(still.heard, heard), max(still.silent, silent)

    def is_hang(self, seconds: float, usual: StepTotals | None, least: float) -> bool:
        """Nothing is usual before the first step, so only a finding makes a hang of that."""
        limit = max(min(LEAST_HANG_SECONDS, least), USUAL_STEPS * _step_seconds(usual))
        return usual is not None and seconds > limit

    def held_by(self, record: Record, usual: StepTotals | None, least: float) -> dict[str, float]:
        """The record's seconds that are the open standstill, by phase and the longest first."""
        still = self.open
        assert still
        excess = _excess(record, usual)
        if not still.proven:
            excess = {phase: seconds for phase, seconds in excess.items() if phase not in BETWEEN_STEPS}
        most = with_margin(still.seconds if record.steps <= 1 or still.proven else still.heard, usual)
        left = min(most, max(sum(excess.values()), still.heard - _step_seconds(usual)))
        if not (still.proven or self.is_hang(left, usual, least)):
            return {}
        parts: dict[str, float] = {}
        spent = _phases(record)
        for phase in sorted(excess, key=excess.__getitem__, reverse=True):
            # Among many steps, their own changes may hide part of it.
            room = excess[phase] if parts or record.steps <= 1 else spent.get(phase, 0.0)
            if (part := min(left, room)) > 0:
                parts[phase], left = part, left - part
        return parts

    def judge(self, pause: Pause) -> list[Pause]:
        """The third pause of a kind is the job's way, and no hang. Returns those that were thought to be."""
        alike = [] if pause.is_proven else [each for each in self._pauses if pause.is_like(each)]
        self._pauses = [*self._pauses, pause][-PAUSES_KEPT:]
        if len(alike) < 2:
            return []
        pause.is_hang = False
        self.usual_pause_seconds = max(self.usual_pause_seconds, ALIKE * pause.record.seconds)
        return _pardon(alike)

    def after_training(self, steps: int) -> list[Pause]:
        """What a run does between its last step and a clean end is no hang either."""
        return _pardon([each for each in self._pauses if each.after_steps >= steps])

    def hangs_since(self, at: float) -> StepTotals:
        total = StepTotals()
        for pause in self._pauses:
            if pause.is_hang and pause.at >= at:
                total.add(pause.record)
        return total


def _pardon(pauses: list[Pause]) -> list[Pause]:
    hangs = [each for each in pauses if each.is_hang and not each.is_proven]
    for pause in hangs:
        pause.is_hang = False
    return hangs


def take_out(record: Record, parts: dict[str, float]) -> None:
    record.seconds = max(0.0, record.seconds - sum(parts.values()))
    for phase, field in IDLE.items():
        if idle := getattr(record, field):
            setattr(record, field, max(0.0, idle - parts.get(phase, 0.0)))
    if record.phases:
        record.phases = {name: max(0.0, each - parts.get(name, 0.0)) for name, each in record.phases.items()}


def with_margin(seen: float, usual: StepTotals | None) -> float:
    """A standstill may have gone on after the last heartbeat, and a peer may have stopped a step later."""
    return seen and seen + STANDSTILL_SECONDS + _step_seconds(usual)


def longest_phase(record: Record, without: dict[str, float]) -> str:
    spent = _phases(record)
    return max(spent, key=lambda phase: spent[phase] - without.get(phase, 0.0))


def _step_seconds(usual: StepTotals | None) -> float:
    if usual is None:
        return 0.0
    return max(0.0, usual.seconds - sum(usual.phases.get(each, 0.0) for each in BETWEEN_STEPS)) / usual.steps


def _phases(record: Record) -> dict[str, float]:
    named = {phase: seconds for phase, seconds in (record.phases or {}).items() if phase != "other"}
    return {**named, "other": max(0.0, record.seconds - sum(named.values()))}


def _excess(record: Record, usual: StepTotals | None) -> dict[str, float]:
    expected, share = (usual.phases_with_other(), record.steps / usual.steps) if usual else ({}, 0.0)
    spent = dict.fromkeys(expected.keys() - BETWEEN_STEPS, 0.0) | _phases(record)
    return {phase: seconds - share * expected.get(phase, 0.0) for phase, seconds in spent.items()}
