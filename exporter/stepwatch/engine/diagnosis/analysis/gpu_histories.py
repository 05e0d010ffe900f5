"""Follows the node's GPUs, and shares their power among the ranks on them."""

from collections import Counter

from stepwatch.devices.reading import DeviceSnapshot, GpuReading
from stepwatch.engine.diagnosis.analysis.gpu_history import GpuHistory
from stepwatch.engine.state.rank import Rank
from stepwatch.engine.state.registry import Registry


class GpuHistories:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._histories: dict[str, GpuHistory] = {}
        self._sharers: Counter[str | None] = Counter()
        self._metered_at: float | None = None

    def of(self, rank: Rank) -> GpuHistory | None:
        return self._histories.get(rank.gpu or "") if self._histories else None

    def reading_of(self, rank: Rank) -> GpuReading | None:
        history = self.of(rank)
        return history.reading if history else None

    def watts_of(self, rank: Rank) -> float | None:
        """A running rank's share of its GPU's mean power."""
        history = self.of(rank)
        if history is None or history.reading.power_watts is None or not self._sharers[rank.gpu]:
            return None
        return (history.watts or 0) / self._sharers[rank.gpu]

    def follow(self, devices: DeviceSnapshot) -> None:
        now, window = self._registry.clock.now(), self._registry.config.window_seconds
        # Replayed and reported devices say nothing of the ranks that name them.
        readings = {gpu.identity.uuid: gpu for gpu in devices.gpus if gpu.source == "nvml"}
        self._histories = {
            uuid: self._histories.get(uuid) or GpuHistory(gpu) for uuid, gpu in readings.items()
        }
        self._registry.slices.update(gpu.identity for gpu in readings.values())
        for uuid, history in self._histories.items():
            history.follow(readings[uuid], devices.nvml_up, now, window)
        elapsed, self._metered_at = now - (self._metered_at or now), now
        running = [rank for job in self._registry.jobs.values() for rank in job.ranks.values() if rank.peer]
        self._sharers = Counter(rank.gpu for rank in running)
        for rank in running:
            if (gpu := self.reading_of(rank)) and gpu.power_watts is not None:
                rank.ledger.add_energy(gpu.power_watts / self._sharers[rank.gpu], elapsed)
