"""Ranks wait for one of their own, or for the network."""

import math
from collections.abc import Mapping
from statistics import fmean

from stepwatch.engine.diagnosis.analysis.delays import Recurrence, recurrence
from stepwatch.engine.diagnosis.analysis.pace import Pace
from stepwatch.engine.diagnosis.analysis.stages import STANDARD_ERRORS, Stage
from stepwatch.engine.diagnosis.analysis.steady import Cost
from stepwatch.engine.diagnosis.facts import LEAST_COST_SECONDS, JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.scores import bus_bandwidths
from stepwatch.engine.state.step_totals import StepTotals

NEAR_THE_WORST = 0.5  # of its excess
BESIDE_A_WORSE = 2  # times the bar, for a rank that is not near the worst
AMONG_UNEVEN = 1.5  # times the standard errors, as some rank always draws several long steps
BY_CHANCE = 0.005  # that delays which strike any rank would all have struck the same few
OF_THE_SUSPECTS = 0.25  # the most that their peers may be delayed
_IN_TURN = frozenset({"uneven_work", "input_bound", "gc_pauses"})
_OWN_CAUSES: dict[object, str | None] = {"data": "input_bound", "gc": "gc_pauses"}  # by phase


def stragglers(job: JobFacts) -> dict[int, Finding]:
    """The newest steps show a change soonest, the window a frequent delay, and the history a rare one."""
    spans = [(job.paces, job.stages)]
    if not job.is_uneven:  # or each rank would be named in its turn
        spans.insert(0, (job.latest_paces, job.stages_by(job.latest_paces)))
    for paces, stages in spans:
        busiest = max((paces[stage.usual].work for stage in stages.values()), default=0.0)
        if found := {n: f for s in stages.values() for n, f in _slow(job, paces, s, busiest).items()}:
            return found
    return {n: f for stage in job.stages.values() for n, f in _often_late(job, stage).items()}


def communication_bound(job: JobFacts) -> dict[int, Finding]:
    if job.waits is None:
        return {}
    most = job.waits.transfer
    if job.stage_count == 1:  # the newest steps may wait longer than the window's
        most = max(most, fmean(pace.wait for pace in job.latest_paces.values()) - job.waits.turns)
    return _communication_bound(job, job.latest_paces, most) or _communication_bound(job, job.paces, most)


def _slow(job: JobFacts, paces: Mapping[int, Pace], stage: Stage, busiest: float) -> dict[int, Finding]:
    """The ranks whose extra work the others' wait matches. Only fixing them all wins the whole cost.

    `busiest` is the usual work of the heaviest stage. A rank that is done before that holds nobody up.
    """
    usual = paces[stage.usual]
    worst_excess = max(paces[number].work for number in stage.ranks) - usual.work
    errors = STANDARD_ERRORS * (AMONG_UNEVEN if job.is_uneven else 1)
    slow = []
    for number in stage.ranks:
        facts, pace = job.ranks[number], paces[number]
        excess = pace.work - usual.work
        bar = max(
            facts.config.thresholds.straggler * usual.work,
            LEAST_COST_SECONDS,
            errors * math.hypot(max(pace.work_error, stage.error), max(usual.work_error, stage.error)),
        )
        bar = max(bar, min(NEAR_THE_WORST * worst_excess, BESIDE_A_WORSE * bar))
        is_waited_for = usual.wait - pace.wait >= excess / 2 and pace.work - busiest >= excess / 4
        # A rank that waits long itself may be waiting for a slower one on another node.
        is_last = len(paces) >= job.world_size or pace.wait < excess / 2
        if excess > facts.bar("straggler", bar) and is_waited_for and is_last:
            slow.append(number)
    if not slow:
        return {}
    found = {}
    cost = max((paces[n].work - busiest) / (paces[n].work + paces[n].wait) for n in slow)
    for number in slow:
        work = paces[number].work
        why = _why_slow(job.ranks[number], job.ranks[stage.usual], work - usual.work)
        figures = evidence(
            "straggler", work=(usual.work, work), peer=stage.usual, slow=slow, share=cost, **why
        )
        same = "throttled" if why["throttle"] is not None else None
        same = _OWN_CAUSES.get(why["phase"], same)
        found[number] = Finding("straggler", figures, cost=cost, gain=cost, same_change_as=same)
    return found


