"""A rank is gone, and what it followed."""

from collections.abc import Mapping

from stepwatch.engine.diagnosis.facts import JobFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.diagnosis.hangs.disagreement import disagreement_among, uneven_batches
from stepwatch.engine.diagnosis.hangs.stack_groups import stack_of
from stepwatch.engine.ending import Ending, verdict_of
from stepwatch.engine.state.rank import Rank

NEARLY_FULL, READINGS_AHEAD = 0.05, 2


def lost_ranks(job: JobFacts) -> dict[int, Finding]:
    ended = {number: facts.rank.ending for number, facts in job.all_ranks.items() if facts.rank.ending}
    if not (lost := {number: ending for number, ending in ended.items() if ending.is_fault}):
        return {}
    earlier = (facts.ended_in_hang_of for facts in job.all_ranks.values())
    stuck = next((each for each in (job.hung_rank, *earlier) if each is not None), None)
    cause = verdict_of(list(ended.values()), stuck=stuck).cause
    hung = cause.rank if cause and cause.kind == "stuck" else None
    first = cause.rank if cause and hung is None else None
    culprit = None if first is None else lost.get(first)
    ranks = [facts.rank for facts in job.ranks.values()]
    disagreement = batches = None
    # As the backend fails when ranks disagree.
    if culprit is None or culprit.may_be_echo or culprit.bye.crash == "SIGABRT":
        if (disagreement := disagreement_among(ranks)) and hung is None:
            first = next((number for number in disagreement.odd_ranks if number in lost), first)
        if disagreement or any(rank.status == "finished" for rank in ranks):
            batches = uneven_batches(ranks)
    why = {"hung": hung, "disagreement": disagreement, "batches": batches}
    leader = None if first is None else ended[first]
    return {number: _finding(job.all_ranks[number].rank, each, leader, why) for number, each in lost.items()}


def _finding(rank: Rank, ending: Ending, first: Ending | None, why: Mapping[str, object]) -> Finding:
    stack = ending.bye.stack or (stack_of(rank) if rank.stood_still and not ending.bye.error else ())
    follows = None
    if first and first is not ending and (ending.has_error or first.has_error or ending.at > first.at):
        follows = first.rank
    place = {"phase": rank.phase, "step": rank.step_number or rank.attempt.steps, "stack": stack}
    return Finding(
        "rank_lost",
        evidence(
            "rank_lost", ending=ending, follows=follows, full=_what_was_full(rank, ending), **place, **why
        ),
        is_follower=follows is not None,
        is_after_stop=why["hung"] is not None,
        is_provisional=not ending.has_error,
        began_at=ending.at,
        stack=stack,
    )


def _what_was_full(rank: Rank, ending: Ending) -> tuple[str, float] | None:
    """For a rank that vanished: what its last readings show nearly used up, and the bytes that were left."""
    if ending.has_error:
        return None
    use, host = rank.host, rank.host.latest
    shm_size = (host.shm_bytes or 0.0) + (host.shm_free_bytes or 0.0)
    rooms = (("shm", host.shm_free_bytes, shm_size), ("memory", host.free_bytes, host.limit_bytes))
    for name, free, size in rooms:
        if free is not None and size and free < max(NEARLY_FULL * size, READINGS_AHEAD * use.last_fall[name]):
            return name, free
    return None
