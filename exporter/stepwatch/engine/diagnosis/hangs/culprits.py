"""The ranks that a stuck job waits for, and the words for it."""

from dataclasses import replace
from typing import NamedTuple

from stepwatch.engine.diagnosis import wording
from stepwatch.engine.diagnosis.facts import JobFacts
from stepwatch.engine.diagnosis.finding import Cause, Finding
from stepwatch.engine.diagnosis.hangs import suspects
from stepwatch.engine.diagnosis.hangs.disagreement import UNEVEN_ADVICE, Disagreement, uneven_batches
from stepwatch.engine.diagnosis.hangs.stack_groups import stack_groups, stack_of
from stepwatch.engine.diagnosis.hangs.wait_graph import WaitGraph
from stepwatch.engine.state.rank import Rank
from stepwatch.views.words import counted, duration, rank_list

GROUPS_TOLD = COUNTS_TOLD = CIRCLE_TOLD = 3
MAX_NODE_RANKS = 256
_LINE_ADVICE = (
    "See what that line waits for, such as storage, a lock or another process. "
    "If it does not go on, restart from a checkpoint."
)
_DEVICE_ADVICE = (
    "Look in dmesg for an XID, and for a kernel that does not end, then restart from a checkpoint."
)
_NETWORK_ADVICE = "Check the network, and that every rank issues the same collectives in the same order."
_STOPPED_ADVICE = "Let it go on with `kill -CONT`, or detach the debugger."
_ORDER_ADVICE = "Make every rank use its process groups, sends and receives in one order."


class _Blame(NamedTuple):
    ranks: list[Rank]
    why: str
    advice: str | None = None  # or else it follows from each rank's state
    graph: WaitGraph | None = None


def of_disagreement(cause: Cause, found: Disagreement, ranks: list[Rank], now: float) -> dict[int, Finding]:
    why = f"{found.evidence} {uneven_batches(rank for side in found.sides for rank in side.ranks)}"
    return _findings(cause, _Blame(found.odd_ranks, why.strip(), found.advice), ranks, now)


def of_standstill(cause: Cause, job: JobFacts, ranks: list[Rank], now: float) -> dict[int, Finding]:
    """`ranks` are those that stand still."""
    if stopped_ranks := [rank for rank in ranks if rank.is_stopped]:
        why = "Its process is stopped, as by SIGSTOP or a debugger, while others of the job run."
        return _findings(cause, _Blame(stopped_ranks, why, _STOPPED_ADVICE), ranks, now)
    if all(rank.is_waiting for rank in ranks):
        finished = [facts.rank for facts in job.ranks.values() if facts.rank.status == "finished"]
        if finished and job.is_whole:
            return _of_early_exit(cause, finished, ranks)
        if absent := _absent(job):
            return _of_absence(cause, absent, ranks, now)
    stopped = set(ranks)
    if any(facts.rank.status == "running" and facts.rank not in stopped for facts in job.ranks.values()):
        blame = _Blame([rank for rank in ranks if job.is_whole or not rank.is_waiting], "Its peers go on.")
    else:
        blame = _traced(job, ranks, now) or _Blame(
            *(suspects.likeliest if job.is_whole else suspects.proven)(ranks, now)
        )
    if not blame.why and len(ranks) > 1:
        are_outside = all(rank.is_waiting is False for rank in ranks)
        blame = _Blame(
            blame.ranks, "No rank stands out: all have stopped.", None if are_outside else _NETWORK_ADVICE
        )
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
                outside,
                "It is not inside a collective."
                if outside[0].is_waiting is False
                else "It waits for nobody.",
                graph=graph,
            )
        return _Blame(roots, "It is in a call that all its peers have come to.", _NETWORK_ADVICE, graph)
    if not all(rank.is_waiting for rank in ranks):
        return None
    circle = graph.circle()
    steps = [
        graph.in_words(rank, wait := graph.waits[rank][0], wait.missing[0]) for rank in circle[:CIRCLE_TOLD]
    ]
    return _Blame(
        circle, f"{counted(len(circle), 'rank')} wait for each other: {'; '.join(steps)}.", _ORDER_ADVICE
    )


def _absent(job: JobFacts) -> list[int]:
    """Ranks that a launcher has started beside those that are known, in a job that has yet to make a step."""
    if any(facts.rank.attempt.steps for facts in job.ranks.values()):
        return []
    nodes = {facts.rank.hello.node_ranks for facts in job.ranks.values()}
    expected = {n for node in nodes if node for n in range(node[0], node[0] + min(node[1], MAX_NODE_RANKS))}
    return sorted(expected - job.ranks.keys())


def _of_absence(cause: Cause, absent: list[int], waiting: list[Rank], now: float) -> dict[int, Finding]:
    first = min(waiting, key=lambda rank: rank.number)
    stack = first.heartbeat.stack
    evidence = (
        f"{rank_list(absent).capitalize()} never joined the job. That has held up "
        f"{wording.ranks(rank.number for rank in waiting)} for {duration(first.still_seconds(now))}"
        f"{wording.where(stack or ())}."
    )
    advice = "It has yet to call init_process_group. Read its log, or take its stack with `py-spy dump`."
    return {
        first.number: Finding(
            cause, evidence, advice, stacks=stack_groups(waiting, []), absent_rank=absent[0]
        )
    }


