"""The words of findings about where a step's time goes."""

from stepwatch.engine.diagnosis.analysis.delays import Recurrence
from stepwatch.engine.diagnosis.analysis.steady import Cost
from stepwatch.views.words import Span, Words, duration, few_ranks, number, reasons, size

_LOADER_ADVICE = (
    "Raise the loader's num_workers and prefetch_factor, keep its workers between epochs, "
    "and check the storage that it reads."
)
_COLLECTOR_ADVICE = (
    "Call gc.freeze() after set-up, or gc.disable() and then gc.collect() at the same step on every rank."
)
_SCRIPT_ADVICE = "Move the fetching of batches into a DataLoader with workers, and log less often."
_OWN_WORK_ADVICE = (
    "Look for work that only this rank does, longer inputs, or another process on its GPU or CPUs."
)
_STALLERS = {
    "data": ("A loader", _LOADER_ADVICE),
    "gc": ("Garbage collection", _COLLECTOR_ADVICE),
    "other": ("The script's own code", _SCRIPT_ADVICE),
}


def input_bound(cost: Cost, sm_active: float | None) -> Words:
    gpu = "" if sm_active is None else f" The GPU's SMs are {sm_active:.0%} active."
    return f"Waiting for data takes {_cost(cost)}.{gpu}", _LOADER_ADVICE


def gc_pauses(cost: Cost) -> Words:
    return f"Garbage collection takes {_cost(cost)}.", _COLLECTOR_ADVICE


def optimizer_bound(cost: Cost, is_offloaded: bool) -> Words:
    evidence = f"The optimizer takes {_cost(cost)}."
    if is_offloaded:
        advice = "See with `stepwatch plan` whether the job fits without offload, or accumulate more."
        return f"{evidence} That is the cost of offloading it to the CPU.", advice
    return evidence, "Use a fused optimizer, or accumulate more micro-batches for each update."


def untracked_time(cost: Cost) -> Words:
    evidence = f"The script's own code, outside the model, the loader and the optimizer, takes {_cost(cost)}."
    return evidence, _SCRIPT_ADVICE


def checkpoint_bound(seconds: float, period: float) -> Words:
    return (
        f"Saving takes {seconds / period:.0%} of the time: {duration(seconds)} every {duration(period)}.",
        "Save less often, or save shards in the background with torch.distributed.checkpoint.async_save.",
    )


def stalls_in_turn(phase: str, cost: Cost) -> Words:
    what, advice = _STALLERS[phase]
    return f"{what} stalls one rank after another. With the others' wait, it takes {_cost(cost)}.", advice


def recurring_stalls(phase: str, delay: Recurrence) -> Words:
    what, advice = _STALLERS[phase]
    how_long = f"for {duration(delay.seconds)} about every {duration(delay.period)}"
    return f"{what} stalls the job {how_long}, which is {delay.share:.0%} of the time.", advice


def slowdown(step: Span, phase: str, in_phase: Span) -> Words:
    grown = [f"{duration(now)}, up from {duration(usual)}" for usual, now in (step, in_phase)]
    return (
        f"A step takes {grown[0]}. Most of that is in {phase}: {grown[1]}.",
        "Look for what changed: another process on the GPU or CPUs, recompilation, storage, the network.",
    )


def straggler(
    work: Span,
    peer: int,
    slow: list[int],
    share: float,
    phase: str | None,
    longer: float,
    throttle: frozenset[str] | None,
    tokens: Span | None,
) -> Words:
    evidence = (
        f"It works {duration(work[1])} a step against {duration(work[0])} on rank {peer}. The others wait "
        f"for {few_ranks(slow) if len(slow) > 1 else 'it'}, which costs the job {share:.0%} of its time."
    )
    if phase == "data":
        return f"{evidence} Its loader takes {duration(longer)} longer.", _LOADER_ADVICE
    if phase == "gc":
        return f"{evidence} It spends {duration(longer)} longer in garbage collection.", _COLLECTOR_ADVICE
    if throttle is not None:
        advice = "Check that GPU's cooling and power, or move the rank to another."
        return f"{evidence} Its GPU is throttled ({reasons(throttle)}).", advice
    if phase:
        evidence += f" It spends {duration(longer)} longer in {phase}."
    if tokens:
        evidence += f" Its steps hold {number(tokens[1])} tokens against {number(tokens[0])}."
    return evidence, _OWN_WORK_ADVICE


def often_late(phase: str, delay: Recurrence) -> Words:
    return (
        f"About every {duration(delay.period)} it is {duration(delay.seconds)} late, in {phase}. "
        f"The others wait for it, which costs the job {delay.share:.0%} of its time.",
        {"data": _LOADER_ADVICE, "gc": _COLLECTOR_ADVICE}.get(phase, _OWN_WORK_ADVICE),
    )


def communication_bound(cost: Cost, busiest: tuple[str, float] | None) -> Words:
    most = f" Most of it is {busiest[0]}, at a bus bandwidth of {size(busiest[1])}/s." if busiest else ""
    return (
        f"Compute waits for collectives {_cost(cost)}, even when no rank is late.{most}",
        "Raise the micro-batch or the accumulation, shard within a node (hybrid_shard), "
        "and compare the bus bandwidth with nccl-tests.",
    )


def stage_imbalance(stage: int, work: float, lightest: float, cost: Cost) -> Words:
    return (
        f"Stage {stage} works {duration(work)} a step, against {duration(lightest)} on the lightest. "
        f"Even stages would win {_cost(cost)}.",
        "Move layers off that stage: the last also has the output head and the loss. "
        "If it is on one GPU or node, check that hardware too.",
    )


def uneven_work(
    cost: Cost,
    delay: Recurrence | None,
    stages_share: float | None,
    tokens: Span | None,
    rollouts: Span | None,
) -> Words:
    if delay:
        evidence = (
            f"About every {duration(delay.period)} one rank or another is {duration(delay.seconds)} "
            f"late, and the others wait for it. Even work would win {cost.share:.0%} of the time."
        )
    else:
        evidence = "The slowest rank changes from step to step, and the others wait for it."
        evidence += f" Even work would win {_cost(cost)}."
        if stages_share is not None:
            evidence += f" With even stages too, it would be {cost.share + stages_share:.0%}."
    if tokens:
        evidence += f" This rank's steps hold from {number(tokens[0])} to {number(tokens[1])} tokens."
    if rollouts:
        evidence += f" Its generation takes from {duration(rollouts[0])} to {duration(rollouts[1])}."
    return evidence, (
        "Give the ranks equal work in each step: group or pack sequences by length, and balance "
        "long documents, rollouts or experts. If the inputs are even, look for busy CPUs."
    )


def pipeline_bubble(stages: int, cost: Cost, micro_batches: int | None) -> Words:
    unknown = "The number of micro-batches is not known, so this includes the transfers."
    return (
        f"The {stages} stages are even, and wait for each other. A full pipeline would win {_cost(cost)}. "
        + (f"Micro-batches a step: {micro_batches}." if micro_batches else unknown),
        "Use more micro-batches a step, fewer stages, or an interleaved schedule.",
    )


def _cost(cost: Cost) -> str:
    return f"{cost.share:.0%} of the time, {duration(cost.seconds)} a step"
