"""How a rank or a run failed: in a finding, under a job's ranks, and at the head of a report."""

from typing import TYPE_CHECKING

from stepwatch.status.document import Job, Rank
from stepwatch.status.report import Report
from stepwatch.views import words
from stepwatch.views.jobs import has_failed
from stepwatch.wire.messages import Bye

if TYPE_CHECKING:  # `stepwatch status` does without the engine
    from stepwatch.engine.diagnosis.rules.lost import Ending

MAX_FAILURES = 4
MAX_ERROR_LENGTH = 160


def how(ending: "Ending") -> str:
    bye = ending.bye
    if bye.crash:
        return "The kernel's OOM killer killed it" if bye.oom_kills else f"It was killed by {bye.crash}"
    if not ending.told_of_error:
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
        return "Give the job more host memory, or use fewer loader workers and a smaller prefetch_factor."
    if not ending.told_of_error:
        return "A SIGKILL or os._exit ended it: look in the scheduler's log and the kernel's."
    if ending.had_cuda_error:
        return (
            "Look in dmesg for an XID. CUDA reports errors late, so run it again with "
            "CUDA_LAUNCH_BLOCKING=1 to find the kernel."
        )
    if ending.had_bus_error:
        return "A full /dev/shm causes that: make it larger, or use fewer loader workers."
    if bye.crash and not bye.stack:
        return "Read the end of its log. With PYTHONFAULTHANDLER=1, Python prints the line of a crash there."
    return "Start at that line, and read the end of its log." if bye.stack else "Read the end of its log."


def _of_rank(rank: Rank) -> str:
    """In one line. Its finding has all of the message."""
    if rank.signal:
        return f"was killed by {rank.signal}"
    if rank.error in (None, "SystemExit") and rank.exit_code and not rank.error_message:
        return f"failed with exit code {rank.exit_code}"
    message = (rank.error_message or "").strip().partition("\n")[0]
    return ": ".join(filter(None, ("failed", rank.error, words.clipped(message, MAX_ERROR_LENGTH))))


def of_job(job: Job) -> list[str]:
    """Ranks that failed in the same words share a line."""
    ranks: dict[str, list[int]] = {}
    for rank in filter(has_failed, job.ranks):
        ranks.setdefault(_of_rank(rank), []).append(rank.rank)
    lines = [f"{words.rank_list(numbers).capitalize()} {how}" for how, numbers in ranks.items()]
    if left_out := lines[MAX_FAILURES:]:
        return [*lines[:MAX_FAILURES], f"And {words.counted(len(left_out), 'more error')}; the JSON has all."]
    return lines


def of_run(report: Report) -> str:
    """The error or the signal that ended the run. Empty if none did."""
    run = report.run
    ranks = [rank for job in report.jobs for rank in job.ranks]
    if run.outcome == "failed" and (failed := _first_to_fail(report)):
        return f"Rank {failed.rank}{on_host(failed.host)} {_of_rank(failed)}"
    if run.outcome == "terminated" and (signals := {str(rank.signal) for rank in ranks if rank.signal}):
        return f"It was sent {' and '.join(sorted(signals))}."
    if run.outcome == "lost" and (killed := _first_to_fail(report)) and killed.signal:
        return f"Rank {killed.rank}{on_host(killed.host)} {_of_rank(killed)}."
    if run.outcome == "lost" and (lost := [rank.rank for rank in ranks if rank.state == "lost"]):
        who = words.rank_list(lost).capitalize()
        return f"{who} stopped without a last word, as after SIGKILL or the loss of a node."
    if run.outcome == "unknown":
        return "Its exit status is not known."
    if run.outcome != "completed" and run.exit_code:
        return f"The command's exit code was {run.exit_code}."
    return ""


def _first_to_fail(report: Report) -> Rank | None:
    followers = {(finding.job, finding.rank) for finding in report.findings if finding.follows_another}
    failed = [(job.name, rank) for job in report.jobs for rank in job.ranks if has_failed(rank)]
    return min(failed, key=lambda pair: (pair[0], pair[1].rank) in followers)[1] if failed else None


def on_host(host: str | None) -> str:
    return f" on {host}" if host else ""
