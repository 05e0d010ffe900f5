"""A rank has stopped."""

import math
from collections.abc import Collection

from stepwatch.engine.diagnosis import suspects, wording
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.state.rank import Rank
from stepwatch.status.words import counted, duration

SLOW_PHASES = frozenset({"checkpoint", "evaluation", "compile"})
GRACE = 6  # times the limit, in those phases and in warm-up
USUAL_STEPS = 3
OF_A_USUAL_PAUSE, PAUSES_KEPT = 1.5, 8
GROUPS_TOLD = COUNTS_TOLD = 3
_STACK_ADVICE = (
    "Take its stack with `py-spy dump`, check its GPU and storage, then restart from a checkpoint."
)
_DEVICE_ADVICE = (
    "Look in dmesg for an XID, and for a kernel that does not end, then restart from a checkpoint."
)
_NETWORK_ADVICE = "Check the network, and that every rank issues the same collectives in the same order."


def hang_limit(facts: RankFacts) -> float:
    rank = facts.rank
    limit = max(facts.config.hang_after_seconds, USUAL_STEPS * (rank.window.usual_step_seconds() or 0))
    is_slow = rank.is_warming_up or rank.heartbeat.working_phase in SLOW_PHASES
    pauses = sorted(facts.history.pauses)
    habitual = OF_A_USUAL_PAUSE * pauses[-2] if len(pauses) > 1 else 0.0  # one pause is no habit
    return max(GRACE * limit if is_slow else limit, habitual)


def held_until(job: JobFacts) -> float:
    """The last moment at which a rank was idle, suspended or terminated. Nobody hangs by waiting for that."""
    moments = (
        facts.now if rank.pause else rank.changed_at if rank.status == "terminated" else rank.resumed_at
        for facts in job.ranks.values()
        for rank in (facts.rank,)
    )
    return max(moments, default=-math.inf)


def is_stalled(facts: RankFacts, held_until: float) -> bool:
    still = facts.now - max(facts.rank.moved_at, held_until)
    # The first comparison spares most ranks the second.
    return (
        facts.rank.status == "running"
        and still > facts.config.hang_after_seconds
        and still > hang_limit(facts)
    )


def has_stopped(facts: RankFacts) -> bool:
    """Whether a step is well overdue, for whatever reason."""
    usual = facts.rank.window.usual_step_seconds() or 0
    return facts.rank.status == "running" and facts.now - facts.rank.moved_at > max(USUAL_STEPS * usual, 1.0)


def is_excused(job: JobFacts, stalled: Collection[int]) -> bool:
    """Whether the stalled ranks may be waiting for one that is in a checkpoint, say, or about to stall."""
    stopped_at = max(job.ranks[number].rank.moved_at for number in stalled)
    return any(
        facts.rank.status == "running"
        and number not in stalled
        and (facts.rank.stepped_at or 0) < stopped_at + facts.config.hang_after_seconds / 2
        for number, facts in job.ranks.items()
    )


def hangs(job: JobFacts) -> dict[int, Finding]:
    """Names the ranks that the others wait for."""
    if not (stalled := job.stalled):
        return {}
    if any(facts.rank.status in ("lost", "terminated") for facts in job.ranks.values()):
        return {}  # that rank is the cause
    ranks = [job.ranks[number].rank for number in stalled]
    now = max(job.ranks[number].now for number in stalled)
    finished = [number for number, facts in job.ranks.items() if facts.rank.status == "finished"]
    if finished and job.is_whole and all(rank.is_waiting for rank in ranks):
        evidence = f"It has exited, while {wording.ranks(stalled)} still wait in a collective."
        advice = "Give every rank the same number of batches, and the same reasons to stop."
        return dict.fromkeys(finished, Finding("hang", evidence, advice))
    if any(facts.rank.status == "running" and n not in stalled for n, facts in job.ranks.items()):
        culprits, why = [rank for rank in ranks if job.is_whole or not rank.is_waiting], "Its peers go on."
    else:
        culprits, why = (suspects.likeliest if job.is_whole else suspects.proven)(ranks, now)
    is_unclear = not why and len(ranks) > 1
    if is_unclear:
        why = "No rank stands out: all have stopped."
    blamed = {rank.number for rank in culprits}
    if held_up := [number for number in stalled if number not in blamed]:
        why += f" It holds up {wording.ranks(held_up)}."
    silent = suspects.silent_ranks(ranks, now)
    reached = _reached([rank for rank in ranks if rank not in silent])
    found = {}
    for rank in culprits:
        state = _silence(rank, now) if rank in silent else _device_state(rank)
        sentences = f"No progress for {duration(now - rank.moved_at)}{wording.place(rank)}.", why, state
        advice = _DEVICE_ADVICE if rank not in silent and _is_device_stuck(rank) else _STACK_ADVICE
        evidence = " ".join(filter(None, (*sentences, reached)))
        found[rank.number] = Finding("hang", evidence, _NETWORK_ADVICE if is_unclear else advice)
    return found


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
