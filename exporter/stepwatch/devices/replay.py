"""Loops a recording of one H200 under several loads, for machines without a GPU."""

import asyncio
import csv
import time
from collections import Counter
from importlib import resources

from stepwatch.devices.reading import DeviceSnapshot, GpuIdentity, GpuReading
from stepwatch.devices.units import MIB, PCIE, RawSample, to_reading

IDENTITY = GpuIdentity("GPU-replayed-h200", index=0, model="NVIDIA H200 (replayed)", driver="580.178.04")
POWER_LIMIT_MILLIWATTS = 700_000
MAX_MEGAHERTZ = {"sm": 1980, "memory": 3201}


def recorded_seconds() -> list[dict[str, float]]:
    """One row for each second of the recording, in NVML's units."""
    lines = resources.files("stepwatch.devices").joinpath("h200_trace.csv").read_text("utf-8").splitlines()
    return [{name: float(row[name]) for name in row if name != "load"} for row in csv.DictReader(lines)]


class ReplaySource:
    def __init__(self, interval_seconds: float) -> None:
        self.interval_seconds = interval_seconds
        self._rows = recorded_seconds()
        self._rejected: Counter[str] = Counter()
        self._gpus: tuple[GpuReading, ...] = ()

    @property
    def settled(self) -> bool:
        return bool(self._gpus)

    async def run(self) -> None:
        started = time.monotonic()
        while True:
            self._gpus = (self.reading_at(time.monotonic() - started),)
            await asyncio.sleep(self.interval_seconds)

    def snapshot(self) -> DeviceSnapshot:
        return DeviceSnapshot(
            problem="replaying a recorded H200", gpus=self._gpus, readings_rejected=dict(self._rejected)
        )

    def reading_at(self, seconds: float) -> GpuReading:
        laps, position = divmod(int(seconds), len(self._rows))
        row = self._rows[position]
        # Rows hold the energy used in their second, so the total keeps rising from lap to lap.
        energy = [each["millijoules"] for each in self._rows]
        raw = RawSample(
            utilization_percent=row["utilization"],
            sm_percent=row["sm_percent"],
            tensor_percent=row["tensor_percent"],
            dram_percent=row["dram_percent"],
            memory_used_and_total=(int(row["memory_used"]), int(row["memory_total"])),
            celsius=row["celsius"],
            milliwatts=row["milliwatts"],
            limit_milliwatts=POWER_LIMIT_MILLIWATTS,
            millijoules=laps * sum(energy) + sum(energy[:position]) + energy[position] * (seconds % 1),
            megahertz={"sm": row["sm_megahertz"]},
            max_megahertz=MAX_MEGAHERTZ,
            throttle_mask=int(row["throttle_mask"]),
            bytes_per_second={link: row[f"pcie_{link[1]}_mib"] * MIB for link in PCIE},
        )
        return to_reading(IDENTITY, raw, self._rejected, source="replay")
