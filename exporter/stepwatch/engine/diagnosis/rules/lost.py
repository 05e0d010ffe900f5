"""A rank is gone, and which of several went first."""

from collections.abc import Iterable

from stepwatch.engine.diagnosis import wording
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.diagnosis.hangs.disagreement import UNEVEN_ADVICE, disagreement_among, uneven_batches
from stepwatch.engine.diagnosis.hangs.stack_groups import stack_of
from stepwatch.engine.state.rank import Rank

# The daemon reads each socket in turn, so it may see ends that are close together in the wrong order.
OWN_ERROR_LEAD_SECONDS = 1.0
ECHO_LAG_SECONDS = 5.0
_MEMORY_ADVICE = "Give the job more host memory, or use fewer loader workers and a smaller prefetch_factor."


def lost_ranks(job: JobFacts) -> dict[int, Finding]:
    lost = [facts for facts in job.all_ranks.values() if facts.rank.status == "lost"]
    if not lost:
        return {}
    first = first_to_fail(facts.rank for facts in lost)
    ranks = [facts.rank for facts in job.ranks.values()]
    cause, advice = "", _advice(first)
    if first.may_echo_a_peer or first.bye.crash == "SIGABRT":  # as the backend fails when ranks disagree
        if found := disagreement_among(ranks):
            cause, advice = f"{found.evidence} {uneven_batches(ranks)}".strip(), found.advice
            first = next((rank for rank in found.odd_ranks if rank.status == "lost"), first)
        elif any(rank.status == "finished" for rank in ranks) and (cause := uneven_batches(ranks)):
            advice = UNEVEN_ADVICE
    return {facts.rank.number: _finding(facts, first, cause, advice) for facts in lost}


def first_to_fail(lost: Iterable[Rank]) -> Rank:
    return min(lost, key=_likely_end)


def _likely_end(rank: Rank) -> float:
    if not rank.told_of_error:
        return rank.changed_at
    return rank.changed_at + (ECHO_LAG_SECONDS if rank.may_echo_a_peer else -OWN_ERROR_LEAD_SECONDS)


def _finding(facts: RankFacts, first: Rank, cause: str, advice: str) -> Finding:
    rank, is_follower = facts.rank, False
    stack = rank.bye.stack or (stack_of(rank) if rank.stood_still and not rank.bye.error else ())
    sentences = [f"{_how(rank)}{wording.place(rank)}{wording.where(stack)}."]
    if rank.bye.error_message:
        sentences.append(f'It said: "{" ".join(rank.bye.error_message.split())}"')
    if rank.bye.worker_crash:
        sentences.append(f"That worker was killed by {rank.bye.worker_crash}.")
    if rank.bye.oom_kills and not rank.bye.crash:
        sentences.append("The kernel's OOM killer had just killed a process in its cgroup.")
    if (hung := facts.ended_in_hang_of) is not None:
        sentences.append(f"The job was hanging by then, on rank {hung}.")
        advice = f"Start with the hang on rank {hung}: a timeout or a person probably ended the job for it."
    elif rank is first:
        sentences.append(cause)
    elif rank.told_of_error or first.told_of_error or rank.changed_at > first.changed_at:
        sentences.append(cause or f"Rank {first.number} went first.")
        advice, is_follower = f"Start with rank {first.number}: this one probably followed it.", True
    else:
        advice = _advice(rank)
    return Finding(
        "rank_lost", " ".join(filter(None, sentences)), advice, is_follower=is_follower, stack=stack
    )


def _how(rank: Rank) -> str:
    bye = rank.bye
    if bye.crash:
        return "The kernel's OOM killer killed it" if bye.oom_kills else f"It was killed by {bye.crash}"
    if not rank.told_of_error:
        return "Its connection closed with no goodbye"
    if bye.exit_code and bye.error in (None, "SystemExit"):
        return f"It exited with code {bye.exit_code}"
    return f"It ended with {bye.error or 'an error'}"


def _advice(rank: Rank) -> str:
    bye = rank.bye
    if bye.oom_kills:
        return _MEMORY_ADVICE
    if not rank.told_of_error:
        return "A SIGKILL or os._exit ended it: look in the scheduler's log and the kernel's."
    if rank.had_cuda_error:
        return (
            "Look in dmesg for an XID. CUDA reports errors late, so run it again with "
            "CUDA_LAUNCH_BLOCKING=1 to find the kernel."
        )
    if rank.had_bus_error:
        return "A full /dev/shm causes that: make it larger, or use fewer loader workers."
    if bye.crash and not bye.stack:
        return "Read the end of its log. With PYTHONFAULTHANDLER=1, Python prints the line of a crash there."
    return "Start at that line, and read the end of its log." if bye.stack else "Read the end of its log."
