"""What the text and the page both say about a run."""

from stepwatch.status.report import Report
from stepwatch.views import changes, findings, words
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


def finding_groups(report: Report) -> list[FindingGroup]:
    return findings.grouped(report.findings, all_past=report.run.outcome != "running")


def headline(report: Report) -> str:
    run = report.run
    return f"{run.job or 'The run'} {_OUTCOMES[run.outcome]} {words.age(run.duration_seconds)}"


def why_no_findings(report: Report) -> str:
    ranks = [rank for job in report.jobs for rank in job.ranks]
    if not ranks:
        return _NOBODY_REPORTED
    if not any(rank.steps for rank in ranks):
        return (
            "No rank has finished a step." if report.run.outcome == "running" else "No rank finished a step."
        )
    if lost := changes.large_loss(report.jobs):
        return f"No lasting fault, but {lost}"
    return "No findings so far." if report.run.outcome == "running" else "No findings."
