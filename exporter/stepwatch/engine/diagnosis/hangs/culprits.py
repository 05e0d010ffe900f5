"""The ranks that a stuck job waits for."""

from dataclasses import replace
from typing import NamedTuple

from stepwatch.engine.causes import Cause
from stepwatch.engine.diagnosis.facts import JobFacts
from stepwatch.engine.diagnosis.finding import Finding, evidence
from stepwatch.engine.diagnosis.hangs import suspects
from stepwatch.engine.diagnosis.hangs.disagreement import Disagreement, uneven_batches
from stepwatch.engine.diagnosis.hangs.stack_groups import stack_groups, stack_of
from stepwatch.engine.diagnosis.hangs.suspects import Reason
from stepwatch.engine.diagnosis.hangs.wait_graph import Hop, WaitGraph
from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import DeviceProgress, Stack

GROUPS_TOLD = COUNTS_TOLD = CIRCLE_TOLD = 3
MAX_NODE_RANKS = 256
Reached = dict[str, list[tuple[int, list[int]]]]  # by group: counts, each with the ranks that are at it


class Culprit(NamedTuple):
    still_seconds: float
    phase: str | None
    step: int
    stack: Stack
    has_own_stack: bool
    is_waiting: bool | None
    is_silent: bool
    heartbeat_age: float | None  # only on a GPU
    device: DeviceProgress | None
    host_phase: str | None
    host: str | None
    pid: int | None
    worker_pid: int | None


class _Blame(NamedTuple):
    ranks: list[Rank]
    why: Reason | Disagreement | None
    graph: WaitGraph | None = None


def of_disagreement(
    cause: Cause, job: JobFacts, found: Disagreement, ranks: list[Rank], now: float
) -> dict[int, Finding]:
    return _findings(cause, _Blame([job.ranks[n].rank for n in found.odd_ranks], found), ranks, now)


def of_standstill(cause: Cause, job: JobFacts, ranks: list[Rank], now: float) -> dict[int, Finding]:
    """`ranks` are those that stand still."""
    if stopped_ranks := [rank for rank in ranks if rank.is_stopped]:
        return _findings(cause, _Blame(stopped_ranks, "stopped"), ranks, now)
    if all(rank.is_waiting for rank in ranks):
        finished = [facts.rank for facts in job.ranks.values() if facts.rank.status == "finished"]
        if finished and job.is_whole:
            return _of_early_exit(cause, finished, ranks)
        if absent := _absent(job):
            return _of_absence(cause, absent, ranks, now)
        if _joins_alone(job):
            return _of_joining(cause, job, ranks, now)
    stopped = set(ranks)
    if any(facts.rank.status == "running" and facts.rank not in stopped for facts in job.ranks.values()):
        blame = _Blame([rank for rank in ranks if job.is_whole or not rank.is_waiting], "peers_go_on")
    else:
        blame = _traced(job, ranks, now) or _Blame(
            *(suspects.likeliest if job.is_whole else suspects.proven)(ranks, now)
        )
    if not blame.why and len(ranks) > 1:
        are_outside = all(rank.is_waiting is False for rank in ranks)
        blame = _Blame(blame.ranks, "all_outside" if are_outside else "all_stopped")
    return _findings(cause, blame, ranks, now)


def _traced(job: JobFacts, ranks: list[Rank], now: float) -> _Blame | None:
    """A silent rank's counts are stale, so only the weaker clues can weigh it."""
    if suspects.silent_ranks(ranks, now) or not (graph := WaitGraph(ranks)).waits:
        return None
    if roots := graph.roots:
        outside = [rank for rank in roots if rank.is_waiting is False]
        if not outside and (not job.is_whole or any(rank.is_waiting is False for rank in ranks)):
            return None  # the wait goes on where these counts do not show it
        if outside := outside or [rank for rank in roots if not rank.is_waiting]:
            return _Blame(
                outside, "not_waiting" if outside[0].is_waiting is False else "waits_for_nobody", graph
            )
        return _Blame(roots, "all_arrived", graph)
    return _Blame(graph.circle(), "circle", graph) if all(rank.is_waiting for rank in ranks) else None


def _absent(job: JobFacts) -> list[int]:
    """Ranks that a launcher has started beside those that are known, in a job that has yet to make a step."""
    if any(facts.rank.attempt.steps for facts in job.ranks.values()):
        return []
    nodes = {facts.rank.hello.node_ranks for facts in job.ranks.values()}
    expected = {n for node in nodes if node for n in range(node[0], node[0] + min(node[1], MAX_NODE_RANKS))}
    return sorted(expected - job.ranks.keys())


