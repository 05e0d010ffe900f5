"""What one played rank says when it has made its steps."""

from typing import Any

from msgspec import Struct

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
