"""Metrics about each GPU."""

from stepwatch.daemon.metrics.family import Family, Scope, info
from stepwatch.devices.faults import REASONS, faults_of
from stepwatch.devices.reading import GpuReading
from stepwatch.holders.holder import Holder

GPUS = Scope[GpuReading](
    "GPUs",
    ("gpu",),
    lambda snapshot: [((gpu.identity.uuid,), gpu) for gpu in snapshot.devices.gpus],
    (
        Family("gpu_up", "1 while the GPU answers. At 0 its readings are absent.", lambda g: g.up),
        Family(
            "gpu_info",
            "Always 1. The source is nvml, reported (by a trainer) or replay (a recording).",
            lambda g: info(g.identity.index, g.identity.model, g.identity.driver, g.source),
            ("index", "model", "driver", "source"),
        ),
        Family(
            "gpu_utilization_ratio",
            "Share of time in which any kernel ran. A rank that only waits also reads 1.",
            lambda g: g.telemetry.utilization,
        ),
        Family(
            "gpu_sm_active_ratio",
            "Share of time in which the multiprocessors had work, averaged over them. Hopper and newer.",
            lambda g: g.sm_active,
        ),
        Family(
            "gpu_tensor_active_ratio",
            "Share of time in which the tensor cores were busy. Hopper and newer.",
            lambda g: g.tensor_active,
        ),
        Family(
            "gpu_memory_bandwidth_ratio",
            "Share of the memory's bandwidth in use. Before Hopper, the share of time that it was busy.",
            lambda g: g.dram_active,
        ),
        Family("gpu_memory_used_bytes", "Device memory that processes hold.", lambda g: g.memory_used_bytes),
        Family("gpu_memory_total_bytes", "Device memory installed.", lambda g: g.memory_total_bytes),
        Family(
            "gpu_memory_usage_ratio", "Used over total device memory.", lambda g: g.telemetry.memory_usage
        ),
        Family(
            "gpu_process_memory_bytes",
            "Device memory that one process holds. The id may belong to another process namespace.",
            lambda g: g.process_memory_bytes,
            ("pid",),
        ),
        Family(
            "gpu_temperature_celsius", "Temperature of the die.", lambda g: g.telemetry.temperature_celsius
        ),
        Family("gpu_pcie_link_width", "Lanes that its PCIe link has now.", lambda g: g.pcie_lanes),
        Family(
            "gpu_pcie_link_generation",
            "Generation at which its PCIe link runs now. An idle card may lower it.",
            lambda g: g.pcie_generation,
        ),
        Family(
            "gpu_pcie_link_degraded",
            "1 while that link is narrower or slower than it was, or than like cards'. Otherwise absent.",
            lambda g: 1 if g.pcie_degraded else None,
        ),
        Family("gpu_power_watts", "Power drawn.", lambda g: g.power_watts),
        Family("gpu_power_limit_watts", "The power cap in force.", lambda g: g.power_limit_watts),
        Family("gpu_energy_joules_total", "Energy used since the driver loaded.", lambda g: g.energy_joules),
        Family("gpu_clock_hertz", "Current frequency: sm or memory.", lambda g: g.clock_hertz, ("clock",)),
        Family(
            "gpu_max_clock_hertz",
            "Highest frequency of the sm clock.",
            lambda g: g.max_clock_hertz,
            ("clock",),
        ),
        Family(
            "gpu_throttle_seconds_total",
            "Time with lowered clocks. A healthy card at full load spends all its time under power_cap.",
            lambda g: g.throttle_seconds,
            ("reason",),
        ),
        Family(
            "gpu_bandwidth_bytes_per_second",
            "Traffic: pcie and nvlink by transmit and receive, or reported (by a trainer) for both.",
            lambda g: g.bandwidth,
            ("link", "direction"),
        ),
        Family(
            "gpu_nvlink_errors_total",
            "Errors on all NVLinks: crc (data came damaged), replay (it was resent) or recovery (of a link).",
            lambda g: g.nvlink_errors,
            ("kind",),
        ),
        Family(
            "gpu_ecc_errors_total",
            "Memory errors since the driver loaded: corrected or uncorrected.",
            lambda g: g.ecc_errors,
            ("kind",),
        ),
        Family(
            "gpu_remapped_rows",
            "Memory rows replaced by spares, after correctable or uncorrectable errors.",
            lambda g: g.remapped_rows,
            ("kind",),
        ),
        Family(
            "gpu_row_remap_pending", "1 while a remapping waits for a reset.", lambda g: g.row_remap_pending
        ),
        Family("gpu_row_remap_failed", "1 once a row could not be remapped.", lambda g: g.row_remap_failed),
        Family(
            "gpu_recovery_action_info",
            "Always 1. What the driver says the GPU needs: none, gpu_reset, node_reboot or a drain.",
            lambda g: info(g.recovery_action) if g.recovery_action else None,
            ("action",),
        ),
        Family(
            "gpu_xid_errors_total",
            "XID errors since the daemon started.",
            lambda g: {xid: seen.count for xid, seen in g.xids.items()},
            ("xid",),
        ),
        Family(
            "gpu_last_xid_timestamp_seconds",
            "Unix time at which each XID was last seen.",
            lambda g: {xid: seen.last_timestamp for xid, seen in g.xids.items()},
            ("xid",),
        ),
    ),
)

FAULTS = Scope[dict[str, str]](
    "Sick GPUs",
    ("gpu",),
    lambda snapshot: [((g.identity.uuid,), faults_of(g, snapshot.devices)) for g in snapshot.devices.gpus],
    (
        Family(
            "gpu_fault_info",
            f"Always 1. Why the GPU should take no job: {', '.join(REASONS)}.",
            lambda faults: dict.fromkeys(faults, 1),
            ("reason",),
        ),
    ),
)

HOLDERS = Scope[frozenset[Holder]](
    "Who holds a GPU",
    ("gpu",),
    lambda snapshot: [((gpu,), holders) for gpu, holders in snapshot.holders.items()],
    (
        Family(
            "gpu_holder_info",
            "Always 1. The pod or the Slurm job that holds the GPU. A shared GPU has several.",
            lambda holders: dict.fromkeys(sorted(holders), 1),
            ("holder_namespace", "holder_pod", "holder_container", "slurm_job", "user", "account"),
        ),
    ),
)
