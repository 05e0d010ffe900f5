"""What a rehearsal measured: each played rank's outcome, and the answer that they add up to."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct

from stepwatch.model.fit.advice import Change
from stepwatch.model.peak import Verdict
from stepwatch.model.speed.trace import Trace
from stepwatch.planning.plan import Plan
from stepwatch.planning.speed import Speed
from stepwatch.planning.target import Target
from stepwatch.wire.messages import Frame, Record


class Line(Struct):
    frame: Frame | None
    component: str
    bytes: int


class NcclAllowance(Struct):
    bytes: int
    communicators: int
    peers: int


class BatchSize(Struct):
    elements: int  # of all that is in it
    shape: tuple[int, ...] | None  # of its main input


class Batches(Struct):
    """What looking ahead in the loader found."""

    looked_at: int
    vary: bool
    usual: BatchSize
    largest: BatchSize
    is_peak_of_largest: bool  # these two are false only if the script ended too soon
    is_time_of_usual: bool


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
    trace: Trace | None = None  # of its last step, unless that was too long
    counted_flop: int | None = None  # of one step, where no architecture is known
    batches: Batches | None = None
    why_no_batches: str | None = None
    reached: tuple[str, ...] = ()  # of evaluation and checkpoint, after the first step

    @property
    def peak_allocated_bytes(self) -> int:
        return max(self.phase_peak_bytes.values())


class Remedies(NamedTuple):
    micro_batch_size: int | None  # about the largest
    card: str | None  # the smallest of the usual ones that holds it
    changes: tuple[Change, ...]  # the planner's


@dataclass(frozen=True)
class Answer:
    plan: Plan
    outcomes: list[Outcome]
    highest: Outcome
    short_by_bytes: int  # at least, on the rank that lacks most
    flop_per_step: float | None  # of one rank
    speed: Speed | None
    why_no_speed: str | None
    remedies: Remedies | None

    @property
    def verdict(self) -> Verdict | None:
        return self.plan.fit.verdict if self.plan.fit else None

    @property
    def not_reached(self) -> list[str]:
        reached = {phase for each in self.outcomes for phase in each.reached}
        return [phase for phase in ("evaluation", "checkpoint") if phase not in reached]

    @property
    def collective_bytes(self) -> dict[str, float]:
        """Of one rank's last step, by operation."""
        totals: dict[str, float] = {}
        for each in (self.highest.last_step and self.highest.last_step.collectives) or ():
            totals[each.op] = totals.get(each.op, 0) + (each.bytes or 0)
        return totals


@dataclass(frozen=True, eq=False)
class Try:
    """One rehearsal of a search."""

    target: Target
    varied: dict[str, str]
    result: Answer | str  # or why there is none

    @property
    def fits(self) -> bool:
        return isinstance(self.result, Answer) and self.result.verdict == "fits"

    @property
    def may_fit(self) -> bool:
        return isinstance(self.result, Answer) and self.result.verdict != "does_not_fit"

    @property
    def speed(self) -> Speed | None:
        return self.result.speed if isinstance(self.result, Answer) else None
