"""The GPU has nothing to do inside forward, backward or the optimizer."""

from stepwatch.engine.diagnosis.analysis.steady import Cost
from stepwatch.engine.diagnosis.facts import RankFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.diagnosis.slow_lines import greatest
from stepwatch.wire.fields import IDLE
from stepwatch.wire.frames import RUNTIME, origin_of
from stepwatch.wire.limits import SYNC

OF_THE_IDLENESS = 0.3  # that syncs, or one function, must account for to be named


def host_bound(facts: RankFacts) -> Finding | None:
    """No step is too short for it: the shortest are those that the host holds up most."""
    steady, lines = facts.steady, facts.rank.lines
    if steady is None or IDLE["forward"] not in facts.rank.attempt.counts:
        return None
    phases = [phase for phase in IDLE if phase != "optimizer" or "optimizer_bound" not in facts.found]
    each = [sum(map(piece.idle_in, phases)) for piece in steady.slices]
    share, bar = sum(each) / steady.seconds, facts.bar("host_bound", facts.config.thresholds.idle_share)
    worst = steady.slices[each.index(max(each))]  # one hiccup is not a pattern
    if share <= bar or sum(each) - max(each) < bar * (steady.seconds - worst.training_seconds):
        return None
    cost = Cost(share, sum(each) / steady.steps)
    phase = max(phases, key=lambda phase: sum(piece.idle_in(phase) for piece in steady.slices))
    if lines.debugging:
        figures = evidence("debugging", cost=cost, phase=phase, switches=sorted(lines.debugging))
        return Finding("host_bound", figures, cost=share, gain=share)
    waits = lines.shares([SYNC])
    if (sync := greatest(lines, waits, 0.0)) and (waited := sum(waits.values())) > OF_THE_IDLENESS * share:
        # With no sync the host would do its work while the GPU does, so the shorter of the two is won.
        gain, stack = min(waited, share), lines.functions[sync].stack
        figures = evidence("costly_sync", cost=cost, phase=phase, stack=stack, gain=gain, habits=facts.habits)
        return Finding("host_bound", figures, cost=share, gain=gain, stack=stack)
    busiest = greatest(lines, lines.shares(phases), OF_THE_IDLENESS * share)
    stack = lines.functions[busiest].stack if busiest and origin_of(busiest[1]) != RUNTIME else ()
    figures = evidence("slow_launches", cost=cost, phase=phase, stack=stack, habits=facts.habits)
    return Finding("host_bound", figures, cost=share, gain=share, stack=stack)
