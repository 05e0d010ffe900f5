"""How a rank or a run failed: in a finding, under a job's ranks, and at the head of a report."""

from typing import TYPE_CHECKING

from stepwatch.status.document import EndCause, Job, Rank
from stepwatch.status.report import EndedFor, Report
from stepwatch.views import words
from stepwatch.views.jobs import has_failed
from stepwatch.views.stacks import where
from stepwatch.wire.messages import Bye

if TYPE_CHECKING:  # `stepwatch status` does without the engine
    from stepwatch.engine.ending import Ending

MAX_FAILURES = 4
MAX_ERROR_LENGTH = 160
_STATUS_FOLLOWS = "It raised SystemExit, whose code shows only after this summary. The full report has it."
_MORE_MEMORY = "Give the job more host memory, or use fewer loader workers and a smaller prefetch_factor."
_MORE_SHM = "A full /dev/shm causes that: make it larger, or use fewer loader workers."
LIKELY = {
    "memory": (
        "The OOM killer probably killed it: {} of its host memory were left just before.",
        _MORE_MEMORY,
    ),
    "shm": ("It probably died of SIGBUS: {} of /dev/shm were left just before.", _MORE_SHM),
}


def how(ending: "Ending") -> str:
    bye = ending.bye
    if bye.crash:
        return "The kernel's OOM killer killed it" if bye.oom_kills else f"It was killed by {bye.crash}"
    if not ending.has_error:
        return "Its connection closed with no goodbye"
    if bye.exit_code and bye.error in (None, "SystemExit"):
        return f"It exited with code {bye.exit_code}"
    return f"It ended with {bye.error or 'an error'}"


def details(bye: Bye) -> list[str]:
    sentences = [f'It said: "{" ".join(bye.error_message.split())}"'] if bye.error_message else []
    if bye.worker_crash:
        sentences.append(f"That worker was killed by {bye.worker_crash}.")
    if bye.oom_kills and not bye.crash:
        sentences.append("The kernel's OOM killer had just killed a process in its cgroup.")
    return sentences


def advice(ending: "Ending") -> str:
    bye = ending.bye
    if bye.oom_kills:
        return _MORE_MEMORY
    if not ending.has_error:
        return "A SIGKILL, a crash or os._exit ended it: look in the scheduler's log and the kernel's."
    if ending.fault == "cuda":
        return (
            "Look in dmesg for an XID. CUDA reports errors late, so run it again with "
            "CUDA_LAUNCH_BLOCKING=1 to find the kernel."
        )
    if ending.fault == "bus":
        return _MORE_SHM
    if bye.crash and not bye.stack:
        return "Read the end of its log. With PYTHONFAULTHANDLER=1, Python prints the line of a crash there."
    return (
        f"Start with the error{where(bye.stack or ())[1:]}. " * bool(bye.stack) + "Read the end of its log."
    )


def _of_rank(rank: Rank | EndCause) -> str:
    """In one line. Its finding has all of the message."""
    if rank.signal:
        return f"was killed by {rank.signal}"
    if rank.error in (None, "SystemExit") and rank.exit_code and not rank.error_message:
        return f"failed with exit code {rank.exit_code}"
    message = (rank.error_message or "").strip().partition("\n")[0]
    return ": ".join(filter(None, ("failed", rank.error, words.clipped(message, MAX_ERROR_LENGTH))))


def of_job(job: Job) -> list[str]:
    """The cause comes first. Ranks that failed in the same words share a line."""
    ranks: dict[str, list[int]] = {}
    first = job.cause.rank if job.cause else None
    for rank in sorted(filter(has_failed, job.ranks), key=lambda rank: rank.rank != first):
        ranks.setdefault(_of_rank(rank), []).append(rank.rank)
    lines = [f"{words.rank_list(numbers).capitalize()} {how}" for how, numbers in ranks.items()]
    if lines and job.cause and job.outcome and job.cause.kind not in ("error", "crash"):
        lines.insert(0, of_cause(job.cause, job.outcome))
    if left_out := lines[MAX_FAILURES:]:
        return [*lines[:MAX_FAILURES], f"And {words.counted(len(left_out), 'more error')}; the JSON has all."]
    return lines


def of_run(report: Report, is_exiting: bool = False) -> str:
    """What ended the run. Empty if it completed. If its command `is_exiting`, a monitor will learn more."""
    run = report.run
    if run.ended_for:
        return of_order(run.ended_for)
    if run.outcome == "unknown":
        return "Its exit status is not known." if not is_exiting else _STATUS_FOLLOWS
    return of_cause(run.cause, run.outcome) if run.cause else ""


def of_order(order: EndedFor) -> str:
    who = f"rank {order.rank}{on_host(order.host)}{where(tuple(order.stack or ()))}"
    return f"stepwatch ended it, as --end-on asked, for {order.cause} on {who}."


def of_cause(cause: EndCause, outcome: str) -> str:
    who = "The command" if cause.rank is None else f"Rank {cause.rank}{on_host(cause.host)}"
    if outcome == "terminated":
        then = f"was sent {cause.signal}." if cause.signal else "was ended by its scheduler."
    elif cause.error or cause.error_message or cause.exit_code or cause.signal:
        then = _of_rank(cause) + "." * bool(cause.signal)
    else:
        then = "stopped without an exit message, as after SIGKILL or the loss of a node."
    return {
        "signal": f"It {then}",
        "stuck": f"{who} was stuck. Then the job {then}",
        "left": f"{who} exited while its peers still needed it. Then the job {then}",
        "peer": f"A peer went away or did not answer, and no record tells which. The job {then}",
    }.get(cause.kind, f"{who} {then}")


def on_host(host: str | None) -> str:
    return f" on {host}" if host else ""
