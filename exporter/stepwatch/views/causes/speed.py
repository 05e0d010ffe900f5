"""The words of findings about where a step's time goes."""

from stepwatch.engine.diagnosis.analysis.delays import Recurrence
from stepwatch.engine.diagnosis.analysis.habits import Habits
from stepwatch.engine.diagnosis.analysis.loader import Loader
from stepwatch.engine.diagnosis.analysis.steady import Cost
from stepwatch.engine.state.breaks import Schedule
from stepwatch.model.job import JobSpec
from stepwatch.model.rehearsed import ExpectedStep
from stepwatch.views.stacks import at, function
from stepwatch.views.words import Span, Words, duration, few_ranks, number, reasons, size
from stepwatch.wire.messages import Setup, Stack, site_in

_OWN_WORK_ADVICE = (
    "Find the work that only this rank does. Look for longer inputs, or another process on its GPU or CPUs."
)
_SLOW_CARD = "Look for a power limit, another process on the GPU, or a slower kernel than was rehearsed."
_UNREHEARSED = {
    "communication": "Check that NCCL uses NVLink and the fast network, with NCCL_DEBUG=INFO.",
    "data": "The rehearsal takes the loader to keep up.",
    **dict.fromkeys(("other", "gc"), "The rehearsal leaves out the script's own Python."),
}
_STALLERS = {"data": "A loader", "gc": "Garbage collection", "other": "The script's own code"}


def input_bound(cost: Cost, sm_active: float | None, loader: Loader, stack: Stack) -> Words:
    gpu = "" if sm_active is None else f" The GPU's SMs are {sm_active:.0%} active."
    cheaper = f"ake samples cheaper to load{f', in {function(stack)}' if stack else ''}"
    if loader.workers is None:
        advice = f"Load batches in parallel and ahead of the step, or m{cheaper}."
    elif loader.wanted:
        now = f"which has num_workers={loader.workers}"
        advice = f"Set num_workers={loader.wanted} on the DataLoader, {now}. Or m{cheaper}."
    else:
        advice = f"M{cheaper}. Prepare them beforehand, or check the storage that they come from."
    return f"Waiting for data takes {_cost(cost)}.{gpu}", advice


def slow_epoch_starts(starts: Schedule, setup: Setup) -> Words:
    wait = f"{starts.share:.0%} of the time: {duration(starts.seconds)} at the start of each epoch"
    evidence = f"Waiting for data takes {wait}"
    if not setup.starts_workers:
        advice = "Prepare the dataset once and not in each epoch, or chain several epochs in one pass."
        return f"{evidence}.", advice
    evidence += ", as the loader's workers restart."
    if setup.persistent_workers:
        return (
            evidence,
            "Build the DataLoader once, outside the loop over epochs, so that it keeps its workers.",
        )
    return (
        evidence,
        "Set persistent_workers=True on the DataLoader. Build it once, outside the loop over epochs.",
    )


def gc_pauses(cost: Cost, habits: Habits) -> Words:
    return f"{_staller('gc', habits)} takes {_cost(cost)}.", _stall_advice("gc", habits)


def optimizer_bound(cost: Cost, is_offloaded: bool, can_fuse: bool) -> Words:
    evidence, accumulate = (
        f"The optimizer takes {_cost(cost)}.",
        "twice as many micro-batches for each update",
    )
    if is_offloaded:
        advice = (
            f"Accumulate {accumulate}. Or see with `stepwatch plan` whether the job fits without offload."
        )
        return f"{evidence} That is the cost of offloading it to the CPU.", advice
    if can_fuse:
        return evidence, f"Pass fused=True to the optimizer. Or accumulate {accumulate}."
    return evidence, f"Accumulate {accumulate}."


