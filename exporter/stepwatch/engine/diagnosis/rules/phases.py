"""A phase takes too much of the step, or steps have become slower."""

from dataclasses import replace

from stepwatch.config import Thresholds
from stepwatch.engine.causes import CAUSES, Cause
from stepwatch.engine.diagnosis.analysis.history import Speed
from stepwatch.engine.diagnosis.analysis.loader import epoch_starts, loader_of
from stepwatch.engine.diagnosis.analysis.pace import collective_time
from stepwatch.engine.diagnosis.analysis.steady import Cost, quantile
from stepwatch.engine.diagnosis.facts import LEAST_COST_SECONDS, WHILE_HELD, JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.diagnosis.rules.balance import turns_cost
from stepwatch.engine.state.breaks import Breaks, Schedule

ENOUGH_TO_COMPARE = 5  # slices
BEYOND_THE_RANGE = 0.25  # of a rehearsed step's high end
JITTERS = 3  # by which steps of random length may be slower for a while
LEAST_AT_STARTS_SECONDS = 0.5  # in all, as any loader takes a moment to begin
RARER = (5, 10, 20, 50, 100)


def input_bound(facts: RankFacts, job: JobFacts) -> Finding | None:
    if at_starts := _slow_epoch_starts(facts):
        return at_starts
    if in_turn := _stalls_in_turn(facts, job, "data"):
        return in_turn
    if (cost := _cost_over_bar(facts, "data")) is None:
        return _recurring_stalls(facts, job, "data")
    sm_active, loader = facts.gpu.reading.sm_active if facts.gpu else None, loader_of(facts.rank, cost.share)
    figures = evidence("input_bound", cost=cost, sm_active=sm_active, loader=loader, stack=())
    return Finding("input_bound", figures, cost=cost.share, gain=loader.gain)


def _slow_epoch_starts(facts: RankFacts) -> Finding | None:
    """Every epoch pays it, so the second is proof."""
    if facts.steady is None or (starts := epoch_starts(facts.rank, facts.steady)) is None:
        return None
    is_over = starts.share > facts.bar("input_bound", facts.config.thresholds.input_share)
    if not is_over or starts.share * (starts.last - starts.first) < LEAST_AT_STARTS_SECONDS:
        return None
    return Finding(
        "input_bound",
        evidence("slow_epoch_starts", starts=starts, setup=facts.rank.setup),
        cost=starts.share,
        gain=min(1.0, starts.share / (facts.rank.share_in_steps or 1.0)),  # its period is of all the time
        began_at=starts.first,
        recurred_at=starts.last,
        precision_seconds=starts.period,
    )


def gc_pauses(facts: RankFacts, job: JobFacts) -> Finding | None:
    if in_turn := _stalls_in_turn(facts, job, "gc"):
        return in_turn
    if (cost := _cost_over_bar(facts, "gc")) is None:
        return _recurring_stalls(facts, job, "gc")
    figures = evidence("gc_pauses", cost=cost, habits=facts.habits)
    return Finding("gc_pauses", figures, cost=cost.share, gain=cost.share)


def optimizer_bound(facts: RankFacts) -> Finding | None:
    if (cost := _cost_over_bar(facts, "optimizer")) is None:
        return None
    is_offloaded = facts.expectation.spec.offload in ("optimizer", "all")
    can_fuse = bool(facts.rank.setup.can_fuse_optimizer)
    figures = evidence("optimizer_bound", cost=cost, is_offloaded=is_offloaded, can_fuse=can_fuse)
    return Finding("optimizer_bound", figures, cost=cost.share, gain=cost.share / 2)


def untracked_time(facts: RankFacts, job: JobFacts) -> Finding | None:
    """A trainer that names no compute phase has nothing but unnamed time, which says nothing of it."""
    steady = facts.steady
    if steady is None or not facts.rank.attempt.compute_seconds:
        return None
    bar = facts.bar("untracked_time", facts.config.thresholds.untracked_share)
    may_hold_waits = job.world_size > 1 and not any("communication" in each.phases for each in steady.slices)
    # Most rounds are spared the sum of every phase.
    named = sum([p.phases.get("forward", 0.0) + p.phases.get("backward", 0.0) for p in steady.slices])
    if named > (1 - bar) * steady.seconds or (cost := steady.cost_of("other")).share <= bar:
        if may_hold_waits or job.has_straggler or "uneven_work" in job.found:
            return None
        return _recurring_stalls(facts, job, "other")
    if may_hold_waits:
        in_collectives = sum(map(collective_time, steady.slices)) / steady.steps
        if "straggler" in job.found or job.stage_count > 1 or not (in_collectives or job.is_whole):
            return None
        cost = Cost(cost.share * (1 - in_collectives / cost.seconds), cost.seconds - in_collectives)
    if cost.share <= bar or cost.seconds <= facts.bar("untracked_time", LEAST_COST_SECONDS):
        return None
    figures = evidence("untracked_time", cost=cost, habits=facts.habits, stack=())
    return Finding("untracked_time", figures, cost=cost.share, gain=cost.share)


