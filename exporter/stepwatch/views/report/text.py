"""A report, and the list of runs, as plain text."""

import io
import os
import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from stepwatch.engine.causes import CAUSES, Row
from stepwatch.parsing.errors import printable
from stepwatch.runs.folders import runs_folder
from stepwatch.status.document import Job
from stepwatch.status.report import Report, Run
from stepwatch.views import changes, failures, jobs, words
from stepwatch.views.findings import FindingGroup, across_trials
from stepwatch.views.report import attempts, trials, wording
from stepwatch.views.report.columns import aligned

SUMMARY_LINES = 20
SUMMARY_WIDTH = 110
MOST_LISTED = 6  # phases, causes of lost time, or trials
_LABEL_WIDTH = 13
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(?:m?s|min|h|[kMG]B)\b)")


def summary(report: Report, is_kept: bool = True, is_exiting: bool = False) -> str:
    """For the end of a run. If its record is kept, the last line is the command that reads it."""
    lines = [f"stepwatch summary: {wording.headline(report)}"]
    lines += _wrapped(words.prose(failures.of_run(report, is_exiting)), "  ", most=2)
    for problem in report.problems[:1]:
        lines += _wrapped(problem, "  ", most=2)
    if sweep := trials.of(report):
        lines += _sweep(report, sweep)
    elif report.jobs:
        job = max(report.jobs, key=lambda job: job.time.wall_seconds or 0.0)
        if others := len(report.jobs) - 1:
            lines += _labelled("job", f"{job.name}; the report has {words.counted(others, 'more job')}")
        lines += _figures(job)
    if len(report.run.attempts) > 1:
        ends = (each.error or each.outcome for each in report.run.attempts[-MOST_LISTED:])
        lines += _labelled("attempts", f"{len(report.run.attempts):,}, ending with: {', '.join(ends)}")
    to_change = list(_changes(report))
    if groups := across_trials(wording.finding_groups(report)):
        room = max(2, SUMMARY_LINES - len(lines) - len(to_change) - 1)
        lines += [*_findings(groups, room, name_jobs=len(report.jobs) > 1), *to_change]
    else:
        lines += _wrapped(wording.why_no_findings(report), "  ", most=2)
    if is_kept:
        lines.append(f"  {'full report':{_LABEL_WIDTH}}stepwatch report {shlex.quote(_name(report.run))}")
    return "\n".join(map(printable, lines))


def full(report: Report, width: int) -> str:
    from rich.console import Console  # slow to import, and the summary does without

    from stepwatch.views import terminal

    run, groups, buffer = report.run, wording.finding_groups(report), io.StringIO()
    console = Console(file=buffer, width=width, color_system=None)
    heading = (
        f"{wording.headline(report)}.",
        words.prose(failures.of_run(report)),
        f"Run {run.id}, {words.period(run.started, run.ended)}",
        *map(words.prose, attempts.lines(run)),
    )
    for line in filter(None, heading):
        console.print(terminal.plain(line))
    console.print()
    for part in (
        terminal.finding_parts(groups) if groups else [terminal.plain(wording.why_no_findings(report))]
    ):
        console.print(part)
    if sweep := trials.of(report):
        lines = ["", f"Steps: {trials.total(sweep)}. {trials.left_out(sweep)}", *_trial_table(sweep)]
        console.print(terminal.plain(lines[0]), *map(terminal.plain, lines[1:]), sep="\n", soft_wrap=True)
    for job in trials.jobs_in_full(report):
        console.print()
        for part in terminal.job_parts(job, groups, width, wording.MOST_RANKS, with_hosts=True):
            console.print(part)
    for part in terminal.change_parts(trials.jobs_in_full(report)):
        console.print(part)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def run_list(runs: list[Run]) -> str:
    if not runs:
        return "No run has been recorded. Start one with: stepwatch run -- python train.py"
    rows = [
        (
            run.id,
            words.clipped(run.job or words.UNKNOWN, 40),
            words.moment(run.started),
            words.age(run.duration_seconds),
            f"{run.ranks:,}",
            run.outcome
            + (f", exit code {run.exit_code}" if run.outcome == "failed" and run.exit_code else "")
            + (f", {trials.count(run.trials, run.failed_trials)}" if run.trials > 1 else ""),
        )
        for run in runs
    ]
    return "\n".join(aligned([("id", "job", "started", "duration", "ranks", "outcome"), *rows], right=(3, 4)))


