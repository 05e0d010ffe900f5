"""What a device source tells the daemon. Base units throughout; None or a missing key means unknown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from stepwatch.model import GpuTelemetrySample

SEVERE_REASONS = frozenset({"thermal", "hardware_thermal", "power_brake", "hardware_slowdown"})  # to throttle


@dataclass(frozen=True)
class MigSlice:
    uuid: str
    memory_bytes: int | None = None
    multiprocessors: int | None = None


@dataclass(frozen=True)
class GpuIdentity:
    uuid: str
    index: int | None = None
    model: str | None = None
    driver: str | None = None
    pci_bus_id: str | None = None
    minor_number: int | None = None
    mig_slices: tuple[MigSlice, ...] = ()

    @property
    def device_name(self) -> str | None:
        return None if self.minor_number is None else f"nvidia{self.minor_number}"


@dataclass(frozen=True)
class XidCount:
    count: int
    last_timestamp: float  # Unix time


@dataclass(frozen=True)
class GpuReading:
    """One physical GPU. When it is not up, only its identity, its XIDs and its faults remain."""

    identity: GpuIdentity
    up: bool
    source: str = "nvml"  # nvml, replay or reported
    telemetry: GpuTelemetrySample = field(default_factory=GpuTelemetrySample)
    sm_active: float | None = None
    tensor_active: float | None = None
    dram_active: float | None = None
    engine_active: float | None = None
    memory_busy: float | None = None
    encoder_busy: float | None = None
    decoder_busy: float | None = None
    memory_celsius: float | None = None
    pcie_replays: int | None = None
    pcie_lanes: int | None = None
    pcie_most_lanes: int | None = None  # of this card in this slot
    pcie_generation: int | None = None
    pcie_degraded: str | None = None  # how, in words
    nvlinks_up: int | None = None
    has_lost_an_nvlink: bool = False
    memory_used_bytes: int | None = None
    memory_free_bytes: int | None = None
    memory_reserved_bytes: int | None = None  # by the driver
    memory_total_bytes: int | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    energy_joules: float | None = None
    clock_hertz: Mapping[str, float] = field(default_factory=dict)  # by sm, memory
    max_clock_hertz: Mapping[str, float] = field(default_factory=dict)
    # Reasons: power_cap, thermal, hardware_thermal, power_brake, hardware_slowdown, and the like.
    throttle_reasons: frozenset[str] | None = None
    throttle_seconds: Mapping[str, float] = field(default_factory=dict)
    bandwidth: Mapping[tuple[str, str], float] = field(default_factory=dict)  # by (link, direction)
    nvlink_errors: Mapping[str, int] = field(default_factory=dict)  # by crc, replay, recovery
    ecc_errors: Mapping[str, int] = field(default_factory=dict)  # by corrected, uncorrected
    remapped_rows: Mapping[str, int] = field(default_factory=dict)  # by correctable, uncorrectable
    row_remap_pending: bool | None = None
    row_remap_failed: bool | None = None
    recovery_action: str | None = None  # none, gpu_reset, node_reboot, drain_p2p, drain_and_reset
    xids: Mapping[int, XidCount] = field(default_factory=dict)  # the latest last
    sends_xids: bool = True  # False where NVML's event queue does not work
    earlier_faults: Mapping[str, str] = field(default_factory=dict)  # that it has not taken back, by reason
    process_memory_bytes: Mapping[int, int] = field(default_factory=dict)  # by pid


@dataclass(frozen=True)
class DeviceSnapshot:
    nvml_up: bool = False
    problem: str | None = None  # why NVML is not up, for people
    gpus: tuple[GpuReading, ...] = ()
    in_doubt: frozenset[str] = frozenset()  # UUIDs of GPUs that are down, but perhaps only slow to answer
    readings_rejected: Mapping[str, int] = field(default_factory=dict)  # implausible values, by reading
    sampler_restarts: int = 0


class DeviceSource(Protocol):
    interval_seconds: float  # the daemon assigns it on reload

    @property
    def settled(self) -> bool:
        """Whether the first attempt to sample has ended, well or badly."""

    async def run(self) -> None:
        """Samples until cancelled, and releases everything before it returns."""

    def snapshot(self) -> DeviceSnapshot:
        """The latest readings, without any that have gone stale. Never waits."""