def checkpoint_bound(facts: RankFacts) -> Finding | None:
    bar = facts.bar("checkpoint_bound", facts.config.thresholds.checkpoint_share)
    if (each := _too_often(facts, facts.rank.checkpoints, bar)) is None:
        return None
    times, is_async = (
        _rarer(each, facts.config.thresholds.checkpoint_share),
        bool(facts.rank.setup.saves_async),
    )
    figures = evidence("checkpoint_bound", each=each, times=times, is_async=is_async)
    return _dated(Finding("checkpoint_bound", figures, gain=each.share * (1 - 1 / times)), each, facts)


def evaluation_bound(facts: RankFacts) -> Finding | None:
    bar = facts.bar("evaluation_bound", facts.config.thresholds.evaluation_share)
    if (each := _too_often(facts, facts.rank.evaluations, bar)) is None:
        return None
    times = _rarer(each, facts.config.thresholds.evaluation_share)
    figures = evidence("evaluation_bound", each=each, times=times)
    return _dated(Finding("evaluation_bound", figures, gain=each.share * (1 - 1 / times)), each, facts)


def _too_often(facts: RankFacts, breaks: Breaks, bar: float) -> Schedule | None:
    each = breaks.schedule(facts.rank.attempt.seconds, facts.config.window_seconds) if facts.steady else None
    return each if each and each.seconds >= LEAST_COST_SECONDS and each.share > bar else None


def _rarer(each: Schedule, bar: float) -> int:
    """How many times less often leaves it well under the bar."""
    left = {times: each.seconds / (each.seconds + times * (each.period - each.seconds)) for times in RARER}
    return next((times for times in RARER if left[times] < WHILE_HELD * bar), RARER[-1])


def _dated(finding: Finding, each: Schedule, facts: RankFacts) -> Finding:
    assert facts.steady
    first, last = facts.steady.time_of(each.first), facts.steady.time_of(each.last)
    return replace(finding, cost=each.share, began_at=first, recurred_at=last, precision_seconds=each.period)


def below_expected(facts: RankFacts) -> Finding | None:
    """Even its quicker steps must be beyond the range, so that hiccups do not raise it."""
    steady, expected = facts.steady, facts.expectation.step_on([facts.rank.card])
    if steady is None or expected is None:
        return None
    quick = quantile([each.training_seconds / each.steps for each in steady.slices], 0.25)
    bar = facts.bar("below_expected", BEYOND_THE_RANGE) * expected.high_seconds
    if quick - expected.high_seconds <= max(bar, LEAST_COST_SECONDS):
        return None
    step, usual = steady.seconds / steady.steps, expected.phase_seconds
    phase = max(steady.phases, key=lambda phase: steady.phases[phase] - usual.get(phase, 0.0))
    figures = evidence("below_expected", step=step, expected=expected, phase=phase, took=steady.phases[phase])
    return Finding(
        "below_expected", figures, cost=1 - expected.seconds / step, gain=1 - expected.high_seconds / step
    )


def slowdown(facts: RankFacts, job: JobFacts) -> Finding | None:
    """Silent when a finding that says more accounts for it."""
    usual, latest = facts.history.usual, facts.latest
    if usual is None or latest is None:
        return None
    if len(latest.slices) < ENOUGH_TO_COMPARE and not latest.is_merged:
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
    waits_are_explained = not job.is_whole or job.in_turn or any(CAUSES[c].explains_waits for c in job.found)
    if (
        not job.in_turn.isdisjoint(facts.found)
        or (grown == "other" and "untracked_time" in facts.found)
        or (grown == "communication" and waits_are_explained)
        or (grown != "other" and grown in limits and latest.cost_of(grown).share > limits[grown][1])
    ):
        return None
    step = Speed.of(latest, 0.5).step
    in_phase = usual.phases.get(grown, 0.0), latest.phases[grown]
    figures = evidence("slowdown", step=(usual.step, step), phase=grown, in_phase=in_phase)
    return Finding("slowdown", figures, cost=1 - usual.step / step, gain=1 - usual.step / step)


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


def _stalls_in_turn(facts: RankFacts, job: JobFacts, phase: str) -> Finding | None:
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
    cost = Cost((seconds + own) / step, seconds + own)
    figures = evidence("stalls_in_turn", phase=phase, cost=cost, habits=facts.habits)
    return Finding(cause, figures, cost=cost.share, gain=cost.share, is_in_turn=True)


def _recurring_stalls(facts: RankFacts, job: JobFacts, phase: str) -> Finding | None:
    """Too rare for one window to tell from a hiccup."""
    if facts.steady is None or (delay := job.recurring_stalls.get(phase)) is None:
        return None
    cause, threshold = _limits(facts.config.thresholds)[phase]
    if delay.share <= facts.bar(cause, threshold):
        return None
    if not any(d.phase == phase and d.seconds >= delay.seconds / 2 for d in facts.history.delays.kept):
        return None
    figures = evidence("recurring_stalls", phase=phase, delay=delay, habits=facts.habits)
    return delay.dated(Finding(cause, figures, cost=delay.share, gain=delay.share, is_in_turn=True))
