"""How full a rank's GPU is, in its newest steps."""

from dataclasses import dataclass

from stepwatch.devices.reading import GpuReading
from stepwatch.engine.diagnosis.analysis.steady import Steady
from stepwatch.engine.state.rank import Rank

CROWDED, SHORT_OF_ROOM = 0.95, 0.75  # of the GPU, by everything on it


@dataclass(frozen=True)
class MemoryUse:
    peak: float
    is_lower_bound: bool  # the true peak is hidden under that of loading the model
    is_cache_from_setup: bool  # loading took more than training does, and the allocator may have kept it
    reserved: float | None
    retries: float
    capacity: float | None
    outside: float  # the CUDA context, and other processes

    @property
    def free_at_peak(self) -> float | None:
        return None if self.capacity is None else max(0.0, self.capacity - self.outside - self.peak)

    @property
    def is_crowded(self) -> bool:
        return self._takes(CROWDED)

    @property
    def is_short_of_room(self) -> bool:
        return self._takes(SHORT_OF_ROOM)

    def _takes(self, share: float) -> bool:
        taken = (self.peak if self.is_cache_from_setup else self.reserved or self.peak) + self.outside
        return self.retries > 0 or (self.capacity is not None and taken >= share * self.capacity)


def memory_use(rank: Rank, gpu: GpuReading | None, latest: Steady) -> MemoryUse | None:
    slices = latest.slices
    peak = max(
        piece.peaks.get("peak_allocated") or piece.peaks.get("least_peak") or piece.latest.get("allocated", 0)
        for piece in slices
    )
    setup_peak = rank.attempt.peaks.get("setup_peak", 0)
    is_lower_bound = not any("peak_allocated" in piece.peaks for piece in slices) and (
        setup_peak > 0 or any("least_peak" in piece.peaks for piece in slices)
    )
    reserved = max(piece.peaks.get("reserved", 0) for piece in slices) or None
    retries = sum(piece.counts.get("retries", 0) for piece in slices)
    outside = 0.0
    if gpu and reserved and not rank.attempt.latest.get("capacity") and not rank.slice_of(gpu):
        outside = max(0.0, (gpu.memory_used_bytes or 0) - reserved)
    if not peak:
        return None
    is_cache_from_setup = is_lower_bound or setup_peak > peak
    return MemoryUse(
        peak, is_lower_bound, is_cache_from_setup, reserved, retries, rank.capacity_on(gpu), outside
    )