def _joins_alone(job: JobFacts) -> bool:
    """A node on which a launcher has started several ranks may only be ahead of other nodes."""
    ranks = [facts.rank for facts in job.ranks.values()]
    is_alone = len(ranks) == 1 or not any(rank.hello.node_ranks for rank in ranks)
    return is_alone and not job.is_whole and all(rank.is_joining for rank in ranks)


def _of_joining(cause: Cause, job: JobFacts, waiting: list[Rank], now: float) -> dict[int, Finding]:
    first = waiting[0]
    stack, seconds = first.heartbeat.stack or (), first.still_seconds(now)
    figures = evidence("joins_alone", here=len(job.ranks), size=job.world_size, seconds=seconds, stack=stack)
    return {first.number: Finding(cause, figures, stack=stack, stacks=stack_groups(waiting, []))}


def _of_absence(cause: Cause, absent: list[int], waiting: list[Rank], now: float) -> dict[int, Finding]:
    first = min(waiting, key=lambda rank: rank.number)
    figures = evidence(
        "absent_ranks",
        absent=absent,
        waiting=[rank.number for rank in waiting],
        seconds=first.still_seconds(now),
        stack=first.heartbeat.stack or (),
    )
    return {first.number: Finding(cause, figures, stacks=stack_groups(waiting, []), absent_rank=absent[0])}


def _of_early_exit(cause: Cause, finished: list[Rank], waiting: list[Rank]) -> dict[int, Finding]:
    batches = uneven_batches(finished + waiting)
    figures = evidence("early_exit", waiting=[rank.number for rank in waiting], batches=batches)
    return _with_stacks({rank.number: Finding(cause, figures) for rank in finished}, waiting, [])


def _findings(cause: Cause, blame: _Blame, ranks: list[Rank], now: float) -> dict[int, Finding]:
    blamed, silent = set(blame.ranks), suspects.silent_ranks(ranks, now)
    held_up = [rank.number for rank in ranks if rank not in blamed]
    reached = _reached([rank for rank in ranks if rank not in silent])
    shared = {"why": blame.why, "blamed": len(blamed), "held_up": held_up, "reached": reached}
    unplaced = {rank for rank in silent if _may_have_moved_on(rank, now)}
    found = {}
    for place, rank in enumerate(blame.ranks):
        culprit = _culprit(rank, rank in silent, now)
        if rank in unplaced:
            culprit = culprit._replace(stack=())
        figures = evidence("standstill", rank=culprit, hops=_hops(blame, place), **shared)
        found[rank.number] = Finding(cause, figures, stack=culprit.stack)
    return _with_stacks(found, [rank for rank in ranks if rank not in unplaced], blame.ranks)


def _may_have_moved_on(silent: Rank, now: float) -> bool:
    """Its last heartbeat may show a pause that ended just before it froze somewhere else."""
    return silent.alive_until(now) - (silent.heartbeat_at or now) > (silent.heartbeat.still_seconds or 0.0)


def _hops(blame: _Blame, place: int) -> list[Hop]:
    if blame.graph and blame.why == "circle":
        return [blame.graph.first_hop(rank) for rank in blame.ranks[:CIRCLE_TOLD]]
    return blame.graph.path_to(blame.ranks[place]) if blame.graph and place < CIRCLE_TOLD else []


def _with_stacks(found: dict[int, Finding], ranks: list[Rank], culprits: list[Rank]) -> dict[int, Finding]:
    """On one finding only, as they are the same for all."""
    if found:
        found[min(found)] = replace(found[min(found)], stacks=stack_groups(ranks, culprits))
    return found


def _culprit(rank: Rank, is_silent: bool, now: float) -> Culprit:
    beat = rank.heartbeat
    return Culprit(
        still_seconds=rank.still_seconds(now),
        phase=rank.phase,
        step=rank.step_number or rank.attempt.steps,
        stack=stack_of(rank),
        has_own_stack=bool(beat.stack),
        is_waiting=rank.is_waiting,
        is_silent=is_silent,
        heartbeat_age=now - rank.heartbeat_at if rank.gpu and rank.heartbeat_at is not None else None,
        device=beat.device,
        host_phase=beat.phase,
        host=rank.hello.host,
        pid=rank.hello.pid,
        worker_pid=beat.workers[0].pid if beat.workers else None,
    )


def _reached(ranks: list[Rank]) -> Reached:
    """What each device has reached, in the groups where they differ most."""
    groups: dict[str, dict[int, list[int]]] = {}  # the ranks at each count
    for rank in ranks:
        for group in rank.heartbeat.groups or ():
            if group.reached is not None:
                groups.setdefault(group.group, {}).setdefault(group.reached, []).append(rank.number)
    names = sorted(groups, key=lambda name: -len(groups[name]))[:GROUPS_TOLD]
    return {name: sorted(groups[name].items())[:COUNTS_TOLD] for name in names}
