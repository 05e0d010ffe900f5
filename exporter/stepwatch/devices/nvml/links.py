"""PCIe and NVLink rates: from GPM where it gives them, otherwise from NVML's older calls."""

import time
from functools import partial
from typing import Any

import pynvml

from stepwatch.devices.nvml import gpm
from stepwatch.devices.nvml.query import CALL_ERRORS, Query, field_value, is_unsupported
from stepwatch.devices.units import KIB, MIB, NVLINK, PCIE, Link

ALL_LINKS = 0xFFFFFFFF
MAX_NVLINKS = 36
# Each reading blocks for 20 ms, so short intervals reuse one.
PCIE_THROUGHPUT_EVERY_SECONDS = 0.5
# NVML says "KB/s". On the recorded copy, 1,000 agrees with GPM and 1,024 does not.
THROUGHPUT_UNIT_BYTES = 1000
NVLINK_STATE_EVERY_SECONDS = 10


class _CounterRate:
    """Bytes a second, from a cumulative field in KiB or else one in bytes."""

    def __init__(self, handle: Any, kib_field: int, byte_field: int) -> None:
        self._counter = Query(
            lambda: (kib_field, field_value(handle, kib_field, ALL_LINKS) * KIB),
            lambda: (byte_field, field_value(handle, byte_field, ALL_LINKS)),
        )
        self._last: tuple[int, int, float] | None = None

    @property
    def answers(self) -> bool:
        return self._last is not None

    def read(self) -> float | None:
        last, answer = self._last, self._counter.read()
        self._last = (*answer, time.monotonic()) if answer else None
        if not last or not self._last:
            return None
        field, count, now = self._last
        if field != last[0] or count < last[1] or now <= last[2]:  # the counter was reset
            return None
        return (count - last[1]) / (now - last[2])


class Links:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        # The PCIe byte counters are of no use: they are 32 bits wide and wrap in 75 ms at full rate.
        self._pcie_kilobytes = [
            Query(
                partial(pynvml.nvmlDeviceGetPcieThroughput, handle, direction),
                every_seconds=PCIE_THROUGHPUT_EVERY_SECONDS,
            )
            for direction in (pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES)
        ]
        self._nvlink_counters = [_CounterRate(handle, 138, 202), _CounterRate(handle, 139, 204)]
        self._nvlink_active = Query(self._count_nvlinks, every_seconds=NVLINK_STATE_EVERY_SECONDS)
        self._nvlink_seen = False
        self.nvlinks_up: int | None = None
        for counter in self._nvlink_counters:
            counter.read()

    def read(self, gpm_values: dict[int, float]) -> dict[Link, float | None]:
        rates: dict[Link, float | None] = {}
        for link, metric, fallback in zip(
            PCIE, (gpm.PCIE_TRANSMIT, gpm.PCIE_RECEIVE), self._pcie_kilobytes, strict=True
        ):
            if metric in gpm_values:
                rates[link] = gpm_values[metric] * MIB
            elif (kilobytes := fallback.read()) is not None:
                rates[link] = kilobytes * THROUGHPUT_UNIT_BYTES
        metrics = (gpm.NVLINK_TRANSMIT, gpm.NVLINK_RECEIVE)
        if self._has_nvlink(any(gpm_values.get(metric, 0) > 0 for metric in metrics)):
            for link, metric, counter in zip(NVLINK, metrics, self._nvlink_counters, strict=True):
                rates[link] = gpm_values[metric] * MIB if metric in gpm_values else counter.read()
        return rates

    def _has_nvlink(self, gpm_sees_traffic: bool) -> bool:
        """GPM reads 0 on a card without NVLink, so something else must show that there is one."""
        self.nvlinks_up = self._nvlink_active.read()
        if self.nvlinks_up is not None:
            return self.nvlinks_up > 0
        if not self._nvlink_seen:
            counter = self._nvlink_counters[0]
            if not counter.answers:
                counter.read()
            self._nvlink_seen = gpm_sees_traffic or counter.answers
        return self._nvlink_seen

    def _count_nvlinks(self) -> int:
        refusals, count = [], 0
        for link in range(MAX_NVLINKS):
            try:
                count += bool(pynvml.nvmlDeviceGetNvLinkState(self._handle, link))
            except CALL_ERRORS as error:
                if not is_unsupported(error):
                    raise
                refusals.append(error)
        if len(refusals) == MAX_NVLINKS:
            raise refusals[0]
        return count