def untracked_time(cost: Cost, habits: Habits, stack: Stack) -> Words:
    evidence = f"The script's own code, outside the model, the loader and the optimizer, takes {_cost(cost)}."
    if not stack:
        return evidence, _stall_advice("other", habits)
    if site_in(stack) == habits.setup.empties_cache_at:
        return evidence, f"Remove the empty_cache(){at(site_in(stack))}, or call it only once in many steps."
    loading = "" if habits.has_loader else " If it fetches batches, move it into a DataLoader with workers."
    return evidence, f"Speed up the code in {function(stack)}, or run it less often.{loading}"


def checkpoint_bound(each: Schedule, times: int, is_async: bool) -> Words:
    background = " Or save in the background, with torch.distributed.checkpoint.async_save." * (not is_async)
    return f"Saving takes {_schedule(each)}.", f"Save {_less_often(each, times)}.{background}"


def evaluation_bound(each: Schedule, times: int) -> Words:
    return (
        f"Evaluation takes {_schedule(each)}.",
        f"Evaluate {_less_often(each, times)}. Or use a part of the validation set until the end.",
    )


def stalls_in_turn(phase: str, cost: Cost, habits: Habits) -> Words:
    return (
        f"{_staller(phase, habits)} stalls one rank after another. "
        f"With the others' wait, it takes {_cost(cost)}.",
        _stall_advice(phase, habits),
    )


def recurring_stalls(phase: str, delay: Recurrence, habits: Habits) -> Words:
    how_long = f"for {duration(delay.seconds)} about every {duration(delay.period)}"
    return (
        f"{_staller(phase, habits)} stalls the job {how_long}, which is {delay.share:.0%} of the time.",
        _stall_advice(phase, habits),
    )


def slowdown(step: Span, phase: str, in_phase: Span) -> Words:
    grown = [f"{duration(now)}, up from {duration(usual)}" for usual, now in (step, in_phase)]
    return (
        f"A step takes {grown[0]}. Most of that is in {phase}: {grown[1]}.",
        f"Find what has slowed {phase}. Look for another process on the GPU or CPUs, storage or the network.",
    )


def below_expected(step: float, expected: ExpectedStep, phase: str, took: float) -> Words:
    span = f"{duration(expected.low_seconds)} to {duration(expected.high_seconds)}"
    usual = expected.phase_seconds.get(phase)
    return (
        f"A step takes {duration(step)}, where its rehearsal expects {duration(expected.seconds)} ({span}). "
        f"Furthest off is {phase}: {duration(took)} against {duration(usual) if usual else 'none'}.",
        f"Find what slows {phase}. {_UNREHEARSED.get(phase, _SLOW_CARD)}",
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
    habits: Habits,
) -> Words:
    evidence = (
        f"It works {duration(work[1])} a step against {duration(work[0])} on rank {peer}. The others wait "
        f"for {few_ranks(slow) if len(slow) > 1 else 'it'}, which costs the job {share:.0%} of its time."
    )
    if phase == "data":
        return f"{evidence} Its loader takes {duration(longer)} longer.", _late_advice(phase, habits)
    if phase == "gc":
        return f"{evidence} It spends {duration(longer)} longer in garbage collection.", _late_advice(
            phase, habits
        )
    if throttle is not None:
        advice = "Fix that GPU's cooling or power, or move the rank to another."
        return f"{evidence} Its GPU is throttled ({reasons(throttle)}).", advice
    if phase:
        evidence += f" It spends {duration(longer)} longer in {phase}."
    if tokens:
        evidence += f" Its steps hold {number(tokens[1])} tokens against {number(tokens[0])}."
        return evidence, "Give every rank the same number of tokens in a step."
    return evidence, _OWN_WORK_ADVICE


def often_late(phase: str, delay: Recurrence, habits: Habits) -> Words:
    return (
        f"About every {duration(delay.period)} it is {duration(delay.seconds)} late, in {phase}. "
        f"The others wait for it, which costs the job {delay.share:.0%} of its time.",
        _late_advice(phase, habits),
    )


