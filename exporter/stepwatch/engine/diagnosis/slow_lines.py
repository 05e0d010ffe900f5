"""Adds to a finding about lost time the function where that time goes."""

from collections.abc import Mapping
from dataclasses import replace

from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Evidence, Finding, HotLine
from stepwatch.engine.state.step_totals import BETWEEN_STEPS
from stepwatch.engine.state.time_by_line import Function, TimeByLine
from stepwatch.wire.frames import RUNTIME, origin_of
from stepwatch.wire.limits import WORKER

LEAST_SAMPLED_SECONDS = 0.6  # some three samples
OF_THE_COST = 0.3  # that one function must account for
_PHASES = {"input_bound": "data", "untracked_time": "other"}


def with_hot_line(finding: Finding, facts: RankFacts, job: JobFacts) -> Finding:
    lines = facts.rank.lines
    if not lines.seconds or finding.cause not in (*_PHASES, "straggler", "slowdown"):
        return finding
    if phase := _PHASES.get(finding.cause):
        extra = lines.shares([phase])
        least = OF_THE_COST * sum(extra.values())
    else:
        usual = _of_peers(facts, job) if finding.cause == "straggler" else facts.history.usual_lines
        if usual is None:
            return finding
        # In a step that has grown, all that is unchanged takes a smaller share.
        scale = 1.0 if finding.cause == "straggler" else 1 - finding.cost
        shares = lines.shares().items()
        extra = {
            key: share - scale * usual.get(key, 0.0) for key, share in shares if key[0] not in BETWEEN_STEPS
        }
        least = OF_THE_COST * finding.cost
    if (function := greatest(lines, extra, least)) is None:
        return finding
    if function[0] == "data" and lines.worker_seconds > lines.functions[function].seconds / 2:
        in_workers = lines.shares([WORKER])
        if (function := greatest(lines, in_workers, OF_THE_COST)) is None:
            return finding
        line = HotLine(in_workers[function], in_workers=True)
    elif origin_of(function[1]) == RUNTIME:
        return finding
    else:
        line = HotLine(lines.shares()[function], in_workers=False)
    stack, (kind, figures) = lines.functions[function].stack, finding.evidence
    if "stack" in figures:  # its advice names the line
        finding = replace(finding, evidence=Evidence(kind, {**figures, "stack": stack}))
    return replace(finding, hot_line=line, stack=stack)


def greatest(lines: TimeByLine, shares: Mapping[Function, float], least: float) -> Function | None:
    function = max(shares, key=shares.__getitem__, default=None)
    if (
        function is None
        or shares[function] < least
        or lines.functions[function].seconds < LEAST_SAMPLED_SECONDS
    ):
        return None
    return function


def _of_peers(facts: RankFacts, job: JobFacts) -> Mapping[Function, float] | None:
    stage = job.stages.get(job.stage_numbers[facts.rank.number] or 0)
    usual = job.ranks[stage.usual].rank.lines if stage else None
    return usual.shares() if usual and usual.seconds else None
