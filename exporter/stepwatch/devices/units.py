"""Turns NVML's numbers into a reading in base units, and drops those that no GPU could give."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from stepwatch.devices.reading import GpuIdentity, GpuReading
from stepwatch.model import GpuTelemetrySample

Key = TypeVar("Key")
Link = tuple[str, str]

KIB = 1024
MIB = 1024 * KIB
PCIE = (("pcie", "transmit"), ("pcie", "receive"))
NVLINK = (("nvlink", "transmit"), ("nvlink", "receive"))

# Far above any card, and below the all-ones values that a sick one answers.
MAX_MEMORY_BYTES = 2**44
MAX_MILLIWATTS = 10**7
MAX_MEGAHERTZ = 20_000
MAX_COUNTER = 2**62
MAX_REMAPPED_ROWS = 2**20
MAX_PCIE_REPLAYS = 2**32 - 2
MAX_PCIE_LANES = 32
MAX_BYTES_PER_SECOND = {"pcie": 1e12, "nvlink": 2e13}
MAX_CELSIUS = 150
MIN_CELSIUS = -60
# GPM divides two counters that are not read at the same instant, so it can overshoot a little.
MAX_GPM_PERCENT = 101

# Bit 0x1 says that the GPU is idle, which is no throttling.
THROTTLE_BITS = {
    0x2: "application_clocks",
    0x4: "power_cap",
    0x8: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
    0x100: "display_clock",
}
MAX_THROTTLE_MASK = 0xFFFF
RECOVERY_ACTIONS = (
    "none",
    "gpu_reset",
    "node_reboot",
    "drain_p2p",
    "drain_and_reset",
    "recover_imex_domain",
    "bus_reset",
    "system_reboot",
)


@dataclass
class RawSample:
    """What a card answered, unchecked. None or a missing key means that it did not."""

    utilization_percent: float | None = None
    sm_percent: float | None = None
    tensor_percent: float | None = None
    dram_percent: float | None = None
    engine_percent: float | None = None
    memory_busy_percent: float | None = None
    encoder_percent: float | None = None
    decoder_percent: float | None = None
    memory_used_and_total: tuple[int, int] | None = None
    memory_reserved: int | None = None
    memory_celsius: float | None = None
    pcie_replays: int | None = None
    pcie_link: Mapping[str, int | None] = field(default_factory=dict)  # lanes, most_lanes and generation
    nvlinks_up: int | None = None
    celsius: float | None = None
    milliwatts: float | None = None
    limit_milliwatts: float | None = None
    millijoules: float | None = None
    megahertz: Mapping[str, float | None] = field(default_factory=dict)
    max_megahertz: Mapping[str, float | None] = field(default_factory=dict)
    throttle_mask: int | None = None
    throttle_nanoseconds: Mapping[str, float | None] = field(default_factory=dict)
    bytes_per_second: Mapping[Link, float | None] = field(default_factory=dict)
    nvlink_errors: Mapping[str, float | None] = field(default_factory=dict)
    ecc_errors: Mapping[str, float | None] = field(default_factory=dict)
    remapped_rows: tuple[int, ...] | None = None  # correctable, uncorrectable, pending, failed
    recovery_action: int | None = None
    process_bytes: Mapping[int, float | None] = field(default_factory=dict)


class _Checker:
    def __init__(self, rejected: Counter[str]) -> None:
        self._rejected = rejected

    def one(
        self, name: str, value: float | None, high: float, per: float = 1, low: float = 0
    ) -> float | None:
        if value is None:
            return None
        if low <= value <= high:  # false for NaN
            return value / per
        self._rejected[name] += 1
        return None

    def whole(self, name: str, value: float | None, high: float) -> int | None:
        checked = self.one(name, value, high)
        return None if checked is None else int(checked)

    def activity(self, name: str, percent: float | None) -> float | None:
        ratio = self.one(name, percent, MAX_GPM_PERCENT, per=100)
        return None if ratio is None else min(ratio, 1.0)

    def each(self, name: str, values: Mapping[Key, float | None], high: float) -> dict[Key, int]:
        checked = ((key, self.whole(name, value, high)) for key, value in values.items())
        return {key: value for key, value in checked if value is not None}

    def hertz(self, name: str, megahertz: Mapping[str, float | None]) -> dict[str, float]:
        return {clock: value * 1e6 for clock, value in self.each(name, megahertz, MAX_MEGAHERTZ).items()}


def to_reading(identity: GpuIdentity, raw: RawSample, rejected: Counter[str], source: str) -> GpuReading:
    """Each implausible value is left out, and counted in `rejected` under its reading's name."""
    check = _Checker(rejected)
    used = total = reserved = free = None
    # A GPU that shares the host's memory may answer a total of 0.
    if raw.memory_used_and_total and raw.memory_used_and_total[1]:
        total = check.whole("memory", raw.memory_used_and_total[1], MAX_MEMORY_BYTES)
        used = check.whole("memory", raw.memory_used_and_total[0], total) if total else None
    if total and used is not None:
        reserved = check.whole("memory", raw.memory_reserved, total - used)
        free = total - used - (reserved or 0)
    bandwidth = {
        link: rate
        for link, value in raw.bytes_per_second.items()
        if (rate := check.one("bandwidth", value, MAX_BYTES_PER_SECOND[link[0]])) is not None
    }
    mask = check.whole("throttle_reasons", raw.throttle_mask, MAX_THROTTLE_MASK)
    reasons = None if mask is None else frozenset(name for bit, name in THROTTLE_BITS.items() if mask & bit)
    throttled = check.each("throttle_time", raw.throttle_nanoseconds, MAX_COUNTER)
    action = check.whole("recovery_action", raw.recovery_action, len(RECOVERY_ACTIONS) - 1)
    correctable, uncorrectable, *flags = raw.remapped_rows or (None,) * 4
    pending, failed = (check.whole("remapped_rows", flag, 1) for flag in flags)
    pcie = check.each(
        "pcie_link", {key: value or None for key, value in raw.pcie_link.items()}, MAX_PCIE_LANES
    )
    return GpuReading(
        identity,
        up=True,
        source=source,
        telemetry=GpuTelemetrySample(
            utilization=check.one("utilization", raw.utilization_percent, 100, per=100),
            memory_usage=used / total if used is not None and total else None,
            temperature_celsius=check.one("temperature", raw.celsius, MAX_CELSIUS, low=MIN_CELSIUS),
            communication_bandwidth_mb_s=sum(bandwidth.values()) / 1e6 if bandwidth else None,
        ),
        sm_active=check.activity("sm_active", raw.sm_percent),
        tensor_active=check.activity("tensor_active", raw.tensor_percent),
        dram_active=check.activity("dram_active", raw.dram_percent),
        engine_active=check.activity("engine_active", raw.engine_percent),
        memory_busy=check.one("memory_busy", raw.memory_busy_percent, 100, per=100),
        encoder_busy=check.one("encoder_busy", raw.encoder_percent, 100, per=100),
        decoder_busy=check.one("decoder_busy", raw.decoder_percent, 100, per=100),
        # A card with no such sensor answers 0.
        memory_celsius=check.one("memory_temperature", raw.memory_celsius or None, MAX_CELSIUS),
        pcie_replays=check.whole("pcie_replays", raw.pcie_replays, MAX_PCIE_REPLAYS),
        pcie_lanes=pcie.get("lanes"),
        pcie_most_lanes=pcie.get("most_lanes"),
        pcie_generation=pcie.get("generation"),
        nvlinks_up=raw.nvlinks_up,
        memory_used_bytes=used,
        memory_free_bytes=free,
        memory_reserved_bytes=reserved,
        memory_total_bytes=total,
        power_watts=check.one("power", raw.milliwatts, MAX_MILLIWATTS, per=1000),
        power_limit_watts=check.one("power_limit", raw.limit_milliwatts, MAX_MILLIWATTS, per=1000),
        energy_joules=check.one("energy", raw.millijoules, MAX_COUNTER, per=1000),
        clock_hertz=check.hertz("clock", raw.megahertz),
        max_clock_hertz=check.hertz("max_clock", raw.max_megahertz),
        throttle_reasons=reasons,
        throttle_seconds={reason: nanoseconds / 1e9 for reason, nanoseconds in throttled.items()},
        bandwidth=bandwidth,
        nvlink_errors=check.each("nvlink_errors", raw.nvlink_errors, MAX_COUNTER),
        ecc_errors=check.each("ecc_errors", raw.ecc_errors, MAX_COUNTER),
        remapped_rows=check.each(
            "remapped_rows", {"correctable": correctable, "uncorrectable": uncorrectable}, MAX_REMAPPED_ROWS
        ),
        row_remap_pending=None if pending is None else bool(pending),
        row_remap_failed=None if failed is None else bool(failed),
        recovery_action=None if action is None else RECOVERY_ACTIONS[action],
        process_memory_bytes=check.each("process_memory", raw.process_bytes, total or MAX_MEMORY_BYTES),
    )
