"""Sums of step records."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from stepwatch.model.collectives import bus_factor
from stepwatch.wire.fields import EFFICIENCY, IDLE, MEMORY, OF_A_FAILURE, STEP
from stepwatch.wire.messages import Record

_bus_factor = functools.lru_cache(maxsize=256)(bus_factor)
COMPUTE_PHASES = ("forward", "backward", "optimizer", "graph")
BETWEEN_STEPS = ("checkpoint", "evaluation", "compile")  # phases that are no part of a step's time
# What FLOP follow. Paired tokens are the tokens or positions whose pairs were counted.
TOKEN_COUNTS = ("tokens", "positions", "token_pairs", "paired_tokens")
FLOP_COUNTS = (*TOKEN_COUNTS, "flop", "flop_steps")
LEAST_COUNTED_SHARE = 0.9  # of the steps, for their FLOP to stand for those of all
NOT_LEARNING_SECONDS = "not_learning_seconds"  # of compute; a count that only a window's slices have


def counted_flop(counts: Mapping[str, float], steps: float) -> float | None:
    """Of this rank's products in all those steps, as the trainer counted them."""
    counted = counts.get("flop_steps", 0)
    if not counted or counted < LEAST_COUNTED_SHARE * steps:
        return None
    return counts.get("flop", 0) * max(1, steps / counted)


class StepTotals:
    """A missing key, or None, was never reported."""

    __slots__ = ("counts", "latest", "operations", "peaks", "phases", "seconds", "steps")

    def __init__(self) -> None:
        self.steps = 0
        self.seconds = 0.0
        self.counts: dict[str, float] = {}  # fields that sum; those that peak, and the latest, are below
        self.phases: dict[str, float] = {}
        self.operations: dict[str, dict[str, float]] = {}  # bytes, seconds, bus_bytes, bus_seconds
        self.peaks: dict[str, float] = {}
        self.latest: dict[str, float] = {}

    @classmethod
    def of(cls, parts: Iterable["StepTotals"]) -> "StepTotals":
        """The sum of `parts`, oldest first."""
        total = cls()
        for part in parts:
            total.absorb(part)
        return total

    def absorb(self, later: "StepTotals") -> None:
        self.steps += later.steps
        self.seconds += later.seconds
        _add(self.counts, later.counts)
        _add(self.phases, later.phases)
        for op, sums in later.operations.items():
            _add(self.operations.setdefault(op, {}), sums)
        for key, value in later.peaks.items():
            if key not in self.peaks or value > self.peaks[key]:
                self.peaks[key] = value
        self.latest.update(later.latest)

    def without(self, first: "StepTotals") -> "StepTotals":
        """The sums of what came after `first`. Peaks cannot be split, so they stay."""
        rest = StepTotals()
        rest.steps, rest.seconds = max(0, self.steps - first.steps), max(0.0, self.seconds - first.seconds)
        rest.counts, rest.phases = _less(self.counts, first.counts), _less(self.phases, first.phases)
        for op, sums in self.operations.items():
            rest.operations[op] = _less(sums, first.operations.get(op, {}))
        rest.peaks, rest.latest = dict(self.peaks), dict(self.latest)
        return rest

    @property
    def compute_seconds(self) -> float:
        return sum(self.phases.get(phase, 0.0) for phase in COMPUTE_PHASES)

    def idle_in(self, phase: str) -> float:
        return min(self.counts.get(IDLE[phase], 0.0), self.phases.get(phase, 0.0))

    @property
    def idle_seconds(self) -> float:
        """The part of compute in which the GPU was seen to wait for the host."""
        return sum(map(self.idle_in, IDLE))

    @property
    def has_graphs(self) -> bool:
        """A replayed CUDA graph hides how its time splits into compute phases and communication."""
        return bool(self.phases.get("graph"))

    @property
    def unnamed_seconds(self) -> float:
        return max(0.0, self.seconds - sum(self.phases.values()) + self.phases.get("other", 0.0))

    def phases_with_other(self) -> dict[str, float]:
        if not self.seconds and not self.phases:
            return {}
        named = {phase: seconds for phase, seconds in self.phases.items() if phase != "other"}
        return {**named, "other": max(0.0, self.seconds - sum(named.values()))}

    def add(self, record: Record) -> None:
        self.steps += record.steps
        self.seconds += record.seconds
        counts = self.counts
        name, fed = ("positions", record.positions) if record.tokens is None else ("tokens", record.tokens)
        if fed is not None:
            counts[name] = counts.get(name, 0) + fed
            if record.token_pairs:
                counts["token_pairs"] = counts.get("token_pairs", 0) + record.token_pairs
                counts["paired_tokens"] = counts.get("paired_tokens", 0) + fed
        _add_fields(record, counts, self.peaks, self.latest)
        if record.phases:
            phases = self.phases
            for phase, spent in record.phases.items():
                phases[phase] = phases.get(phase, 0) + spent
        for collective in record.collectives or ():
            sums = self.operations.get(collective.op) or self.operations.setdefault(collective.op, {})
            size, seconds = collective.bytes, collective.seconds
            if size is not None:
                sums["bytes"] = sums.get("bytes", 0) + size
            if seconds is not None:
                sums["seconds"] = sums.get("seconds", 0) + seconds
                if size and seconds and (factor := _bus_factor(collective.op, collective.group_size)):
                    sums["bus_bytes"] = sums.get("bus_bytes", 0) + size * factor
                    sums["bus_seconds"] = sums.get("bus_seconds", 0) + seconds


_MERGES = {
    "sum": "counts[{key!r}] = counts.get({key!r}, 0) + value",
    "peak": "if {key!r} not in peaks or value > peaks[{key!r}]: peaks[{key!r}] = value",
    "latest": "latest[{key!r}] = value",
}


def _compile_table() -> Any:
    """Writes the loop over the fields out, as dataclasses do, because it runs twice for every record."""
    source = "def add(record, counts, peaks, latest):"
    for part, table in (("record", STEP), ("record.memory", MEMORY), ("record.efficiency", EFFICIENCY)):
        source += f"\n if part := {part}:"
        for field in (field for field in table if field.name not in TOKEN_COUNTS + OF_A_FAILURE):
            key = f"{field.name}_efficiency" if table is EFFICIENCY else field.name
            source += f"\n  if (value := part.{field.name}) is not None:"
            source += "\n   " + _MERGES[field.merge].format(key=key)
    names: dict[str, Any] = {}
    exec(source, names)
    return names["add"]


_add_fields = _compile_table()


def _less(sums: dict[str, float], first: dict[str, float]) -> dict[str, float]:
    """What only `first` reported is left out."""
    return {
        key: value - first.get(key, 0)
        for key, value in sums.items()
        if value > first.get(key, 0) or not value
    }


def _add(sums: dict[str, float], more: dict[str, float]) -> None:
    if not sums:
        sums.update(more)
        return
    for key, value in more.items():
        sums[key] = sums.get(key, 0) + value
