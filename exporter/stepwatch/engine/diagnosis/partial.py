"""What one node can say of a job that spans several, for Prometheus to put together. Seconds are a step's.

The last rank to arrive is mostly on another node, so the floor of the waits is known only within bounds.
Each figure takes the bound that makes it smaller.
"""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from stepwatch.engine.causes import Cause
from stepwatch.engine.diagnosis.analysis.delays import Recurrence, recurrence
from stepwatch.engine.diagnosis.analysis.steady import Steady, quantile
from stepwatch.engine.diagnosis.analysis.waits import MERGED_STEPS, WorkVariance, bubble_in, expected_turns
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.rules.balance import CHANCE
from stepwatch.model.job import JobSpec

STRAY_WINDOWS = 5  # for which a delay that does not recur counts against blaming another rank


class Waiting(NamedTuple):
    """What a stage's ranks on this node wait for, at the least."""

    turns: float
    turns_cause: Cause
    bubble: float
    transfer: float


class StagePart(NamedTuple):
    waiting: Waiting
    recurring_delays: int  # of its ranks that are often late
    stray_delays: int  # of the others


class RankPart(NamedTuple):
    work_stddev: float  # against its peers'
    model_work: float | None  # only in a pipeline
    late_share: float | None  # of the time, if it is often late
    stage: StagePart


def parts_of(job: JobFacts) -> Iterator[tuple[int, RankPart]]:
    """By rank."""
    for stage in job.stages.values():
        steadies = {number: steady for number in stage.ranks if (steady := job.ranks[number].steady)}
        variances = [WorkVariance.of(steady) for steady in steadies.values()]
        recurring = {
            n: delay for n, steady in steadies.items() if (delay := _recurring_delay(job.ranks[n], steady))
        }
        spec = job.ranks[stage.usual].expectation.spec
        part = StagePart(
            _waiting(list(steadies.values()), variances, spec, job.stage_count),
            sum(len(delay.delays) for delay in recurring.values()),
            sum(_recent_delays(job.ranks[number]) for number in steadies if number not in recurring),
        )
        for number, variance in zip(steadies, variances, strict=True):
            model_work = job.model_work(job.ranks[number]) if job.stage_count > 1 else None
            late_share = recurring[number].share if number in recurring else None
            yield number, RankPart(math.sqrt(variance.work), model_work, late_share, part)


def _recurring_delay(facts: RankFacts, steady: Steady) -> Recurrence | None:
    delay = recurrence(facts.history.delays.kept, steady)
    return delay if delay and delay.share > facts.config.thresholds.straggler / 2 else None


def _recent_delays(facts: RankFacts) -> int:
    since = facts.now - STRAY_WINDOWS * facts.config.window_seconds
    return sum(delay.ended_at >= since for delay in facts.history.delays.kept)


def _waiting(ranks: list[Steady], variances: list[WorkVariance], spec: JobSpec, stages: int) -> Waiting:
    count = max(len(ranks), spec.world_size // stages)  # on all nodes
    in_view = len(ranks) / count
    wait, variance = fmean(each.wait for each in variances), fmean(each.work for each in variances)
    records = sum(each.records for each in variances)
    newest_first = ([piece.least_wait for piece in reversed(steady.slices)] for steady in ranks)
    floors = list(map(min, zip(*newest_first, strict=False)))
    # The job's median floor is no higher than this node's, which has the last rank in its share of the steps.
    high_floor, low_floor = quantile(floors, 0.5), quantile(floors, 0.5 * in_view)
    expected = expected_turns(variance, count // spec.tensor_parallel)
    most = wait - low_floor
    if sum(steady.steps for steady in ranks) > MERGED_STEPS * records:
        most = max(most, expected)
    most = max(0.0, min(most, math.sqrt(variance * (count - 1)), wait))
    recurs = fmean(each.usual_wait for each in variances) - low_floor >= (wait - low_floor) / 3
    turns = min(most, max(wait - high_floor, expected)) if recurs else 0.0
    turns /= 1 + CHANCE / math.sqrt(records / in_view)
    rest = wait - most if stages == 1 else min(wait - most, high_floor)  # without another stage's stalls
    step = fmean(steady.seconds / steady.steps for steady in ranks)
    bubble = bubble_in(rest, step, spec, stages)
    cause: Cause = "uneven_work"
    if fmean(each.data for each in variances) > variance / 2:
        cause, turns = "input_bound", turns + fmean(steady.phases.get("data", 0.0) for steady in ranks)
    elif fmean(each.gc for each in variances) > variance / 2:
        cause, turns = "gc_pauses", turns + fmean(steady.phases.get("gc", 0.0) for steady in ranks)
    elif bubble < step:  # a longer batch also takes longer to fill and drain its pipeline
        turns *= step / (step - bubble)
    return Waiting(turns, cause, bubble, rest - bubble)
