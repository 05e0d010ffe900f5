"""What changed from another run to this one. `before` is always the other run's."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from stepwatch.parsing.errors import printable
from stepwatch.status.document import Job
from stepwatch.status.report import History, Report, Run
from stepwatch.views import jobs, words
from stepwatch.views.report.columns import aligned
from stepwatch.views.report.verdict import Throughput, in_words, throughput_of


class Change(Struct, frozen=True):
    before: float | None
    after: float | None


class KeyChange(Struct, frozen=True):
    before: Any
    after: Any


class FindingChange(Struct, frozen=True):
    """The ranks that had it."""

    before: list[int]
    after: list[int]


class JobComparison(Struct, frozen=True, kw_only=True):
    job: str
    other_job: str
    throughput: Throughput | None
    figures: dict[str, Change]
    phase_seconds: dict[str, Change]
    lost_shares: dict[str, Change]
    findings: dict[str, FindingChange]  # by cause
    keys: dict[str, KeyChange]  # only those that differ


class Comparison(Struct, frozen=True, kw_only=True):
    run: Run  # the other one
    jobs: list[JobComparison]
    new_jobs: list[str]
    gone_jobs: list[str]


Show = Callable[[float | None], str]
_FIGURES: dict[str, tuple[str, Show, Callable[[Job], float | None]]] = {
    "mfu": ("MFU", words.score, lambda job: job.scores.mfu),
    "goodput": ("goodput", words.score, lambda job: job.scores.goodput),
    "step_seconds": ("step", words.duration, lambda job: job.scores.step_seconds),
    "tokens_per_second": ("tokens a second", words.number, lambda job: job.scores.tokens_per_second),
    "samples_per_second": ("samples a second", words.number, lambda job: job.scores.samples_per_second),
    "joules_per_token": ("joules a token", words.number, lambda job: job.scores.joules_per_token),
    "peak_allocated_bytes": (
        "actual peak",
        words.size,
        lambda j: jobs.most_memory(j, "peak_allocated_bytes"),
    ),
    "predicted_peak_bytes": ("predicted peak", words.size, lambda job: job.prediction.peak_allocated_bytes),
    "duration_seconds": ("duration", words.age, lambda job: job.duration_seconds),
    "steps": ("steps", words.number, jobs.steps),
    "ranks": ("ranks", words.number, lambda job: len(job.ranks)),
}
LEAST_CHANGE = 0.0005  # which still shows in a percentage
HEADINGS = ("", "before", "this run", "change")


def compare(report: Report, other: Report) -> Comparison:
    ours, theirs = ({job.name: job for job in each.jobs} for each in (report, other))
    # A run's only job may be named after a script that has been renamed.
    partners = dict(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) == 1 else {}
    partners.update({name: name for name in ours if name in theirs})
    return Comparison(
        run=other.run,
        jobs=[_job(report, ours[name], other, theirs[partner]) for name, partner in partners.items()],
        new_jobs=[name for name in ours if name not in partners],
        gone_jobs=[name for name in theirs if name not in partners.values()],
    )


def _job(report: Report, job: Job, other: Report, old: Job) -> JobComparison:
    figures = {key: Change(read(old), read(job)) for key, (_, _, read) in _FIGURES.items()}
    if len(report.jobs) == len(other.jobs) == 1:  # as the headline has it, from launch to exit
        figures["duration_seconds"] = Change(other.run.duration_seconds, report.run.duration_seconds)
    had, has = _ranks_by_cause(other, old), _ranks_by_cause(report, job)
    keys = {
        key: KeyChange(old.description.get(key), job.description.get(key))
        for key in {**job.description, **old.description}
    }
    return JobComparison(
        job=job.name,
        other_job=old.name,
        throughput=throughput_of(old, job, (_history(other, old), _history(report, job))),
        figures={key: change for key, change in figures.items() if change != Change(None, None)},
        phase_seconds=_changes(jobs.mean_phases(old), jobs.mean_phases(job)),
        lost_shares=_changes(_lost_shares(old), _lost_shares(job)),
        findings={cause: FindingChange(had.get(cause, []), has.get(cause, [])) for cause in {**has, **had}},
        keys={key: change for key, change in keys.items() if change.before != change.after},
    )


def _history(report: Report, job: Job) -> History | None:
    return next((each for each in report.history if each.job == job.name), None)


def _ranks_by_cause(report: Report, job: Job) -> dict[str, list[int]]:
    ranks: dict[str, set[int]] = {}
    for finding in report.findings:
        if finding.job == job.name:
            ranks.setdefault(finding.cause, set()).add(finding.rank)
    return {cause: sorted(numbers) for cause, numbers in ranks.items()}


def _lost_shares(job: Job) -> dict[str, float]:
    wall = job.time.wall_seconds
    if not wall or job.time.productive_seconds is None:
        return {}
    return {cause: seconds / wall for cause, seconds in job.time.lost_seconds.items()}


def _changes(before: dict[str, float], after: dict[str, float]) -> dict[str, Change]:
    """A name that one run lacks is unknown there: its trainer may not have measured it."""
    return {name: Change(before.get(name), after.get(name)) for name in {**after, **before}}


def verdicts(comparison: Comparison) -> list[str]:
    is_named = len(comparison.jobs) > 1
    return [f"{job.job}: " * is_named + in_words(job.throughput) for job in comparison.jobs]


def title(comparison: Comparison) -> str:
    run = comparison.run
    return f"Against run {run.id} ({run.outcome}), which started at {words.moment(run.started)}"


def job_title(job: JobComparison) -> str:
    return job.job if job.job == job.other_job else f"{job.job}, against {job.other_job}"


def notes(comparison: Comparison) -> Iterator[str]:
    if not comparison.jobs:
        yield "The two runs have no job in common that reported."
    yield from (f"Only this run has the job {name}." for name in comparison.new_jobs)
    yield from (f"Only the other run has the job {name}." for name in comparison.gone_jobs)


def sections(job: JobComparison) -> dict[str, list[tuple[str, str, str, str]]]:
    """Rows under `HEADINGS`, for the text and the page. Only the job keys are kept when empty."""
    found = {
        "figures": [_row(*_FIGURES[key][:2], change) for key, change in job.figures.items()],
        "a step, by phase": [
            _row(phase, words.duration, job.phase_seconds[phase])
            for phase in jobs.in_step_order(job.phase_seconds)
        ],
        "time lost": [
            _row(cause, words.score, change)
            for cause, change in job.lost_shares.items()
            if max(change.before or 0.0, change.after or 0.0) >= jobs.LEAST_SHARE
        ],
        "findings": [
            (cause, _ranks(change.before), _ranks(change.after), _verdict(change))
            for cause, change in job.findings.items()
        ],
        "job keys": [(key, _key(change.before), _key(change.after), "") for key, change in job.keys.items()]
        or [("none changed", "", "", "")],
    }
    return {name: rows for name, rows in found.items() if rows}


def _row(label: str, show: Show, change: Change) -> tuple[str, str, str, str]:
    before, after = change.before, change.after
    if before is None or after is None:
        difference = ""
    elif before == after:
        difference = "same"
    elif show is words.score:
        difference = (
            f"{100 * (after - before):+.1f} points" if abs(after - before) >= LEAST_CHANGE else "same"
        )
    elif not before:
        difference = ""
    else:
        ratio = after / before
        difference = f"{ratio - 1:+.1%}" if ratio < 3 else f"{words.number(ratio)} times"
        if abs(ratio - 1) < LEAST_CHANGE:
            difference = "under 0.1%"
        elif show in (words.age, words.duration) and show(before) == show(after) and before >= 1:
            return label, f"{words.number(before)} s", f"{words.number(after)} s", difference
    return label, show(before), show(after), difference


def _ranks(numbers: list[int]) -> str:
    return words.rank_list(numbers) if numbers else "none"


def _verdict(change: FindingChange) -> str:
    if change.before and change.after:
        return "same" if change.before == change.after else "moved"
    return "new" if change.after else "gone"


def _key(value: object) -> str:
    return words.UNKNOWN if value is None else words.clipped(words.setting(value), 60)


def as_text(comparison: Comparison) -> str:
    lines = [*verdicts(comparison), title(comparison), *notes(comparison)]
    for job in comparison.jobs:
        rows: list[tuple[str, ...]] = [(job_title(job), *HEADINGS[1:])]
        for name, section in sections(job).items():
            rows += [(f"  {name}", "", "", ""), *((f"    {label}", *cells) for label, *cells in section)]
        lines += ["", *aligned(rows, right=(1, 2, 3))]
    return "\n".join(map(printable, lines))