def communication_bound(
    cost: Cost, busiest: tuple[str, float] | None, spec: JobSpec, spans_nodes: bool, has_room: bool
) -> Words:
    # Weights and activations travel for each micro-batch, however many there are in a step.
    is_split = spec.sharding != "no_shard" or spec.model_parallel > 1
    advice = (
        "Double the micro-batch." if is_split else "Accumulate twice as many micro-batches for each update."
    )
    if is_split and not has_room:
        advice = "Make room for twice the micro-batch, and use it."
    if spans_nodes and spec.sharding in ("full_shard", "shard_grad_op"):
        advice += " Or shard within each node (hybrid_shard)."
    most = f" Most of it is {busiest[0]}, at a bus bandwidth of {size(busiest[1])}/s." if busiest else ""
    return (
        f"Compute waits for collectives {_cost(cost)}, even when no rank is late.{most}",
        f"{advice} Compare the bus bandwidth with nccl-tests.",
    )


def stage_imbalance(stage: int, work: float, lightest: float, cost: Cost) -> Words:
    return (
        f"Stage {stage} works {duration(work)} a step, against {duration(lightest)} on the lightest. "
        f"Even stages would win {_cost(cost)}.",
        f"Move layers off stage {stage}. The last also has the output head and the loss. "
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
        "Give the ranks equal work in each step. Balance sequence lengths, "
        "long documents, rollouts or experts. If the inputs are even, look for busy CPUs."
    )


def pipeline_bubble(stages: int, cost: Cost, micro_batches: int | None) -> Words:
    unknown = "The number of micro-batches is not known, so this includes the transfers."
    return (
        f"The {stages} stages are even, and wait for each other. A full pipeline would win {_cost(cost)}. "
        + (f"Micro-batches a step: {micro_batches}." if micro_batches else unknown),
        f"Use {2 * micro_batches if micro_batches else 'twice as many'} micro-batches a step.",
    )


def _staller(phase: str, habits: Habits) -> str:
    is_own = phase == "gc" and habits.collects
    return f"The script's own gc.collect(){at(habits.setup.collects_at)}" if is_own else _STALLERS[phase]


def _stall_advice(phase: str, habits: Habits) -> str:
    setup = habits.setup
    if phase == "data":
        if setup.loader_workers == 0:
            return "Give the DataLoader workers: it has num_workers=0."
        buffer = "prefetch_factor" if setup.loader_workers else "prefetching"
        return f"Raise the loader's {buffer} to ride out slow batches. Check the storage that it reads."
    if phase == "other":
        loading = "" if habits.has_loader else " If it fetches batches, use a DataLoader with workers."
        return f"Do less between steps, such as logging and metrics.{loading}"
    if habits.collects:
        cache = f", and the empty_cache(){at(setup.empties_cache_at)}" if setup.empties_cache_at else ""
        return f"Remove the gc.collect(){at(setup.collects_at)}{cache}. Or clean up far less often."
    if setup.is_gc_frozen:
        return "Raise gc.set_threshold(), or make fewer Python objects in each step."
    return "Call gc.freeze() after set-up. Or raise gc.set_threshold()."


def _late_advice(phase: str, habits: Habits) -> str:
    """For one rank among healthy ones."""
    if phase == "data" and habits.setup.loader_workers != 0:
        return "Find why this rank's loader is slower: its storage, its part of the data, or its CPUs."
    return _stall_advice(phase, habits) if phase in ("data", "gc") else _OWN_WORK_ADVICE


def _schedule(each: Schedule) -> str:
    return f"{each.share:.0%} of the time: {duration(each.seconds)} every {duration(each.period)}"


def _less_often(each: Schedule, times: int) -> str:
    steps = max(1, round(each.steps))
    return f"less often: every {steps * times:,} steps, not every {f'{steps:,}' if steps > 1 else 'step'}"


def _cost(cost: Cost) -> str:
    return f"{cost.share:.0%} of the time, {duration(cost.seconds)} a step"
