"""The words of findings about a GPU that waits for its host."""

from stepwatch.engine.diagnosis.analysis.habits import Habits
from stepwatch.engine.diagnosis.analysis.steady import Cost
from stepwatch.views.stacks import at, function
from stepwatch.views.words import Words, duration
from stepwatch.wire.messages import Stack, site_in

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


def costly_sync(cost: Cost, phase: str, stack: Stack, gain: float, habits: Habits) -> Words:
    pinned = "" if habits.setup.pins_memory else " from pinned memory"
    advice = (
        f"Remove the sync in {function(stack)}. Keep values on the GPU and read them every few steps. "
        f"If that line copies a batch, do so{pinned} with non_blocking=True."
    )
    if site_in(stack) == habits.setup.empties_cache_at:
        advice = f"Remove the empty_cache(){at(site_in(stack))}, which waits for the GPU."
    return (
        f"{_idle(cost, phase)} A sync in {function(stack)} keeps the host from running ahead, "
        f"which costs {gain:.0%} of the time.",
        advice,
    )


def slow_launches(cost: Cost, phase: str, stack: Stack, habits: Habits) -> Words:
    ways = ["Use a larger micro-batch."] * habits.has_room
    if habits.has_graphs:
        ways.insert(0, "Capture more of the step in the CUDA graph.")
    elif habits.is_compiled:
        ways.append("Remove any graph breaks, which TORCH_LOGS=graph_breaks lists.")
    else:
        ways.insert(0, "Launch fewer kernels, with torch.compile or CUDA graphs.")
    where = f" It is mostly in {function(stack)}." if stack else ""
    return (
        f"{_idle(cost, phase)} The host launches work more slowly than the GPU does it.{where}",
        " ".join(ways),
    )


def _idle(cost: Cost, phase: str) -> str:
    return f"The GPU is idle {cost.share:.0%} of the time, {duration(cost.seconds)} a step, most in {phase}."
