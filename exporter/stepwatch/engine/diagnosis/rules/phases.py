"""A phase takes too much of the step, or steps have become slower."""

from stepwatch.config import Thresholds
from stepwatch.engine.diagnosis.analysis.history import Speed
from stepwatch.engine.diagnosis.analysis.pace import collective_time
from stepwatch.engine.diagnosis.analysis.steady import Cost, quantile
from stepwatch.engine.diagnosis.facts import LEAST_COST_SECONDS, JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Cause, Finding
from stepwatch.engine.diagnosis.rules.balance import turns_cost
from stepwatch.views.words import duration

LOADER_ADVICE = (
    "Raise the loader's num_workers and prefetch_factor, keep its workers between epochs, "
    "and check the storage that it reads."
)
COLLECTOR_ADVICE = (
    "Call gc.freeze() after set-up, or gc.disable() and then gc.collect() at the same step on every rank."
)
_SCRIPT_ADVICE = "Move the fetching of batches into a DataLoader with workers, and log less often."
ENOUGH_TO_COMPARE = 5  # slices
JITTERS = 3  # by which steps of random length may be slower for a while
_NO_CAUSE_OF_WAITS = {"hang", "stall", "rank_lost", "not_learning", "host_memory"}


def input_bound(facts: RankFacts, job: JobFacts) -> Finding | None:
    if in_turn := _stalls_in_turn(facts, job, "data", "A loader", LOADER_ADVICE):
        return in_turn
    if (cost := _cost_over_bar(facts, "data")) is None:
        return _recurring_stalls(facts, job, "data", "A loader", LOADER_ADVICE)
    evidence = f"Waiting for data takes {_told(cost)}.{_gpu_use(facts)}"
    return Finding("input_bound", evidence, LOADER_ADVICE, cost=cost.share)


def gc_pauses(facts: RankFacts, job: JobFacts) -> Finding | None:
    if in_turn := _stalls_in_turn(facts, job, "gc", "Garbage collection", COLLECTOR_ADVICE):
        return in_turn
    if (cost := _cost_over_bar(facts, "gc")) is None:
        return _recurring_stalls(facts, job, "gc", "Garbage collection", COLLECTOR_ADVICE)
    return Finding("gc_pauses", f"Garbage collection takes {_told(cost)}.", COLLECTOR_ADVICE, cost=cost.share)


def optimizer_bound(facts: RankFacts) -> Finding | None:
    if (cost := _cost_over_bar(facts, "optimizer")) is None:
        return None
    evidence = f"The optimizer takes {_told(cost)}."
    advice = "Use a fused optimizer, or accumulate more micro-batches for each update."
    if facts.expectation.spec.offload in ("optimizer", "all"):
        evidence += " That is the cost of offloading it to the CPU."
        advice = "See with `stepwatch plan` whether the job fits without offload, or accumulate more."
    return Finding("optimizer_bound", evidence, advice, cost=cost.share)


def untracked_time(facts: RankFacts, job: JobFacts) -> Finding | None:
    """A trainer that names no compute phase has nothing but unnamed time, which says nothing of it."""
    steady = facts.steady
    if steady is None or not facts.rank.attempt.compute_seconds or "straggler" in facts.found:
        return None
    bar = facts.bar("untracked_time", facts.config.thresholds.untracked_share)
    may_hold_waits = job.world_size > 1 and not any("communication" in each.phases for each in steady.slices)
    # Most rounds are spared the sum of every phase.
    named = sum([p.phases.get("forward", 0.0) + p.phases.get("backward", 0.0) for p in steady.slices])
    if named > (1 - bar) * steady.seconds or (cost := steady.cost_of("other")).share <= bar:
        if may_hold_waits or job.has_straggler or "uneven_work" in job.found:
            return None
        return _recurring_stalls(facts, job, "other", "The script's own code", _SCRIPT_ADVICE)
    if may_hold_waits:
        in_collectives = sum(map(collective_time, steady.slices)) / steady.steps
        if "straggler" in job.found or job.stage_count > 1 or not (in_collectives or job.is_whole):
            return None
        cost = Cost(cost.share * (1 - in_collectives / cost.seconds), cost.seconds - in_collectives)
    if cost.share <= bar or cost.seconds <= facts.bar("untracked_time", LEAST_COST_SECONDS):
        return None
    return Finding(
        "untracked_time",
        f"The script's own code, outside the model, the loader and the optimizer, takes {_told(cost)}.",
        _SCRIPT_ADVICE,
        cost=cost.share,
    )


def checkpoint_bound(facts: RankFacts) -> Finding | None:
    if facts.steady is None:
        return None
    habit = facts.rank.checkpoints.habit(facts.rank.attempt.seconds, facts.config.window_seconds)
    if habit is None or habit.seconds < LEAST_COST_SECONDS:
        return None
    share = habit.seconds / habit.period
    if share <= facts.bar("checkpoint_bound", facts.config.thresholds.checkpoint_share):
        return None
    return Finding(
        "checkpoint_bound",
        f"Saving takes {share:.0%} of the time: {duration(habit.seconds)} every {duration(habit.period)}.",
        "Save less often, or save shards in the background with torch.distributed.checkpoint.async_save.",
        cost=share,
    )


