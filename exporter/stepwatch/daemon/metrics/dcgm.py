"""dcgm-exporter's default series, as far as NVML can fill them."""

import os
import socket
from collections.abc import Iterator

from stepwatch.daemon.metrics.family import Family, Scope, label_values
from stepwatch.devices.reading import GpuReading
from stepwatch.devices.units import MIB
from stepwatch.engine.snapshot import Snapshot
from stepwatch.wire.lines import as_label

LABELS = (
    "gpu",
    "UUID",
    "pci_bus_id",
    "device",
    "modelName",
    "Hostname",
    "hostname",
    "DCGM_FI_DRIVER_VERSION",
)


def _gpus(snapshot: Snapshot) -> Iterator[tuple[tuple[str, ...], GpuReading]]:
    if not snapshot.config.dcgm_compatible:
        return
    host = as_label(os.environ.get("NODE_NAME") or socket.gethostname())
    for reading in snapshot.devices.gpus:
        if reading.source == "nvml":
            gpu = reading.identity
            values = (gpu.index, gpu.uuid, gpu.pci_bus_id, gpu.device_name, gpu.model, host, host, gpu.driver)
            yield label_values(*values), reading


def _times(value: float | None, factor: float) -> int | None:
    return None if value is None else round(value * factor)


def _mebibytes(size: int | None) -> int | None:
    return None if size is None else size // MIB


def _last_xid(gpu: GpuReading) -> int | None:
    return next(reversed(list(gpu.xids)), None)


DCGM = Scope[GpuReading](
    "With dcgm_compatible",
    LABELS,
    _gpus,
    (
        Family("DEV_SM_CLOCK", "SM clock in MHz.", lambda g: _times(g.clock_hertz.get("sm"), 1e-6)),
        Family("DEV_MEM_CLOCK", "Memory clock in MHz.", lambda g: _times(g.clock_hertz.get("memory"), 1e-6)),
        Family("DEV_GPU_TEMP", "The die in degrees Celsius.", lambda g: g.telemetry.temperature_celsius),
        Family("DEV_MEMORY_TEMP", "The memory in degrees Celsius.", lambda g: g.memory_celsius),
        Family("DEV_POWER_USAGE", "Power in watts.", lambda g: g.power_watts),
        Family(
            "DEV_TOTAL_ENERGY_CONSUMPTION",
            "Millijoules since the driver loaded.",
            lambda g: _times(g.energy_joules, 1000),
            declared_kind="unknown",
        ),
        Family(
            "DEV_PCIE_REPLAY_COUNTER",
            "PCIe packets that were sent again.",
            lambda g: g.pcie_replays,
            declared_kind="unknown",
        ),
        Family("DEV_GPU_UTIL", "Utilization in percent.", lambda g: _times(g.telemetry.utilization, 100)),
        Family(
            "DEV_MEM_COPY_UTIL", "Percent of time with memory busy.", lambda g: _times(g.memory_busy, 100)
        ),
        Family("DEV_ENC_UTIL", "The video encoder in percent.", lambda g: _times(g.encoder_busy, 100)),
        Family("DEV_DEC_UTIL", "The video decoder in percent.", lambda g: _times(g.decoder_busy, 100)),
        Family("DEV_XID_ERRORS", "The last XID since the daemon started, if there was one.", _last_xid),
        Family("DEV_FB_USED", "Used memory in MiB.", lambda g: _mebibytes(g.memory_used_bytes)),
        Family("DEV_FB_FREE", "Free memory in MiB.", lambda g: _mebibytes(g.memory_free_bytes)),
        Family(
            "DEV_FB_RESERVED", "The driver's memory in MiB.", lambda g: _mebibytes(g.memory_reserved_bytes)
        ),
        Family(
            "DEV_CORRECTABLE_REMAPPED_ROWS",
            "Rows replaced after correctable errors.",
            lambda g: g.remapped_rows.get("correctable"),
            declared_kind="unknown",
        ),
        Family(
            "DEV_UNCORRECTABLE_REMAPPED_ROWS",
            "Rows replaced after uncorrectable errors.",
            lambda g: g.remapped_rows.get("uncorrectable"),
            declared_kind="unknown",
        ),
        Family("DEV_ROW_REMAP_FAILURE", "1 once a row could not be replaced.", lambda g: g.row_remap_failed),
        Family("PROF_GR_ENGINE_ACTIVE", "Share of time with the engine busy.", lambda g: g.engine_active),
        Family("PROF_PIPE_TENSOR_ACTIVE", "Share of time with tensor cores busy.", lambda g: g.tensor_active),
        Family(
            "PROF_DRAM_ACTIVE",
            "Share of the memory's bandwidth in use.",
            # Without the other activity figures it would be the coarser share of time.
            lambda g: None if g.sm_active is None else g.dram_active,
        ),
        Family("PROF_PCIE_TX_BYTES", "Bytes a second sent.", lambda g: g.bandwidth.get(("pcie", "transmit"))),
        Family(
            "PROF_PCIE_RX_BYTES", "Bytes a second received.", lambda g: g.bandwidth.get(("pcie", "receive"))
        ),
    ),
    prefix="DCGM_FI_",
)
