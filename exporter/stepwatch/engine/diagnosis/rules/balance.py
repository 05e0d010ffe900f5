"""No rank is at fault, but the work is divided so that ranks wait."""

import math
from collections import Counter
from statistics import fmean

from stepwatch.engine.diagnosis.analysis.delays import Recurrence, recurrence
from stepwatch.engine.diagnosis.analysis.stages import STANDARD_ERRORS
from stepwatch.engine.diagnosis.facts import LEAST_COST_SECONDS, JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Cause, Finding
from stepwatch.views.words import duration, number

LEAST_UNEVEN_SECONDS = 0.02  # a step. The scheduler of a busy host makes ranks take turns by less.
RANKS_IN_TURN = 5  # that rare delays must have struck, or all of fewer
WITHOUT_HICCUPS = 0.75  # of the threshold, which the usual steps must pass alone
CHANCE = 3  # standard errors of a share, each about the share over the root of the records
_UNEVEN_ADVICE = (
    "Give the ranks equal work in each step: group or pack sequences by length, and balance "
    "long documents, rollouts or experts. If the inputs are even, look for busy CPUs."
)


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
            finding = Finding(
                "stage_imbalance",
                f"Stage {index} works {duration(work[index])} a step, against {duration(min(work.values()))} "
                f"on the lightest. Even stages would win {_win(most - even, step)}.",
                "Move layers off that stage: the last also has the output head and the loss. "
                "If it is on one GPU or node, check that hardware too.",
                cost=(most - even) / step,
            )
            found |= dict.fromkeys(stage.ranks, finding)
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
    if waits is None or job.has_straggler:
        return {}
    found = {}
    habit, habit_cost = _rare_turns(job)
    heavy = next(filter(None, (facts.found.get("stage_imbalance") for facts in job.ranks.values())), None)
    for rank in job.paces:
        facts = job.ranks[rank]
        share = facts.config.thresholds.uneven_share
        seconds = turns_cost(facts, job, "uneven_work", share, LEAST_UNEVEN_SECONDS)
        if seconds and not waits.turns_phase:
            cost = seconds / waits.step
            evidence = (
                "The slowest rank changes from step to step, and the others wait for it. "
                f"Even work would win {_win(seconds, waits.step)}."
            )
            if heavy:
                evidence += f" With even stages too, it would be {cost + heavy.cost:.0%}."
        elif habit and (cost := habit_cost) > facts.bar("uneven_work", share):
            evidence = (
                f"About every {duration(habit.period)} one rank or another is {duration(habit.seconds)} "
                f"late, and the others wait for it. Even work would win {cost:.0%} of the time."
            )
        else:
            continue
        job.in_turn.add("uneven_work")
        found[rank] = Finding("uneven_work", evidence + _spread(facts), _UNEVEN_ADVICE, cost=cost)
    return found


def pipeline_bubble(job: JobFacts) -> dict[int, Finding]:
    waits = job.waits
    if waits is None or job.found & {"stage_imbalance", "straggler"}:
        return {}
    found = {}
    for rank in job.paces:
        facts = job.ranks[rank]
        bar = max(facts.config.thresholds.bubble_share * waits.step, LEAST_COST_SECONDS)
        if waits.bubble > facts.bar("pipeline_bubble", bar):
            spec = facts.expectation.spec
            batches = (
                f"Micro-batches a step: {spec.gradient_accumulation}."
                if "gradient_accumulation" in spec.given
                else "The number of micro-batches is not known, so this includes the transfers."
            )
            found[rank] = Finding(
                "pipeline_bubble",
                f"The {job.stage_count} stages are even, and wait for each other. A full pipeline would win "
                f"{_win(waits.bubble, waits.step)}. {batches}",
                "Use more micro-batches a step, fewer stages, or an interleaved schedule.",
                cost=waits.bubble / waits.step,
            )
    return found


def _win(seconds: float, step: float) -> str:
    return f"{seconds / step:.0%} of the time, {duration(seconds)} a step"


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
    if len(ranks) < 2 or not steady or not (habit := recurrence([delay for delay, _ in late], steady)):
        return None, 0.0
    since, least = habit.delays[0].ended_at - habit.seconds, habit.seconds / 2
    struck = Counter(number for delay, number in late if delay.ended_at >= since and delay.seconds >= least)
    if len(struck) < min(len(ranks), RANKS_IN_TURN) or min(struck.values()) < max(struck.values()) / 4:
        return None, 0.0
    # Of each delay, the part that the ranks would still work if they shared it.
    shared = struck.total() / sum(delay.seconds >= least for delay in habit.delays) / len(ranks)
    return habit, habit.share * (1 - shared)


def _spread(facts: RankFacts) -> str:
    slices = facts.steady.slices if facts.steady else []
    tokens = [piece.counts["tokens"] / piece.steps for piece in slices if "tokens" in piece.counts]
    rollouts = [piece.phases["generation"] / piece.steps for piece in slices if "generation" in piece.phases]
    told = ""
    if tokens and max(tokens) > min(tokens):
        told += f" This rank's steps hold from {number(min(tokens))} to {number(max(tokens))} tokens."
    if rollouts and max(rollouts) > min(rollouts):
        told += f" Its generation takes from {duration(min(rollouts))} to {duration(max(rollouts))}."
    return told
