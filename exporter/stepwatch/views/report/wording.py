"""What the text and the page both say about a run."""

from stepwatch.status.document import Job, Rank
from stepwatch.status.report import Report
from stepwatch.views import findings, jobs, words
from stepwatch.views.findings import FindingGroup

MOST_RANKS = 32  # in a table
_OUTCOMES = {
    "running": "has been running for",
    "completed": "completed in",
    "failed": "failed after",
    "terminated": "was terminated after",
    "lost": "was lost after",
    "unknown": "ended after",
}
_NOBODY_REPORTED = (
    "No rank reported, so there are no figures. A rank reports once it trains with PyTorch, "
    "or calls stepwatch.connect()."
)


def reporting_jobs(report: Report) -> list[Job]:
    return [job for job in report.jobs if job.ranks]


def finding_groups(report: Report) -> list[FindingGroup]:
    return findings.grouped(report.findings, all_past=report.run.outcome != "running")


def headline(report: Report) -> str:
    run = report.run
    return f"{run.job or 'The run'} {_OUTCOMES[run.outcome]} {words.age(run.duration_seconds)}"


def ending(report: Report) -> str:
    """The error or the signal that ended the run. Empty if none did."""
    run = report.run
    ranks = [rank for job in report.jobs for rank in job.ranks]
    if run.outcome == "failed" and (failed := _first_to_fail(report)):
        return f"Rank {failed.rank}{_on_host(failed)} {jobs.failure(failed)}"
    if run.outcome == "terminated" and (signals := {str(rank.signal) for rank in ranks if rank.signal}):
        return f"It was sent {' and '.join(sorted(signals))}."
    if run.outcome == "lost" and (killed := _first_to_fail(report)) and killed.signal:
        return f"Rank {killed.rank}{_on_host(killed)} {jobs.failure(killed)}."
    if run.outcome == "lost" and (lost := [rank.rank for rank in ranks if rank.state == "lost"]):
        who = words.rank_list(lost).capitalize()
        return f"{who} stopped without a last word, as after SIGKILL or the loss of a node."
    if run.outcome == "unknown":
        return "Its exit status is not known."
    if run.outcome != "completed" and run.exit_code:
        return f"The command's exit code was {run.exit_code}."
    return ""


def why_no_findings(report: Report) -> str:
    ranks = [rank for job in report.jobs for rank in job.ranks]
    if not ranks:
        return _NOBODY_REPORTED
    if not any(rank.steps for rank in ranks):
        return (
            "No rank has finished a step." if report.run.outcome == "running" else "No rank finished a step."
        )
    return "No findings so far." if report.run.outcome == "running" else "No findings."


def _first_to_fail(report: Report) -> Rank | None:
    followers = {(finding.job, finding.rank) for finding in report.findings if finding.follows_another}
    failed = [(job.name, rank) for job in report.jobs for rank in job.ranks if jobs.has_failed(rank)]
    return min(failed, key=lambda pair: (pair[0], pair[1].rank) in followers)[1] if failed else None


def _on_host(rank: Rank) -> str:
    return f" on {rank.host}" if rank.host else ""
