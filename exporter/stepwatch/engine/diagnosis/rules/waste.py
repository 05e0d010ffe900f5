"""Work that a job need not do, or does the slow way."""

import math

from stepwatch.engine.diagnosis.facts import RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.scores import run_rates
from stepwatch.engine.state.step_totals import StepTotals
from stepwatch.model.chips import CHIPS
from stepwatch.model.hardware import find_gpu
from stepwatch.wire.fields import IDLE

LEAST_RECOMPILES = 3  # a healthy job has one or two, as for an epoch's last batch
LEAST_GAIN = 0.25  # for a change to the job's arithmetic to be worth a mention
OF_THE_PEAK = 0.75  # that large products reach in plain fp32
BEYOND_PLAIN = 2  # times that peak, at which tensor cores must be at work, however roughly FLOP are known
MOSTLY_FREE, FULL, MOST_TIMES = 0.5, 0.8, 8
_MODEL = ("forward", "backward")


def recompiling(facts: RankFacts) -> Finding | None:
    """One compilation may fill the window, so the run's count stands in for the window's."""
    rank, steady = facts.rank, facts.steady
    if steady is None or "recompiled" not in rank.attempt.counts:
        return None
    run, recent = rank.attempt.without(rank.warm_up), StepTotals.of(steady.slices)
    bar = facts.bar("recompiling", facts.config.thresholds.recompile_share)
    is_at_limit = bool(rank.setup.hit_recompile_limit)  # which the warm-up may have all but reached
    least = 1 if is_at_limit else LEAST_RECOMPILES

    def share_of(steps: StepTotals) -> float:
        return steps.phases.get("compile", 0.0) / (steps.seconds or math.inf)

    def is_frequent(steps: StepTotals) -> bool:
        return steps.counts.get("recompiled", 0) >= least and share_of(steps) > bar

    share = share_of(recent)
    if share <= bar or not recent.counts.get("recompiled") or not (is_frequent(recent) or is_frequent(run)):
        return None
    times, guard = (
        int(run.counts["recompiled"]),
        rank.setup.failed_guard if facts.config.show_stacks else None,
    )
    figures = evidence(
        "recompiling", times=times, steps=run.steps, share=share, guard=guard, is_at_limit=is_at_limit
    )
    return Finding("recompiling", figures, cost=share, gain=share)


def padding(facts: RankFacts) -> Finding | None:
    steady = facts.steady
    if steady is None or "mask_tokens" not in facts.rank.attempt.counts:
        return None
    read, real, longest = map(steady.count, ("mask_tokens", "mask_real_tokens", "mask_longest_tokens"))
    if not read or (share := 1 - real / read) <= facts.bar("padding", facts.config.thresholds.padding_share):
        return None
    beyond_longest = 1 - longest / read
    is_fixed_length = beyond_longest > 0.75 * share
    gain = steady.busy_share(_MODEL) * (beyond_longest if is_fixed_length else share)
    speed = steady.count("tokens") / steady.seconds or None
    figures = evidence("padding", share=share, speed=speed, is_fixed_length=is_fixed_length)
    return Finding("padding", figures, cost=gain, gain=gain)


def slow_precision(facts: RankFacts) -> Finding | None:
    rank, steady, spec = facts.rank, facts.steady, facts.expectation.spec
    if steady is None or not rank.setup.plain_fp32 or spec.precision != "fp32":
        return None
    gpu, basis = find_gpu(rank.hello.gpu_model or ""), rank.ledger.mfu_basis
    if "precision" not in spec.given or not (gpu and basis and gpu.tera_16_bit and gpu.tera_32_bit):
        return None
    steps, plain = StepTotals.of(steady.slices), CHIPS[gpu.name].plain_flops / 1e12
    if not (mfu := run_rates(rank, steps, with_warm_up=False).mfu):
        return None
    least = mfu * basis.peak_flops * steps.seconds / steady.seconds / (plain * 1e12)  # a share of the time
    busy, has_tf32 = steady.busy_share(_MODEL), gpu.tera_32_bit > 3 * plain
    times = (gpu.tera_32_bit if has_tf32 else gpu.tera_16_bit) / plain
    gain = min(busy, least / OF_THE_PEAK) * (1 - 1 / times)
    if least > BEYOND_PLAIN * busy or gain <= facts.bar("slow_precision", LEAST_GAIN):
        return None
    cure = "tf32" if has_tf32 else "bf16" if gpu.has_bf16 else "fp16"
    figures = evidence("slow_precision", gpu=gpu.name, times=times, cure=cure)
    return Finding("slow_precision", figures, cost=gain, gain=gain)


def small_batch(facts: RankFacts) -> Finding | None:
    """A larger batch spreads what a step costs whatever its size: launches, the update and its reduction."""
    rank, steady, spec = facts.rank, facts.steady, facts.expectation.spec
    if steady is None or not spec.micro_batch_size or IDLE["forward"] not in rank.attempt.counts:
        return None
    memory, resting = facts.memory, rank.attempt.latest.get("allocated", 0.0)
    if memory is None or memory.is_lower_bound or not memory.capacity:
        return None
    if memory.peak + memory.outside > MOSTLY_FREE * memory.capacity:
        return None
    room = (FULL * memory.capacity - memory.outside - resting) / max(1.0, memory.peak - resting)
    if room < 2:
        return None
    times = min(MOST_TIMES, 2 ** int(math.log2(room)))
    host, saved = facts.found.get("host_bound"), 1 - 1 / times
    is_launching = host is not None and host.evidence.kind == "slow_launches"
    idle = sum([each.idle_in(phase) for each in steady.slices for phase in _MODEL]) / steady.seconds
    gain = min(idle, saved * (idle + steady.busy_share(_MODEL))) if is_launching else 0.0
    if spec.gradient_accumulation == 1:  # or else the step stays the same, in fewer micro-batches
        fixed = ("optimizer", "communication") if "communication_bound" in facts.found else ("optimizer",)
        gain += saved * sum(steady.cost_of(phase).share for phase in fixed)
    if gain <= facts.bar("small_batch", LEAST_GAIN):
        return None
    figures = evidence(
        "small_batch",
        batch=spec.micro_batch_size,
        times=times,
        used=memory.peak / memory.capacity,
        gain=gain,
        accumulates=spec.gradient_accumulation > 1,
    )
    return Finding("small_batch", figures, cost=gain, gain=gain)
