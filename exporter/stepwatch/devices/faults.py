"""What makes a GPU sick. The status, the metrics and `stepwatch health` all ask here."""

from stepwatch.devices.reading import DeviceSnapshot, GpuReading

# 140 is an unrecovered ECC error, and 143 a failure to initialize.
HARDWARE_XIDS = frozenset({48, 62, 64, 79, 95, 119, 120, 140, 143})
NVLINK_XIDS = frozenset({74, *range(144, 151)})
# The gravest first.
REASONS = (
    "not_answering",
    "needs_recovery",
    "row_remap_failed",
    "xid",
    "uncorrected_ecc",
    "row_remap_pending",
)


def fatal_xids(gpu: GpuReading) -> list[int]:
    """NVML does not say whether an NVLink XID was fatal. After one that was, a link or the GPU is down."""
    has_harmed = not gpu.up or gpu.has_lost_an_nvlink or gpu.recovery_action not in (None, "none")
    return sorted((HARDWARE_XIDS | NVLINK_XIDS if has_harmed else HARDWARE_XIDS).intersection(gpu.xids))


def check(gpu: GpuReading) -> dict[str, str | None]:
    """By reason, what is wrong, or None. A check that this reading cannot answer is left out."""
    found: dict[str, str | None] = {}
    if (action := gpu.recovery_action) is not None:
        found["needs_recovery"] = None if action == "none" else f"needs {action}"
    if gpu.row_remap_failed is not None:
        found["row_remap_failed"] = "failed a row remap" if gpu.row_remap_failed else None
    if xids := fatal_xids(gpu):
        found["xid"] = f"had XID {', '.join(map(str, xids))}"
    elif gpu.sends_xids:
        found["xid"] = None
    if (errors := gpu.ecc_errors.get("uncorrected")) is not None:
        text = f"had {errors:,} uncorrected ECC error{'s' * (errors != 1)}"
        found["uncorrected_ecc"] = text if errors else None
    if gpu.row_remap_pending is not None:
        found["row_remap_pending"] = "needs a reset to remap a row" if gpu.row_remap_pending else None
    return found


def faults_of(gpu: GpuReading, devices: DeviceSnapshot) -> dict[str, str]:
    """By reason, words that follow the GPU's name."""
    if gpu.source != "nvml":
        return {}
    found = {**gpu.earlier_faults, **check(gpu)}
    if devices.nvml_up and not gpu.up and gpu.identity.uuid not in devices.in_doubt:
        found["not_answering"] = "does not answer"
    return {reason: text for reason in REASONS if (text := found.get(reason))}


def unchecked(gpu: GpuReading) -> set[str]:
    """The faults that a GPU which answers could have unseen."""
    return set(REASONS) - {"not_answering", *check(gpu)}
