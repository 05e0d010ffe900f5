"""A rank is gone, and which of several went first."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stepwatch.engine.diagnosis.facts import JobFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.diagnosis.hangs.disagreement import disagreement_among, uneven_batches
from stepwatch.engine.diagnosis.hangs.stack_groups import stack_of
from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import Bye, Stack

# The daemon reads each socket in turn, so it may see ends that are close together in the wrong order.
OWN_ERROR_LEAD_SECONDS = 1.0
ECHO_LAG_SECONDS = 5.0


class Ending(NamedTuple):
    bye: Bye
    told_of_error: bool
    had_cuda_error: bool
    had_bus_error: bool
    phase: str | None
    step: int
    stack: Stack


def lost_ranks(job: JobFacts) -> dict[int, Finding]:
    lost = [facts for facts in job.all_ranks.values() if facts.rank.status == "lost"]
    if not lost:
        return {}
    first = first_to_fail(facts.rank for facts in lost)
    ranks = [facts.rank for facts in job.ranks.values()]
    disagreement = batches = None
    if first.may_echo_a_peer or first.bye.crash == "SIGABRT":  # as the backend fails when ranks disagree
        if disagreement := disagreement_among(ranks):
            odd_ranks = (job.ranks[number].rank for number in disagreement.odd_ranks)
            first = next((rank for rank in odd_ranks if rank.status == "lost"), first)
        if disagreement or any(rank.status == "finished" for rank in ranks):
            batches = uneven_batches(ranks)
    hung, why = job.hung_rank, {"disagreement": disagreement, "batches": batches}
    return {
        facts.rank.number: _finding(facts.rank, first, facts.ended_in_hang_of if hung is None else hung, why)
        for facts in lost
    }


def first_to_fail(lost: Iterable[Rank]) -> Rank:
    return min(lost, key=_likely_end)


def _likely_end(rank: Rank) -> float:
    if not rank.told_of_error:
        return rank.changed_at
    return rank.changed_at + (ECHO_LAG_SECONDS if rank.may_echo_a_peer else -OWN_ERROR_LEAD_SECONDS)


def _finding(rank: Rank, first: Rank, hung: int | None, why: Mapping[str, object]) -> Finding:
    """`why` the first rank failed is told of its followers too."""
    stack = rank.bye.stack or (stack_of(rank) if rank.stood_still and not rank.bye.error else ())
    step = rank.step_number or rank.attempt.steps
    ending = Ending(
        rank.bye, rank.told_of_error, rank.had_cuda_error, rank.had_bus_error, rank.phase, step, stack
    )
    is_later = rank.told_of_error or first.told_of_error or rank.changed_at > first.changed_at
    is_follower = hung is None and rank is not first and is_later
    told = why if is_follower or rank is first else {}
    return Finding(
        "rank_lost",
        evidence(
            "rank_lost", ending=ending, hung=hung, follows=first.number if is_follower else None, **told
        ),
        is_follower=is_follower,
        is_provisional=not rank.told_of_error,
        began_at=rank.changed_at,
        stack=stack,
    )
