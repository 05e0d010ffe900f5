"""What fails a build: `--fail-on` and `--fail-if-slower`."""

from collections.abc import Iterator

from stepwatch.engine.causes import CAUSES
from stepwatch.report.files import UnreadableRunError
from stepwatch.status.report import Report
from stepwatch.views import words
from stepwatch.views.report import verdict
from stepwatch.views.report.comparison import Comparison


def findings_that_fail(report: Report, names: list[str]) -> Iterator[str]:
    """`names` are causes and severities. A stall that became a hang is told only as that."""
    wanted = {*names, *(CAUSES[name].becomes for name in names if name in CAUSES)}
    wanted |= {"critical"} if "warning" in names else set()
    ranks: dict[tuple[str, str], set[int]] = {}
    for each in report.findings:
        if {each.cause, each.severity} & wanted:
            ranks.setdefault((each.job, each.cause), set()).add(each.rank)
    if names and not report.jobs:
        raise UnreadableRunError(f"--fail-on cannot judge {report.run.id}, in which no rank reported")
    yield from (f"{cause} held on {words.rank_list(each)} of {job}" for (job, cause), each in ranks.items())


def slowdowns_that_fail(comparison: Comparison, share: float) -> Iterator[str]:
    """A gate that cannot judge must not pass."""
    if not (known := [(job.job, job.throughput) for job in comparison.jobs if job.throughput]):
        raise UnreadableRunError("--fail-if-slower cannot judge: no job has a throughput in both runs")
    for job, throughput in known:
        if throughput.fell_by_over(share):
            yield f"{job} is over {100 * share:g}% slower. {verdict.in_words(throughput)}"
