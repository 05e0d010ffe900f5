"""The words of findings about a GPU that waits for its host."""

from stepwatch.engine.diagnosis.analysis.steady import Cost
from stepwatch.views.stacks import function
from stepwatch.views.words import Words, duration
from stepwatch.wire.messages import Stack

_SWITCHES = {
    "anomaly_detection": (
        "Anomaly detection is on, which checks every gradient on the host.",
        "Remove torch.autograd.set_detect_anomaly or detect_anomaly.",
    ),
    "launch_blocking": (
        "CUDA_LAUNCH_BLOCKING=1 makes the host wait for every kernel.",
        "Unset CUDA_LAUNCH_BLOCKING.",
    ),
}


def debugging(cost: Cost, phase: str, switches: list[str]) -> Words:
    evidence, advice = zip(*map(_SWITCHES.__getitem__, switches), strict=True)
    return " ".join((_idle(cost, phase), *evidence)), " ".join(advice)


def costly_sync(cost: Cost, phase: str, stack: Stack, gain: float) -> Words:
    return (
        f"{_idle(cost, phase)} A sync in {function(stack)} keeps the host from running ahead, "
        f"which costs {gain:.0%} of the time.",
        f"Remove the sync in {function(stack)}: keep values on the GPU and read them every few steps, "
        "and copy inputs from pinned memory with non_blocking=True.",
    )


def slow_launches(cost: Cost, phase: str, stack: Stack) -> Words:
    where = f" It is mostly in {function(stack)}." if stack else ""
    return (
        f"{_idle(cost, phase)} The host launches work more slowly than the GPU does it.{where}",
        "Use a larger micro-batch, or launch fewer kernels with torch.compile or CUDA graphs.",
    )


def _idle(cost: Cost, phase: str) -> str:
    return f"The GPU is idle {cost.share:.0%} of the time, {duration(cost.seconds)} a step, most in {phase}."
