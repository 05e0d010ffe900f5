"""A rank's peak memory, planned or rehearsed, and whether it fits a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

COMPONENTS = (
    "weights",
    "gradients",
    "optimizer_state",
    "activations",
    "logits",
    "gathered_parameters",
    "communication_buffers",
    "temporaries",
)


Verdict = Literal["fits", "tight", "does_not_fit"]


def verdict(least_short_bytes: int, most_short_bytes: int | None) -> Verdict | None:
    """From the range of what a job lacks. Where the most is unknown, a fit can only be ruled out."""
    if least_short_bytes > 0:
        return "does_not_fit"
    if most_short_bytes is None:
        return None
    return "tight" if most_short_bytes > 0 else "fits"


@dataclass(frozen=True)
class Peak:
    phase: str  # forward, backward or optimizer
    moment: str  # for people: "the loss's gradient"
    components: Mapping[str, int]  # every one of COMPONENTS, in bytes at that moment
    phase_bytes: Mapping[str, int]  # the highest within each phase
    device_low_bytes: int  # the range that nvidia-smi would show
    device_high_bytes: int

    @property
    def allocated_bytes(self) -> int:
        return sum(self.components.values())

    def verdict(self, capacity_bytes: int) -> Verdict | None:
        """`capacity_bytes` is the GPU's total memory as NVML gives it."""
        return verdict(self.device_low_bytes - capacity_bytes, self.device_high_bytes - capacity_bytes)