def _often_late(job: JobFacts, stage: Stage) -> dict[int, Finding]:
    """Ranks whose delays recur, while their peers have too few for that to be chance."""
    ranks = [job.ranks[number] for number in stage.ranks]
    recurring = {
        facts.rank.number: own
        for facts in ranks
        if facts.steady
        and (own := recurrence(facts.history.delays.kept, facts.steady))
        and own.share > facts.bar("straggler", facts.config.thresholds.straggler) / 2
    }
    if not 0 < len(recurring) < len(ranks):
        return {}
    delays = [delay for own in recurring.values() for delay in own.delays]
    first = job.ranks[next(iter(recurring))]
    if not (together := first.steady and recurrence(delays, first.steady)):
        return {}
    # Only one stage may have a loader. Other delays could have struck any rank of the job.
    fields = [ranks] if any(d.phase == "data" for d in delays) else [ranks, list(job.ranks.values())]
    if all(_may_be_chance(recurring, together, field) for field in fields):
        return {}
    if together.share <= first.bar("straggler", first.config.thresholds.straggler):
        return {}
    found = {}
    for number, own in recurring.items():
        phase = max(own.delays, key=lambda delay: delay.seconds).phase
        figures = evidence("often_late", phase=phase, delay=own, habits=job.ranks[number].habits)
        same = _OWN_CAUSES.get(phase)
        found[number] = own.dated(
            Finding("straggler", figures, cost=own.share, gain=own.share, same_change_as=same)
        )
    return found


def _may_be_chance(recurring: Mapping[int, Recurrence], together: Recurrence, field: list[RankFacts]) -> bool:
    """Whether delays that strike any rank of the field could have struck those so often."""
    delays = [delay for own in recurring.values() for delay in own.delays]
    since, least = min(delays).ended_at, min(own.seconds for own in recurring.values()) / 2
    if any(facts.held.keys() & _IN_TURN for facts in field if facts.rank.number not in recurring):
        since = -math.inf  # among ranks that take turns, one will have a run of bad luck
    others = sum(
        delay.ended_at >= since and delay.seconds >= least
        for facts in field
        if facts.rank.number not in recurring
        for delay in facts.history.delays.kept
    )
    count = sum(delay.seconds >= least for delay in delays)
    if others > OF_THE_SUSPECTS * count:
        return True
    # Ranks that are late in the same steps, as those that share a batch are, count as one.
    at_once = sum(delay.ended_at >= together.delays[0].ended_at for delay in delays) / len(together.delays)
    group = min(len(recurring), max(1, round(at_once)))
    count, others = count // group, others // group
    ways = math.comb(len(field) // group, len(recurring) // group) * math.comb(count + others, others)
    return math.log(ways) + count * math.log(len(recurring) / len(field)) > math.log(BY_CHANCE)


def _communication_bound(job: JobFacts, paces: Mapping[int, Pace], most: float) -> dict[int, Finding]:
    """Even the last rank to arrive waits. Only a daemon that sees every rank can know that."""
    least_waits = [pace.least_wait for pace in paces.values() if pace.least_wait is not None]
    if len(least_waits) < max(job.world_size, len(job.ranks), 1):
        return {}
    transfer, found = min(most, *least_waits), {}
    spans_nodes = len({facts.rank.hello.host for facts in job.ranks.values()}) > 1
    for number, pace in paces.items():
        facts, share = job.ranks[number], transfer / (pace.work + pace.wait or math.inf)
        bar = facts.bar("communication_bound", facts.config.thresholds.communication_share)
        if share > bar and transfer > facts.bar("communication_bound", LEAST_COST_SECONDS):
            busiest = _busiest_collective(facts)
            figures = evidence(
                "communication_bound",
                cost=Cost(share, transfer),
                busiest=busiest,
                spec=facts.expectation.spec,
                spans_nodes=spans_nodes,
                has_room=facts.habits.has_room,
            )
            # Twice the work for each exchange halves the exchanges.
            found[number] = Finding("communication_bound", figures, cost=share, gain=share / 2)
    return found


def _why_slow(facts: RankFacts, peer: RankFacts, excess: float) -> dict[str, object]:
    own, others = (each.latest.phases if each.latest else {} for each in (facts, peer))
    extra = {phase: seconds - others.get(phase, 0.0) for phase, seconds in own.items()}
    extra.pop("communication", None)
    phase = max(extra, key=extra.__getitem__, default="other")
    longer = extra.get(phase, 0.0)
    tokens, usual_tokens = _tokens_a_step(facts), _tokens_a_step(peer)
    has_more = tokens and usual_tokens and tokens > (1 + facts.config.thresholds.straggler) * usual_tokens
    return {
        "phase": phase if longer >= excess / 2 else None,
        "longer": longer,
        "habits": facts.habits,
        "throttle": facts.gpu.throttle.reasons if facts.gpu and facts.gpu.throttle else None,
        "tokens": (usual_tokens, tokens) if has_more else None,
    }


def _tokens_a_step(facts: RankFacts) -> float:
    latest = facts.latest
    return sum(piece.counts.get("tokens", 0) for piece in latest.slices) / latest.steps if latest else 0.0


def _busiest_collective(facts: RankFacts) -> tuple[str, float] | None:
    """With its bus bandwidth."""
    total = StepTotals.of(facts.latest.slices if facts.latest else ())
    bandwidths = bus_bandwidths(total)
    if not bandwidths:
        return None
    op = max(bandwidths, key=lambda op: total.operations[op]["seconds"])
    return op, bandwidths[op]
