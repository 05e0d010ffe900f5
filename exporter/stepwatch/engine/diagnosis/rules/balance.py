"""No rank is at fault, but the work is divided so that ranks wait."""

import math
from collections import Counter
from statistics import fmean

from stepwatch.engine.causes import Cause
from stepwatch.engine.diagnosis.analysis.delays import Recurrence, recurrence
from stepwatch.engine.diagnosis.analysis.stages import STANDARD_ERRORS
from stepwatch.engine.diagnosis.analysis.steady import Cost
from stepwatch.engine.diagnosis.facts import LEAST_COST_SECONDS, JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence

LEAST_UNEVEN_SECONDS = 0.02  # a step. The scheduler of a busy host makes ranks take turns by less.
RANKS_IN_TURN = 5  # that rare delays must have struck, or all of fewer
WITHOUT_HICCUPS = 0.75  # of the threshold, which the usual steps must pass alone
CHANCE = 3  # standard errors of a share, each about the share over the root of the records


def stage_imbalance(job: JobFacts) -> dict[int, Finding]:
    if len(job.stages) < 2 or len(job.stages) < job.stage_count or len(job.paces) < job.world_size:
        return {}
    work = job.stage_work
    most, even = max(work.values()), fmean(work.values())
    usual = fmean(job.paces[stage.usual].work for stage in job.stages.values())
    step = fmean(pace.work + pace.wait for pace in job.paces.values())
    noise = STANDARD_ERRORS * max(stage.error / math.sqrt(len(stage.ranks)) for stage in job.stages.values())
    found: dict[int, Finding] = {}
    for index, stage in job.stages.items():
        facts = job.ranks[stage.usual]
        bar = max(facts.config.thresholds.imbalance_share * step, LEAST_COST_SECONDS, noise)
        # The mean alone could be one rank's doing.
        is_heavy = work[index] > (most + even) / 2 and job.paces[stage.usual].work - usual > bar / 2
        if most - even > facts.bar("stage_imbalance", bar) and is_heavy:
            cost, lightest = Cost((most - even) / step, most - even), min(work.values())
            figures = evidence("stage_imbalance", stage=index, work=work[index], lightest=lightest, cost=cost)
            found |= dict.fromkeys(
                stage.ranks, Finding("stage_imbalance", figures, cost=cost.share, gain=cost.share)
            )
    return found


def turns_cost(facts: RankFacts, job: JobFacts, cause: Cause, share: float, least: float) -> float | None:
    """Seconds a step that go to waiting for a different rank each time, if that is over the bar."""
    waits = job.waits
    if waits is None or not waits.is_shared or job.has_straggler or waits.bubble >= waits.step:
        return None
    bar = max(share * waits.step * (1 + CHANCE / math.sqrt(waits.records)), least)
    # A longer batch also takes longer to fill and drain its pipeline. A stall on one rank does not.
    seconds = waits.turns * (waits.step / (waits.step - waits.bubble) if cause == "uneven_work" else 1)
    usual_bar = WITHOUT_HICCUPS * share * (waits.step - waits.hiccups)
    is_over = seconds > facts.bar(cause, bar) and seconds - waits.hiccups > facts.bar(cause, usual_bar)
    return seconds if is_over else None


def uneven_work(job: JobFacts) -> dict[int, Finding]:
    waits = job.waits
    if waits is None:
        return {}
    found = {}
    rare, rare_share = _rare_turns(job)
    heavy = next(filter(None, (facts.found.get("stage_imbalance") for facts in job.ranks.values())), None)
    for rank in job.paces:
        facts = job.ranks[rank]
        share = facts.config.thresholds.uneven_share
        seconds = turns_cost(facts, job, "uneven_work", share, LEAST_UNEVEN_SECONDS)
        if seconds and not waits.turns_phase:
            cost, delay = Cost(seconds / waits.step, seconds), None
        elif rare and rare_share > facts.bar("uneven_work", share):
            cost, delay = Cost(rare_share, rare_share * waits.step), rare
        else:
            continue
        figures = evidence(
            "uneven_work", cost=cost, delay=delay, stages_share=heavy and heavy.cost, **_spread(facts)
        )
        finding = Finding("uneven_work", figures, cost=cost.share, gain=cost.share, is_in_turn=True)
        found[rank] = delay.dated(finding) if delay else finding
    return found


def pipeline_bubble(job: JobFacts) -> dict[int, Finding]:
    waits = job.waits
    if waits is None:
        return {}
    found = {}
    for rank in job.paces:
        facts = job.ranks[rank]
        bar = max(facts.config.thresholds.bubble_share * waits.step, LEAST_COST_SECONDS)
        if waits.bubble > facts.bar("pipeline_bubble", bar):
            spec, cost = facts.expectation.spec, Cost(waits.bubble / waits.step, waits.bubble)
            batches = spec.gradient_accumulation if "gradient_accumulation" in spec.given else None
            figures = evidence("pipeline_bubble", stages=job.stage_count, cost=cost, micro_batches=batches)
            # Twice the micro-batches halve the bubbles that a sample pays for.
            found[rank] = Finding("pipeline_bubble", figures, cost=cost.share, gain=cost.share / 2)
    return found


def _rare_turns(job: JobFacts) -> tuple[Recurrence | None, float]:
    """Long delays that go round the ranks too seldom for a window, and the share that they cost."""
    ranks = [job.ranks[number] for number in job.paces]
    late = [
        (delay, facts.rank.number)
        for facts in ranks
        for delay in facts.history.delays.kept
        if delay.phase not in ("data", "gc")
    ]
    steady = ranks[0].steady
    if len(ranks) < 2 or not steady or not (rare := recurrence([delay for delay, _ in late], steady)):
        return None, 0.0
    since, least = rare.delays[0].ended_at - rare.seconds, rare.seconds / 2
    struck = Counter(number for delay, number in late if delay.ended_at >= since and delay.seconds >= least)
    if len(struck) < min(len(ranks), RANKS_IN_TURN) or min(struck.values()) < max(struck.values()) / 4:
        return None, 0.0
    # Of each delay, the part that the ranks would still work if they shared it.
    shared = struck.total() / sum(delay.seconds >= least for delay in rare.delays) / len(ranks)
    return rare, rare.share * (1 - shared)


def _spread(facts: RankFacts) -> dict[str, tuple[float, float] | None]:
    slices = facts.steady.slices if facts.steady else []
    tokens = [piece.counts["tokens"] / piece.steps for piece in slices if "tokens" in piece.counts]
    rollouts = [piece.phases["generation"] / piece.steps for piece in slices if "generation" in piece.phases]
    both = {"tokens": tokens, "rollouts": rollouts}
    return {name: (min(each), max(each)) if len(set(each)) > 1 else None for name, each in both.items()}