def _of_early_exit(cause: Cause, finished: list[Rank], waiting: list[Rank]) -> dict[int, Finding]:
    evidence = f"It has exited, while {wording.ranks(r.number for r in waiting)} still wait in a collective."
    advice = "Give every rank the same number of batches, and the same reasons to stop."
    if uneven := uneven_batches(finished + waiting):
        evidence, advice = f"{evidence} {uneven}", UNEVEN_ADVICE
    found = {rank.number: Finding(cause, evidence, advice) for rank in finished}
    return _with_stacks(found, waiting, [])


def _findings(cause: Cause, blame: _Blame, ranks: list[Rank], now: float) -> dict[int, Finding]:
    blamed = set(blame.ranks)
    held_up = [rank.number for rank in ranks if rank not in blamed]
    holds_up = f"It holds up {wording.ranks(held_up)}." if held_up else ""
    silent = suspects.silent_ranks(ranks, now)
    reached = _reached([rank for rank in ranks if rank not in silent])
    found = {}
    for place, rank in enumerate(blame.ranks):
        stack, still = stack_of(rank), duration(rank.still_seconds(now))
        sentences = (
            f"No progress for {still}{wording.place(rank)}{wording.where(stack)}.",
            blame.why,
            blame.graph.path_to(rank) if blame.graph and place < CIRCLE_TOLD else "",
            holds_up,
            _silence(rank, now) if rank in silent else _device_state(rank),
            reached,
            _process(rank),
        )
        advice = blame.advice or _advice(rank, rank in silent)
        found[rank.number] = Finding(cause, " ".join(filter(None, sentences)), advice, stack=stack)
    return _with_stacks(found, ranks, blame.ranks)


def _with_stacks(found: dict[int, Finding], ranks: list[Rank], culprits: list[Rank]) -> dict[int, Finding]:
    """On one finding only, as they are the same for all."""
    if found:
        found[min(found)] = replace(found[min(found)], stacks=stack_groups(ranks, culprits))
    return found


def _advice(rank: Rank, is_silent: bool) -> str:
    if not is_silent and _is_device_stuck(rank):
        return _DEVICE_ADVICE
    if rank.heartbeat.stack and not is_silent:
        return _LINE_ADVICE
    pid, host = rank.hello.pid, rank.hello.host
    command = f"`py-spy dump --native --pid {pid}`{f' on {host}' if host else ''}" if pid else "`py-spy dump`"
    return f"Take its stack with {command}, check its GPU and storage, then restart from a checkpoint."


def _process(rank: Rank) -> str:
    hello, workers = rank.hello, rank.heartbeat.workers
    if not hello.pid:
        return ""
    worker = f", and waits for loader worker {workers[0].pid}" if workers and workers[0].pid else ""
    return f"It is process {hello.pid}{f' on {hello.host}' if hello.host else ''}{worker}."


def _silence(rank: Rank, now: float) -> str:
    if not rank.gpu or rank.heartbeat_at is None:
        return ""
    return f"Its last heartbeat is {duration(now - rank.heartbeat_at)} old, so its GPU's state is unknown."


def _is_device_stuck(rank: Rank) -> bool:
    return bool(rank.heartbeat.device and rank.heartbeat.device.busy and rank.is_waiting is False)


def _device_state(rank: Rank) -> str:
    device, host_phase = rank.heartbeat.device, rank.heartbeat.phase
    if device is None or device.busy is None:
        return ""
    in_host_phase = f" in {host_phase}" if host_phase else ""
    if not device.busy:
        return f"Its GPU is idle, and its host is {'waiting' if rank.is_waiting else 'stuck'}{in_host_phase}."
    doing = {True: "waits for a collective", False: "is stuck", None: "has unfinished work"}[rank.is_waiting]
    state = f"Its GPU {doing}" + (f" in {device.phase}" if device.phase else "")
    if device.steps_behind:
        return f"{state} while its host is {counted(device.steps_behind, 'step')} ahead."
    return f"{state} while its host is{in_host_phase}." if host_phase else f"{state}."


def _reached(ranks: list[Rank]) -> str:
    """What each device has reached, in the groups where they differ most."""
    groups: dict[str, dict[int, list[int]]] = {}  # the ranks at each count
    for rank in ranks:
        for group in rank.heartbeat.groups or ():
            if group.reached is not None:
                groups.setdefault(group.group, {}).setdefault(group.reached, []).append(rank.number)
    sentences = []
    for name in sorted(groups, key=lambda name: -len(groups[name]))[:GROUPS_TOLD]:
        counts = sorted(groups[name].items())[:COUNTS_TOLD]
        told = "; ".join(f"{count} on {wording.ranks(numbers)}" for count, numbers in counts)
        sentences.append(f"Collectives that the GPUs have reached in group {name}: {told}.")
    return " ".join(sentences)
