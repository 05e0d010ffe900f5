"""The words of findings about the GPU and the host."""

from collections.abc import Mapping

from stepwatch.devices.reading import GpuReading
from stepwatch.engine.diagnosis.analysis.gpu_history import Throttle
from stepwatch.views.words import Span, Words, duration, reasons, size


def throttled(throttle: Throttle, usual_hertz: float | None, compute: Span | None, is_by_peer: bool) -> Words:
    clock = f" at {throttle.hertz / 1e6:.0f} MHz" if throttle.hertz else ""
    clock += f", down from {usual_hertz / 1e6:.0f}" if clock and usual_hertz else ""
    evidence = f"Its GPU is throttled ({reasons(throttle.reasons)}){clock}."
    if compute:
        whose = "on a peer" if is_by_peer else "before"
        evidence += f" Compute takes {duration(compute[1])} a step against {duration(compute[0])} {whose}."
    advice = "Fix that GPU's cooling or power. `nvidia-smi -q -d POWER,CLOCK` shows its limits."
    return evidence, advice


def gpu_fault(gpu: GpuReading, error_ages: Mapping[str, float], is_down: bool, action: str | None) -> Words:
    signs = [f"it reported {error} {duration(age)} ago" for error, age in error_ages.items()]
    signs += ["it does not answer NVML"] * is_down
    signs += [f"the driver asks for a {reasons([action])}"] if action else []
    signs += ["it could not remap a bad row of memory"] if gpu.row_remap_failed else []
    advice = "Drain the node, read dmesg, reset the GPU, and restart the job from a checkpoint elsewhere."
    return f"{gpu.identity.uuid} is faulty: {'; '.join(signs)}.", advice


def host_memory(rate: float, held: float, free: float, limit: float, left: float) -> Words:
    return (
        f"Its host memory, with its loader workers', grows by {size(rate * 60)} a minute, and is at "
        f"{size(held)}. The {size(free)} that is left of {size(limit)} runs out in {duration(left)}.",
        "Save a checkpoint, and find the list or cache that grows with each step. "
        "It may be a dataset of Python objects, which each loader worker slowly copies.",
    )


def shared_memory(rate: float, held: float, free: float, left: float) -> Words:
    return (
        f"/dev/shm on its host grows by {size(rate * 60)} a minute, and holds {size(held)}. "
        f"The {size(free)} that is left for it runs out in {duration(left)}.",
        "Save a checkpoint, and find the files or kept loader batches that fill /dev/shm.",
    )


def cpu_quota(cores: float, share: float, workers: int | None) -> Words:
    return (
        f"Its cgroup may use {_cores(cores)}, and is throttled in {share:.0%} of the scheduler's periods.",
        f"Raise the job's CPU limit. Or {_fewer(workers)}.",
    )


def cpu_starved(waiting: float, running: float, cores: float | None, workers: int | None) -> Words:
    allowed = f" It may run on {_cores(cores)}." if cores else ""
    return (
        f"Its training thread waits for a core {waiting:.0%} of the time, and runs {running:.0%}.{allowed}",
        f"Give the rank cores of its own. Check its CPU binding and other processes, or {_fewer(workers)}.",
    )


def _fewer(workers: int | None) -> str:
    return "lower OMP_NUM_THREADS" + " and num_workers" * (workers is None or workers > 1)


def _cores(count: float) -> str:
    return f"{count:.3g} core{'s' * (count != 1)}"
