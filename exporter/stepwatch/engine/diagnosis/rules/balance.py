"""No rank is at fault, but the work is divided so that ranks wait."""

import math
from statistics import fmean

from stepwatch.engine.diagnosis.facts import LEAST_COST_SECONDS, JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Cause, Finding
from stepwatch.engine.diagnosis.stages import STANDARD_ERRORS
from stepwatch.status.words import duration, number

LEAST_UNEVEN_SECONDS = 0.02  # a step. The scheduler of a busy host makes ranks take turns by less.
CHANCE = 3  # standard errors of a share, each about the share over the root of the records


def stage_imbalance(job: JobFacts) -> dict[int, Finding]:
    if len(job.stages) < 2 or len(job.stages) < job.stage_count or len(job.paces) < job.world_size:
        return {}
    work = job.stage_work
    most, even = max(work.values()), fmean(work.values())
    step = fmean(pace.work + pace.wait for pace in job.paces.values())
    noise = STANDARD_ERRORS * max(stage.error / math.sqrt(len(stage.ranks)) for stage in job.stages.values())
    found: dict[int, Finding] = {}
    for index, stage in job.stages.items():
        facts = job.ranks[stage.usual]
        bar = max(facts.config.thresholds.imbalance_share * step, LEAST_COST_SECONDS, noise)
        if most - even > facts.bar("stage_imbalance", bar) and work[index] > (most + even) / 2:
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
    if waits is None or not waits.is_shared or job.has_straggler:
        return None
    bar = max(share * waits.step * (1 + CHANCE / math.sqrt(waits.records)), least)
    return waits.turns if waits.turns > facts.bar(cause, bar) else None


def uneven_work(job: JobFacts) -> dict[int, Finding]:
    if job.waits is None or job.waits.turns_phase:
        return {}
    found = {}
    for rank in job.paces:
        facts = job.ranks[rank]
        share = facts.config.thresholds.uneven_share
        if seconds := turns_cost(facts, job, "uneven_work", share, LEAST_UNEVEN_SECONDS):
            job.in_turn.add("uneven_work")
            found[rank] = Finding(
                "uneven_work",
                "The slowest rank changes from step to step, and the others wait for it. "
                f"Even work would win {_win(seconds, job.waits.step)}.{_tokens(facts)}",
                "Give the ranks equal work in each step: group or pack sequences by length, and balance "
                "long documents, rollouts or experts. If the inputs are even, look for busy CPUs.",
                cost=seconds / job.waits.step,
            )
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


def _tokens(facts: RankFacts) -> str:
    slices = facts.steady.slices if facts.steady else []
    tokens = [piece.counts["tokens"] / piece.steps for piece in slices if "tokens" in piece.counts]
    if not tokens or max(tokens) == min(tokens):
        return ""
    return f" This rank's steps hold from {number(min(tokens))} to {number(max(tokens))} tokens."
