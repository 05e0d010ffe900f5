"""The words of findings about the GPU, its memory and the host."""

from collections.abc import Mapping

from stepwatch.devices.reading import GpuReading
from stepwatch.engine.diagnosis.analysis.gpu_history import Throttle
from stepwatch.engine.diagnosis.analysis.memory_use import MemoryUse
from stepwatch.engine.state.rank import OutOfMemory
from stepwatch.engine.state.remedy import Remedy
from stepwatch.views.stacks import where
from stepwatch.views.words import Span, Words, duration, reasons, size
from stepwatch.wire.messages import Stack

_SHRINK_ADVICE = (
    "`stepwatch plan` shows what a smaller micro-batch, checkpointing or more sharding would free."
)


def throttled(throttle: Throttle, usual_hertz: float | None, compute: Span | None, is_by_peer: bool) -> Words:
    clock = f" at {throttle.hertz / 1e6:.0f} MHz" if throttle.hertz else ""
    clock += f", down from {usual_hertz / 1e6:.0f}" if clock and usual_hertz else ""
    evidence = f"Its GPU is throttled ({reasons(throttle.reasons)}){clock}."
    if compute:
        whose = "on a peer" if is_by_peer else "before"
        evidence += f" Compute takes {duration(compute[1])} a step against {duration(compute[0])} {whose}."
    advice = "Check the node's cooling and power supply, and the limits in `nvidia-smi -q -d POWER,CLOCK`."
    return evidence, advice


def gpu_fault(gpu: GpuReading, error_ages: Mapping[str, float], is_down: bool, action: str | None) -> Words:
    signs = [f"it reported {error} {duration(age)} ago" for error, age in error_ages.items()]
    signs += ["it does not answer NVML"] * is_down
    signs += [f"the driver asks for a {reasons([action])}"] if action else []
    signs += ["it could not remap a bad row of memory"] if gpu.row_remap_failed else []
    advice = "Drain the node, read dmesg, reset the GPU, and restart the job from a checkpoint elsewhere."
    return f"{gpu.identity.uuid} is faulty: {'; '.join(signs)}.", advice


def memory_leak(rate: float, held: float, left: float | None) -> Words:
    end = "" if left is None else f" At that rate it runs out in {duration(left)}."
    return (
        f"Memory held between steps grows by {size(rate * 60)} a minute, and is at {size(held)}.{end}",
        "Look for tensors kept across steps, such as a loss stored without .item() or .detach().",
    )


def fragmentation(use: MemoryUse) -> Words:
    return (
        f"The allocator holds {size(use.reserved)}, but tensors peak at {size(use.peak)}.{_retries(use)}",
        "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, and pad batches to fewer shapes.",
    )


def oom_risk(use: MemoryUse) -> Words:
    free = "at most " * use.is_lower_bound + size(use.free_at_peak)
    room = "" if use.capacity is None else f", which leaves {free} of the GPU's {size(use.capacity)}"
    outside = f" {size(use.outside)} is in use outside its allocator." if use.outside > 2e9 else ""
    return f"{_peak(use)}{room}.{outside}{_retries(use)}", _SHRINK_ADVICE


def memory_over_prediction(use: MemoryUse, predicted: float) -> Words:
    return (
        f"{_peak(use)}, {use.peak / predicted - 1:.0%} over the predicted {size(predicted)}.",
        "Check that sharding, precision and checkpointing are in effect as the job's keys say, "
        "and look for a second model.",
    )


def out_of_memory(
    failure: OutOfMemory, age: float, stack: Stack, predicted: float | None, remedy: Remedy | None
) -> Words:
    ending = ", and the process ended" if failure.was_fatal else ""
    peak = f" Tensors had peaked at {size(failure.peak_bytes)}." if failure.peak_bytes else ""
    if failure.allocated_bytes is not None and failure.reserved_bytes is not None:
        peak = f" Tensors held {size(failure.allocated_bytes)}, of {size(failure.reserved_bytes)} reserved."
    if predicted is not None:
        peak += f" The predicted peak was {size(predicted)}."
    request = f" of {size(failure.request_bytes)}" if failure.request_bytes else ""
    evidence = f"An allocation{request} failed {duration(age)} ago{where(stack)}{ending}.{peak}"
    if remedy is None:
        return evidence, _SHRINK_ADVICE
    keys = ", ".join(f"`{key}: {str(value).lower()}`" for key, value in remedy.change.trial.keys.items())
    aim = "saves enough, if the planner is no further off" if remedy.was_expected_to_fit else "fits"
    change = f"{keys} ({'; '.join(remedy.change.costs)})"
    return evidence, f"The cheapest change that {aim}: {change}, for a peak of {size(remedy.peak_bytes)}."


def host_memory(rate: float, held: float, free: float, limit: float, left: float) -> Words:
    return (
        f"Its host memory, with its loader workers', grows by {size(rate * 60)} a minute, and is at "
        f"{size(held)}. The {size(free)} that is left of {size(limit)} runs out in {duration(left)}.",
        "Save a checkpoint. Look for a list or a cache that grows with each step, "
        "and for a dataset of Python objects, which each loader worker slowly copies.",
    )


def shared_memory(rate: float, held: float, free: float, left: float) -> Words:
    return (
        f"/dev/shm on its host grows by {size(rate * 60)} a minute, and holds {size(held)}. "
        f"The {size(free)} that is left for it runs out in {duration(left)}.",
        "Save a checkpoint. Look for files left in /dev/shm, and for a loader's batches that are kept.",
    )


def cpu_quota(cores: float, share: float) -> Words:
    return (
        f"Its cgroup may use {_cores(cores)}, and is throttled in {share:.0%} of the scheduler's periods.",
        "Raise the CPU limit, or use fewer loader workers and a lower OMP_NUM_THREADS.",
    )


def cpu_starved(waiting: float, running: float, cores: float | None) -> Words:
    allowed = f" It may run on {_cores(cores)}." if cores else ""
    return (
        f"Its training thread waits for a core {waiting:.0%} of the time, and runs {running:.0%}.{allowed}",
        "Look for other processes on its cores, and check its CPU binding, "
        "the number of loader workers and OMP_NUM_THREADS.",
    )


def _peak(use: MemoryUse) -> str:
    return f"Tensors peak at {size(use.peak)}{' or more' * use.is_lower_bound}"


def _retries(use: MemoryUse) -> str:
    return f" It had to empty its cache {use.retries:.0f} times." if use.retries else ""


def _cores(count: float) -> str:
    return f"{count:.3g} core{'s' * (count != 1)}"
