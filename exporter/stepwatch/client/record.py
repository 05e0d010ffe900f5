"""Sums over some steps, as the client gathers and merges them."""

from __future__ import annotations

from typing import Any

from stepwatch.wire.fields import MEMORY, STEP

_MERGES = {field.name: field.merge for field in (*STEP, *MEMORY)}


class StepRecord:
    """A key that is missing from one of the dictionaries was not measured."""

    __slots__ = (
        "collectives",
        "counts",
        "efficiency",
        "ended_at",
        "memory",
        "phases",
        "seconds",
        "step",
        "steps",
    )

    def __init__(self) -> None:
        self.steps = 0
        self.seconds = 0.0
        self.step: int | None = None
        self.ended_at = 0.0
        self.counts: dict[str, float] = {}
        self.phases: dict[str, float] = {}
        self.collectives: dict[tuple[str, int | None], dict[str, float]] = {}  # by operation and group size
        self.memory: dict[str, float] = {}
        self.efficiency: dict[str, float] = {}

    @property
    def is_empty(self) -> bool:
        return not (
            self.steps or self.counts or self.phases or self.collectives or self.memory or self.efficiency
        )

    def count(self, name: str, amount: int) -> None:
        self.counts[name] = self.counts.get(name, 0) + amount

    def add_collective(self, op: str, group_size: int | None, sums: dict[str, float]) -> None:
        _add(self.collectives.setdefault((op, group_size), {"count": 0}), sums)

    def add_figures(self, figures: dict[str, float]) -> None:
        _merge(self.counts, figures)

    def add_memory(self, memory: dict[str, float]) -> None:
        _merge(self.memory, memory)

    def merge(self, later: StepRecord) -> None:
        self.steps += later.steps
        self.seconds += later.seconds
        self.ended_at = later.ended_at
        if later.step is not None:
            self.step = later.step
        _merge(self.counts, later.counts)
        _add(self.phases, later.phases)
        for (op, group_size), sums in later.collectives.items():
            self.add_collective(op, group_size, sums)
        _merge(self.memory, later.memory)
        self.efficiency.update(later.efficiency)

    def copy(self) -> StepRecord:
        twin = StepRecord()
        twin.merge(self)
        return twin

    @classmethod
    def from_wire(cls, message: dict[str, Any]) -> StepRecord:
        """Only for what `to_wire` made."""
        record = cls()
        record.steps, record.seconds, record.step = message["steps"], message["seconds"], message.get("step")
        record.counts = {field.name: message[field.name] for field in STEP if field.name in message}
        record.phases, record.memory = message.get("phases", {}), message.get("memory", {})
        record.efficiency = message.get("efficiency", {})
        for sums in message.get("collectives", ()):
            record.add_collective(sums.pop("op"), sums.pop("group_size", None), sums)
        return record

    def to_wire(self) -> dict[str, object]:
        collectives = [
            {"op": op, **sums, **({"group_size": size} if size else {})}
            for (op, size), sums in self.collectives.items()
        ]
        parts = {
            "step": self.step,
            "phases": self.phases,
            "collectives": collectives,
            "memory": self.memory,
            "efficiency": self.efficiency,
        }
        measured = {key: part for key, part in parts.items() if part or part == 0}
        counts = self.counts
        if counts.get("skipped", 0) > self.steps:  # the daemon would refuse the whole record
            counts = {**counts, "skipped": self.steps}
        return {"steps": self.steps, "seconds": self.seconds, **counts, **measured}


def _merge(figures: dict[str, float], later: dict[str, float]) -> None:
    for name, value in later.items():
        if name in figures and (merge := _MERGES[name]) != "latest":
            value = figures[name] + value if merge == "sum" else max(figures[name], value)
        figures[name] = value


def _add(sums: dict[str, float], more: dict[str, float]) -> None:
    for key, value in more.items():
        sums[key] = sums.get(key, 0) + value
