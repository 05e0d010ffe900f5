"""What a rehearsal measured: each played rank's outcome, and the answer that they add up to."""

from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from stepwatch.planning.plan import Plan
from stepwatch.wire.messages import Frame, Record


class Line(Struct):
    frame: Frame | None
    component: str
    bytes: int


class NcclAllowance(Struct):
    bytes: int
    communicators: int
    peers: int


class Outcome(Struct):
    rank: int
    world_size: int | None
    coordinates: dict[str, int] | None
    stage: dict[str, int] | None
    description: dict[str, Any] | None
    steps: int
    last_step: Record | None
    peak_phase: str
    peak_stack: tuple[Frame, ...]
    components: dict[str, int]
    lines: list[Line]
    phase_peak_bytes: dict[str, int]
    peak_reserved_bytes: int
    setup_peak_bytes: int
    nccl: NcclAllowance
    overdraft_bytes: int  # how much it needed of what was held back for CUDA and NCCL
    short_by_bytes: int
    has_state_met_backward: bool
    allocator_retries: int
    assumptions: list[str]
    counted_flop: int | None = None  # of one step, where no architecture is known

    @property
    def peak_allocated_bytes(self) -> int:
        return max(self.phase_peak_bytes.values())


@dataclass(frozen=True)
class Answer:
    plan: Plan
    outcomes: list[Outcome]
    highest: Outcome
    short_by_bytes: int  # at least, on the rank that lacks most
    flop_per_step: float | None  # of one rank

    @property
    def collective_bytes(self) -> dict[str, float]:
        """Of one rank's last step, by operation."""
        totals: dict[str, float] = {}
        for each in (self.highest.last_step and self.highest.last_step.collectives) or ():
            totals[each.op] = totals.get(each.op, 0) + (each.bytes or 0)
        return totals
