"""A job has stopped: `stall` says so soon, and becomes `hang`."""

from collections.abc import Sequence
from dataclasses import replace

from stepwatch.engine.causes import Cause
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.diagnosis.hangs import culprits, standstill
from stepwatch.engine.diagnosis.hangs.disagreement import disagreement_among
from stepwatch.engine.ending import Ending


def hangs(job: JobFacts) -> dict[int, Finding]:
    if _has_lost_a_rank(job):
        return _timed_out(job)  # or else that rank is the cause
    overdue = [facts for facts in job.standing if facts.still_seconds > standstill.plain_hang_limit(facts)]
    return _deadlock("hang", job, overdue) or _standstill("hang", job, [job.ranks[n] for n in job.stalled])


def stalls(job: JobFacts) -> dict[int, Finding]:
    if not job.standing or _has_lost_a_rank(job):
        return {}
    if job.standing[0].config.hang_after_seconds <= job.standing[0].config.stall_after_seconds:
        return {}
    if all(facts.rank.heartbeat_at is None for facts in job.ranks.values()):
        return {}  # such a trainer cannot say that it is saving or evaluating
    if deadlock := _deadlock("stall", job, job.standing):
        return _certain(deadlock)
    stalled = {f.rank.number: f for f in job.standing if f.still_seconds > standstill.stall_limit(f)}
    if not stalled or standstill.is_excused(job, stalled, standstill.least_limit(job.standing[0])):
        return {}
    found = _standstill("stall", job, list(stalled.values()))
    blamed = [
        stalled[n]
        for n in found
        if n in stalled and not stalled[n].rank.is_joining and found[n].absent_rank is None
    ]
    holds_up_others = len(blamed) < len(stalled)
    if any(standstill.is_starting_slowly(facts, holds_up_others) for facts in blamed):
        return {}
    return {} if standstill.is_usual_pause(job, blamed) else _certain(found)


def _has_lost_a_rank(job: JobFacts) -> bool:
    return any(facts.rank.status in ("lost", "terminated") for facts in job.ranks.values())


def _deadlock(cause: Cause, job: JobFacts, overdue: Sequence[RankFacts]) -> dict[int, Finding]:
    """It is proof, so no phase and no usual pause excuses it."""
    if not any(facts.rank.is_waiting is not False for facts in overdue):
        return {}
    found = disagreement_among(facts.rank for facts in job.ranks.values())
    standing = [facts.rank for facts in job.standing]
    return culprits.of_disagreement(cause, job, found, standing, overdue[0].now) if found else {}


def _standstill(cause: Cause, job: JobFacts, stalled: list[RankFacts]) -> dict[int, Finding]:
    if not stalled:
        return {}
    ranks = sorted((facts.rank for facts in stalled), key=lambda rank: rank.number)
    return culprits.of_standstill(cause, job, ranks, max(facts.now for facts in stalled))


def _timed_out(job: JobFacts) -> dict[int, Finding]:
    """A wait that a collective's timeout has ended was a hang, however short."""
    endings = [facts.rank.ending for facts in job.ranks.values()]
    lost = [each for each in endings if each and each.is_fault]
    if not any(each.has_timed_out for each in lost) or not all(_may_follow(each, lost) for each in lost):
        return {}
    if not any(facts.is_training for facts in job.ranks.values()):
        return {}  # it has had its last verdict
    ranks = [facts.rank for facts in job.ranks.values() if facts.rank.status != "finished"]
    now = max(facts.now for facts in job.ranks.values())
    if disagreement := disagreement_among(facts.rank for facts in job.ranks.values()):
        found = culprits.of_disagreement("hang", job, disagreement, ranks, now)
    else:
        found = culprits.of_standstill("hang", job, ranks, now)
    return _certain(found)


def _may_follow(ending: Ending, lost: list[Ending]) -> bool:
    """Whether a timeout can explain this end, which for a rank that vanished must have come first."""
    if ending.has_error:
        return ending.may_be_echo
    return any(each.has_timed_out and each.at <= ending.at for each in lost)


def _certain(found: dict[int, Finding]) -> dict[int, Finding]:
    return {number: replace(finding, is_certain=True) for number, finding in found.items()}
