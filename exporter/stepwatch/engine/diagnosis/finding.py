"""What a rule concludes."""

from dataclasses import dataclass
from typing import Literal

Cause = Literal[
    "out_of_memory",
    "gpu_fault",
    "rank_lost",
    "hang",
    "memory_leak",
    "oom_risk",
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

    @property
    def severity(self) -> Literal["critical", "warning"]:
        return "critical" if self.cause in CRITICAL else "warning"
