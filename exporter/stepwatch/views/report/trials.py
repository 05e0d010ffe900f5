"""What the summary, the text and the page say about a sweep."""

from stepwatch.engine.state.trials import REST, split_name
from stepwatch.status.document import Job
from stepwatch.status.report import Report
from stepwatch.views import jobs, words
from stepwatch.wire.limits import MAX_TRIALS

MOST_IN_FULL = 8
_HEADINGS = ("trial", "parameters", "steps", "a step", "MFU", "goodput", "peak memory", "state")


def of(report: Report) -> list[Job]:
    """In the order in which they began. Empty unless the run is a sweep."""
    sweeps = {name for name, number in (split_name(job.name) for job in report.jobs) if number > 1}
    trials = [job for job in report.jobs if split_name(job.name)[0] in sweeps]
    return sorted(trials, key=lambda job: split_name(job.name))


def count(trials: int, failed: int) -> str:
    number = f"more than {MAX_TRIALS}" if trials >= REST else f"{trials:,}"
    return f"{number} trials" + f", of which {failed:,} failed" * bool(failed)


def total(trials: list[Job]) -> str:
    failed = sum(jobs.state(job) in ("failed", "lost") for job in trials)
    return f"{sum(map(jobs.steps, trials)):,} in all, over {count(len(trials), failed)}"


def worth_a_look(report: Report, shown: list[Job], most: int) -> list[Job]:
    """Past the limit, those that failed or have a finding stay."""
    troubled = {finding.job for finding in report.findings}
    urgent = sorted(shown, key=lambda job: (jobs.state(job) == "finished", job.name not in troubled))
    kept = {job.name for job in urgent[:most]}
    return [job for job in shown if job.name in kept]


def jobs_in_full(report: Report) -> list[Job]:
    trials = of(report)
    names = {job.name for job in trials}
    return [job for job in report.jobs if job.name not in names] + worth_a_look(report, trials, MOST_IN_FULL)


def left_out(trials: list[Job]) -> str:
    more = len(trials) - MOST_IN_FULL
    return f"{MOST_IN_FULL} trials are shown in full. The JSON has the other {more:,}." if more > 0 else ""


def table(trials: list[Job]) -> list[list[str]]:
    """With its headings, and no column that no trial has a figure for."""
    is_one_sweep = len({split_name(job.name)[0] for job in trials}) == 1
    rows = [_row(job, is_one_sweep) for job in trials]
    kept = [n for n, cells in enumerate(zip(*rows, strict=True)) if set(cells) != {words.UNKNOWN}]
    return [[row[n] for n in kept] for row in (_HEADINGS, *rows)]


def _row(job: Job, by_number: bool) -> tuple[str, ...]:
    number, parameters = split_name(job.name)[1], job.description.get("parameters")
    return (
        f"{number}{' and later' * (number == REST)}" if by_number else job.name,
        words.UNKNOWN if parameters is None else words.setting(parameters),
        f"{jobs.steps(job):,}",
        words.duration(job.scores.step_seconds),
        words.score(job.scores.mfu),
        words.score(job.scores.goodput),
        words.size(jobs.most_memory(job, "peak_allocated_bytes")),
        jobs.state(job),
    )
