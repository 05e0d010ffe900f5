"""Finds a PCIe link that has degraded. Some cards have 8 lanes by design, so each is judged by its like."""

from collections.abc import Sequence
from dataclasses import replace

from stepwatch.devices.reading import GpuReading

BUSY = 0.5  # below that, a card may slow its link to save power


class PcieLinks:
    def __init__(self) -> None:
        self._best: dict[str, tuple[int, int]] = {}  # each GPU's lanes and generation
        self._degraded: dict[str, str] = {}

    def judged(self, readings: Sequence[GpuReading]) -> list[GpuReading]:
        links = {
            gpu.identity.uuid: (gpu.pcie_lanes, gpu.pcie_generation or 0)
            for gpu in readings
            if gpu.pcie_lanes
        }
        for uuid, (lanes, generation) in links.items():
            best = self._best.get(uuid, (0, 0))
            self._best[uuid] = max(best[0], lanes), max(best[1], generation)
        for gpu in (each for each in readings if each.identity.uuid in links):
            # A slot with fewer lanes lowers the most that NVML gives, so its card has no like neighbours.
            kind = gpu.identity.model, gpu.pcie_most_lanes
            alike = [
                self._best[each.identity.uuid]
                for each in readings
                if (each.identity.model, each.pcie_most_lanes) == kind and each.identity.uuid in links
            ]
            self._judge(gpu, *links[gpu.identity.uuid], *map(max, zip(*alike, strict=True)))
        return [replace(gpu, pcie_degraded=self._degraded.get(gpu.identity.uuid)) for gpu in readings]

    def _judge(self, gpu: GpuReading, lanes: int, generation: int, *best: int) -> None:
        """While a link rests, what was last found stands."""
        uuid, (best_lanes, best_generation) = gpu.identity.uuid, best
        is_slowed = 0 < generation < best_generation
        if (is_slowed or generation == 1) and (gpu.telemetry.utilization or 0.0) < BUSY:
            return
        if lanes < best_lanes:
            self._degraded[uuid] = f"PCIe has {lanes} of {best_lanes} lanes"
        elif is_slowed:
            self._degraded[uuid] = f"PCIe runs at generation {generation} of {best_generation}"
        else:
            self._degraded.pop(uuid, None)
