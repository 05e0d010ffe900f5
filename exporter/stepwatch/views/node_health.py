"""Whether the node should take jobs. A known fault outweighs whatever is unknown."""

from stepwatch.devices.faults import faults_of, unchecked
from stepwatch.devices.reading import DeviceSnapshot, GpuIdentity
from stepwatch.status.health import NodeHealth
from stepwatch.views.words import counted

MOST_NAMED = 3


def node_health(devices: DeviceSnapshot) -> NodeHealth:
    gpus = [gpu for gpu in devices.gpus if gpu.source == "nvml"]
    sick = {gpu.identity: faults for gpu in gpus if (faults := faults_of(gpu, devices))}
    unseen = sorted({reason for gpu in gpus if gpu.up for reason in unchecked(gpu)})
    if sick:
        faults_by_uuid = {identity.uuid: faults for identity, faults in sick.items()}
        return NodeHealth(state="unhealthy", reason=_describe(sick), faults=faults_by_uuid, unchecked=unseen)
    if not devices.nvml_up:
        why = f"NVML does not answer: {devices.problem}" if devices.problem else "NVML has not been read"
        return NodeHealth(state="unknown", reason=why)
    if not gpus:
        return NodeHealth(state="unknown", reason="NVML lists no GPU")
    if silent := sum(not gpu.up for gpu in gpus):
        why = f"no fresh reading of {silent} of {counted(len(gpus), 'GPU')}"
        return NodeHealth(state="unknown", reason=why, unchecked=unseen)
    but = f" (cannot check {', '.join(unseen)})" if unseen else ""
    return NodeHealth(
        state="healthy", reason=f"no fault on {counted(len(gpus), 'GPU')}{but}", unchecked=unseen
    )


def _describe(sick: dict[GpuIdentity, dict[str, str]]) -> str:
    """The UUID comes after the cause, as schedulers show only the start of a reason."""
    parts = [
        f"GPU {identity.index} {' and '.join(faults.values())} ({identity.uuid})"
        for identity, faults in sick.items()
    ]
    more = len(parts) - MOST_NAMED
    return "; ".join(parts[:MOST_NAMED]) + (f"; and {counted(more, 'more GPU')}" if more > 0 else "")