def _name(run: Run) -> str:
    """An id finds only the runs in the usual folder."""
    return run.id if Path(run.folder).parent.resolve() == runs_folder(os.environ).resolve() else run.folder


def _sweep(report: Report, sweep: list[Job]) -> Iterator[str]:
    shown = trials.worth_a_look(report, sweep, MOST_LISTED)
    yield from _labelled("device", jobs.devices(sweep[0]))
    yield from _labelled("steps", trials.total(sweep))
    yield from (f"  {line}" for line in _trial_table(shown))
    if left_out := len(sweep) - len(shown):
        yield f"  and {left_out:,} more"


def _trial_table(sweep: list[Job]) -> list[str]:
    table = trials.table(sweep)
    return aligned(table, right=range(1, len(table[0]) - 1))


def _figures(job: Job) -> Iterator[str]:
    scores = job.scores
    phases = sorted(jobs.mean_phases(job).items(), key=lambda item: -item[1])[:MOST_LISTED]
    mfu = "MFU {} (cannot be right: check the job keys)" if scores.mfu_implausible else "MFU {}"
    rows = {
        "device": jobs.devices(job),
        "steps": jobs.steps_line(job),
        "progress": jobs.progress_line(job),
        "speed": words.known(
            ("{} a step", words.duration(scores.step_seconds)),
            ("{} tokens/s", words.number(scores.tokens_per_second)),
            ("{} samples/s", words.number(scores.samples_per_second)),
        ),
        "scores": words.known((mfu, words.score(scores.mfu)), ("goodput {}", words.score(scores.goodput))),
        "a step": jobs.phases_line(dict(phases)),
        "expected": jobs.expected_line(job),
        "time lost": jobs.lost_line(job, MOST_LISTED),
        "": (note := jobs.startup_note(job)) and f"({note})",
        "memory": jobs.memory_line(job),
    }
    for label, text in rows.items():
        yield from _labelled(label, text)
        if label == "scores":
            yield from _wrapped(
                words.prose(jobs.mfu_note(job)), " " * (2 + _LABEL_WIDTH * bool(text)), most=2
            )


def _findings(groups: list[FindingGroup], room: int, name_jobs: bool) -> Iterator[str]:
    """Each gets a line. What room is left goes to evidence, for the first that no other explains."""
    shown = groups if len(groups) <= room else groups[: room - 1]
    spare, causes = room - len(groups), {group.first.cause for group in groups}
    for group in shown:
        first = group.first
        where = f"{group.ranks} of {group.job}" if name_jobs else group.ranks
        yield from _labelled(
            first.severity, ", ".join(filter(None, (f"{first.cause} on {where}", group.held)))
        )
        if spare > 0 and causes.isdisjoint(CAUSES.get(first.cause, Row()).advised_by):
            evidence = words.prose(group.evidence.removeprefix("At the time: "))
            lines = _wrapped(evidence, " " * (2 + _LABEL_WIDTH), most=min(3, spare))
            spare -= len(lines)
            yield from lines
    if left_out := len(groups) - len(shown):
        yield f"  and {words.counted(left_out, 'more finding')}"


def _changes(report: Report) -> Iterator[str]:
    """Of several jobs, those of one that has stopped, or else of the longest."""
    if not (advised := [job for job in report.jobs if job.changes]):
        return
    job = max(advised, key=lambda job: (job.changes[0].comes_first, job.time.wall_seconds or 0.0))
    for place, line in enumerate(changes.numbered(job)):
        first, *rest = _wrapped(line, " " * (5 + _LABEL_WIDTH), most=3 if len(job.changes) == 1 else 2)
        yield from (*_labelled("" if place else "change first", first.lstrip()), *rest)


def _labelled(label: str, text: str) -> list[str]:
    return [f"  {label:{_LABEL_WIDTH}}{words.clipped(text, 2 * SUMMARY_WIDTH)}"] if text else []


def _wrapped(text: str, indent: str, most: int) -> list[str]:
    lines = textwrap.wrap(
        _BEFORE_A_UNIT.sub("\N{NO-BREAK SPACE}", text),
        SUMMARY_WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        max_lines=most,
        placeholder="...",
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]
