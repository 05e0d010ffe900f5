"""Adds to a finding about lost time the function where that time goes."""

from collections.abc import Mapping
from dataclasses import replace

from stepwatch.engine.diagnosis import wording
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Cause, Finding
from stepwatch.engine.state.step_totals import BETWEEN_STEPS
from stepwatch.engine.state.time_by_line import WORKER, Function, TimeByLine
from stepwatch.wire.frames import RUNTIME, origin_of

LEAST_SAMPLED_SECONDS = 0.6  # some three samples
OF_THE_COST = 0.3  # that one function must account for
CAUSES: tuple[Cause, ...] = ("input_bound", "untracked_time", "straggler", "slowdown")


def name_lines(job: JobFacts) -> None:
    for facts in job.ranks.values():
        for cause in CAUSES:
            if (finding := facts.found.get(cause)) and facts.rank.lines.seconds:
                facts.found[cause] = _with_line(finding, facts, job)


def _with_line(finding: Finding, facts: RankFacts, job: JobFacts) -> Finding:
    lines = facts.rank.lines
    if finding.cause in ("input_bound", "untracked_time"):
        phase = "data" if finding.cause == "input_bound" else "other"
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
    if (function := _greatest(lines, extra, least)) is None:
        return finding
    stack, share = lines.functions[function].stack, lines.shares()[function]
    sentence = f"{share:.0%} of its time is in {wording.function(stack)}."
    if function[0] == "data" and lines.worker_seconds > lines.functions[function].seconds / 2:
        in_workers = lines.shares([WORKER])
        if (function := _greatest(lines, in_workers, OF_THE_COST)) is None:
            return finding
        stack = lines.functions[function].stack
        sentence = (
            f"Its loader workers spend {in_workers[function]:.0%} of their time in {wording.function(stack)}."
        )
    elif origin_of(function[1]) == RUNTIME:
        return finding
    return replace(finding, evidence=f"{finding.evidence} {sentence}", stack=stack)


def _greatest(lines: TimeByLine, shares: Mapping[Function, float], least: float) -> Function | None:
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
