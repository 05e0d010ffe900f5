"""A rank's peak memory, planned or rehearsed, and whether it fits a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass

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

    def verdict(self, capacity_bytes: int) -> str:
        """`capacity_bytes` is the GPU's total memory as NVML gives it."""
        if self.device_low_bytes > capacity_bytes:
            return "does_not_fit"
        return "fits" if self.device_high_bytes <= capacity_bytes else "tight"