def slowdown(facts: RankFacts, job: JobFacts) -> Finding | None:
    """Silent when a finding that says more accounts for it."""
    usual, latest = facts.history.usual, facts.latest
    if usual is None or latest is None or len(latest.slices) < ENOUGH_TO_COMPARE:
        return None
    # Nearly every round ends here, which spares it the rest.
    if (
        quantile([each.training_seconds / each.steps for each in latest.slices], 0.25)
        <= usual.step + LEAST_COST_SECONDS
    ):
        return None
    fastest = Speed.of(latest, 0.25)
    allowed = usual.step * fastest.load_over(usual)
    bar = facts.bar("slowdown", facts.config.thresholds.slowdown)
    noise = JITTERS * facts.history.jitter_of(latest)
    if fastest.step - allowed <= max(bar * allowed, LEAST_COST_SECONDS, noise) or not allowed:
        return None
    if "slowdown" not in facts.held and _may_soon_be_explained(facts, job, allowed, fastest.step):
        return None
    grown = max(latest.phases, key=lambda phase: latest.phases[phase] - usual.phases.get(phase, 0.0))
    limits = _limits(facts.config.thresholds)
    waits_are_explained = not job.is_whole or bool(job.found - _NO_CAUSE_OF_WAITS or job.in_turn)
    if (
        "straggler" in facts.found
        or facts.found.keys() & {"throttled", "stage_imbalance", "uneven_work", *job.in_turn}
        or (grown == "other" and "untracked_time" in facts.found)
        or (grown == "communication" and waits_are_explained)
        or (grown != "other" and grown in limits and latest.cost_of(grown).share > limits[grown][1])
    ):
        return None
    step = Speed.of(latest, 0.5).step
    return Finding(
        "slowdown",
        f"A step takes {duration(step)}, up from {duration(usual.step)}. Most of that is in {grown}: "
        f"{duration(latest.phases[grown])}, up from {duration(usual.phases.get(grown, 0.0))}.",
        "Look for what changed: another process on the GPU or CPUs, recompilation, storage, the network.",
        cost=1 - usual.step / step,
    )


def _may_soon_be_explained(facts: RankFacts, job: JobFacts, before: float, now: float) -> bool:
    """Some ranks work longer than others, and the rules that compare them still see steps from before."""
    if facts.steady is None:
        return False
    oldest, work = facts.steady.slices[0], [pace.work for pace in job.latest_paces.values()]
    is_new = oldest.training_seconds / oldest.steps < (before + now) / 2
    return is_new and bool(work) and max(work) - min(work) > (now - before) / 2


def _limits(thresholds: Thresholds) -> dict[str, tuple[Cause, float]]:
    return {
        "data": ("input_bound", thresholds.input_share),
        "gc": ("gc_pauses", thresholds.gc_share),
        "optimizer": ("optimizer_bound", thresholds.optimizer_share),
        "other": ("untracked_time", thresholds.untracked_share),
    }


def _cost_over_bar(facts: RankFacts, phase: str) -> Cost | None:
    if facts.steady is None or phase not in facts.rank.attempt.phases:
        return None
    cause, threshold = _limits(facts.config.thresholds)[phase]
    cost = facts.steady.cost_of(phase)
    is_over = cost.share > facts.bar(cause, threshold) and cost.seconds > facts.bar(cause, LEAST_COST_SECONDS)
    return cost if is_over else None


def _stalls_in_turn(facts: RankFacts, job: JobFacts, phase: str, what: str, advice: str) -> Finding | None:
    """Small on each rank, and yet costly to the job."""
    if facts.steady is None or job.waits is None or job.waits.turns_phase != phase:
        return None
    cause, threshold = _limits(facts.config.thresholds)[phase]
    own, step = facts.steady.phases.get(phase, 0.0), job.waits.step
    share = min(threshold, facts.config.thresholds.uneven_share)
    if not (seconds := turns_cost(facts, job, cause, share - own / step, LEAST_COST_SECONDS)):
        return None
    if seconds < own / 4:  # the ranks stall together
        return None
    job.in_turn.add(cause)
    cost = Cost((seconds + own) / step, seconds + own)
    evidence = f"{what} stalls one rank after another. With the others' wait, it takes {_told(cost)}."
    return Finding(cause, evidence, advice, cost=cost.share)


def _recurring_stalls(facts: RankFacts, job: JobFacts, phase: str, what: str, advice: str) -> Finding | None:
    """Too rare for one window to tell from a hiccup."""
    if facts.steady is None or (habit := job.recurring_stalls.get(phase)) is None:
        return None
    cause, threshold = _limits(facts.config.thresholds)[phase]
    if habit.share <= facts.bar(cause, threshold):
        return None
    if not any(d.phase == phase and d.seconds >= habit.seconds / 2 for d in facts.history.delays.kept):
        return None
    job.in_turn.add(cause)
    evidence = (
        f"{what} stalls the job for {duration(habit.seconds)} about every {duration(habit.period)}, "
        f"which is {habit.share:.0%} of the time."
    )
    return Finding(cause, evidence, advice, cost=habit.share)


def _told(cost: Cost) -> str:
    return f"{cost.share:.0%} of the time, {duration(cost.seconds)} a step"


def _gpu_use(facts: RankFacts) -> str:
    active = facts.gpu and facts.gpu.reading.sm_active
    return "" if active is None else f" The GPU's SMs are {active:.0%} active."
