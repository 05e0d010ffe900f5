"""What a rule concludes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from stepwatch.wire.messages import Stack

Cause = Literal[
    "out_of_memory",
    "gpu_fault",
    "rank_lost",
    "hang",
    "stall",
    "not_learning",
    "host_memory",
    "memory_leak",
    "oom_risk",
    "cpu_starved",
    "straggler",
    "stage_imbalance",
    "uneven_work",
    "pipeline_bubble",
    "throttled",
    "input_bound",
    "communication_bound",
    "optimizer_bound",
    "checkpoint_bound",
    "gc_pauses",
    "untracked_time",
    "slowdown",
    "fragmentation",
    "memory_over_prediction",
]  # the most urgent first
CRITICAL: frozenset[Cause] = frozenset({"out_of_memory", "gpu_fault", "rank_lost", "hang"})
OUTLASTS_ITS_JOB: frozenset[Cause] = CRITICAL - {"hang"}


class StackGroup(NamedTuple):
    """Ranks that stand in the same place, with the process of one of them."""

    ranks: tuple[int, ...]
    host: str | None
    pid: int | None
    stack: Stack
    is_worker: bool = False  # the process is a loader worker of that rank's


@dataclass(frozen=True)
class Finding:
    """`evidence` and `advice` are sentences, and may quote a trainer's text."""

    cause: Cause
    evidence: str
    advice: str
    seconds_left: float | None = None  # until memory runs out
    cost: float = 0.0  # a share of the time. A past finding is told as it was at its worst.
    held_seconds: float = 0.0
    is_active: bool = True
    episodes: tuple[tuple[float, float], ...] = ()  # Unix times
    is_follower: bool = False  # another rank's finding of this cause explains it
    is_certain: bool = False  # so it need not last before it shows
    stack: Stack = ()
    stacks: tuple[StackGroup, ...] = ()
    absent_rank: int | None = None  # whom it is about, where that rank never reported and a peer holds it

    def rank_when_on(self, holder: int) -> int:
        return holder if self.absent_rank is None else self.absent_rank

    @property
    def severity(self) -> Literal["critical", "warning"]:
        return "critical" if self.cause in CRITICAL else "warning"
