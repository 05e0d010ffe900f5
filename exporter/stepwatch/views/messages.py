"""What the watcher says while a job runs: lines for its log, and notifications."""

import html
import os
import shlex
import time
from pathlib import Path

from stepwatch.parsing.errors import printable
from stepwatch.status.document import Finding, Status
from stepwatch.status.report import Report
from stepwatch.views import failures, jobs, words
from stepwatch.views.findings import FindingGroup
from stepwatch.views.report import wording
from stepwatch.views.report.masking import masked
from stepwatch.wire.frames import short_path
from stepwatch.wire.messages import site_in

MOST_STACKS = 3
MOST_TEXT = 3000  # Slack shows no more in one piece


def log_lines(group: FindingGroup) -> str:
    first = group.first
    heading = f"{first.severity.upper()} {first.cause} on {group.ranks} of {group.job}"
    return _logged(
        heading, words.prose(group.evidence), *_stacks(group), f"Next: {words.prose(first.advice)}"
    )


def goes_on(job: str, seconds: float) -> str:
    return _logged(f"{job} goes on, after standing still for about {words.age(seconds)}")


def ending(group: FindingGroup, grace_seconds: float) -> str:
    heading = f"ending {group.job} for {group.first.cause} on {group.ranks}, as --end-on asks"
    return _logged(f"{heading}: SIGTERM now, and SIGKILL in {words.age(grace_seconds)}", *_stacks(group))


def _stacks(group: FindingGroup) -> list[str]:
    return [f"{stack.title}: {', '.join(stack.lines)}" for stack in group.stacks[:MOST_STACKS]]


def _logged(heading: str, *lines: str) -> str:
    """Each line is marked, as those of the job's ranks may come in between."""
    first = f"{words.moment(time.time(), '%H:%M:%S')} {heading}"
    return "\n".join(printable(f"stepwatch: {line}") for line in (first, *(f"  {each}" for each in lines)))


def host_of(finding: Finding, status: Status) -> str | None:
    ranks = (rank for job in status.jobs if job.name == finding.job for rank in job.ranks)
    return next((rank.host for rank in ranks if rank.rank == finding.rank), None)


def of_finding(group: FindingGroup, status: Status, folder: Path) -> dict[str, object]:
    first = masked(group.first)
    host, line = host_of(group.first, status), _line(first)
    heading = (
        f"{first.job}: {first.cause} on {group.ranks}{failures.on_host(host)}{f', at {line}' * bool(line)}"
    )
    keys = {"job": first.job, "cause": first.cause, "rank": first.rank, "host": host, "line": line}
    lines = [heading, words.prose(first.evidence), f"Next: {words.prose(first.advice)}"]
    return _message("finding", lines, str(folder), {**keys, "severity": first.severity})


def of_end(report: Report) -> dict[str, object]:
    folder, report = report.run.folder, masked(report)
    run, lines = report.run, [wording.headline(report), words.prose(failures.of_run(report))]
    blamed = run.ended_for or run.cause
    rank, host = (blamed.rank, blamed.host) if blamed else (None, None)
    own = (each for each in reversed(report.findings) if each.rank == rank and each.severity == "critical")
    line = next(filter(None, map(_line, own)), None)
    for job in report.jobs[:1] if len(report.jobs) == 1 else ():
        lines.append(
            words.known(
                ("Steps: {}", jobs.steps_line(job) or words.UNKNOWN),
                ("{} a step", words.duration(job.scores.step_seconds)),
                ("MFU {}", words.score(None if job.scores.mfu_implausible else job.scores.mfu)),
                ("goodput {}", words.score(job.scores.goodput)),
            )
        )
    lines.insert(2, f"Its line: {line}" if line else "")
    keys = {"job": run.job, "outcome": run.outcome, "exit_code": run.exit_code, "rank": rank, "host": host}
    return _message("end", lines, folder, {**keys, "line": line})


def _line(finding: Finding) -> str | None:
    site = site_in(tuple(finding.stack)) if finding.stack else None
    return f"{short_path(site.file)}:{site.line}" if site else None


def _message(event: str, lines: list[str], folder: str, keys: dict[str, object]) -> dict[str, object]:
    """Slack reads `<`, `>` and `&` as the marks of a link or a mention."""
    told = words.clipped("\n".join(map(printable, filter(None, lines))), MOST_TEXT)
    text = f"{told}\nFor the report: stepwatch report {printable(shlex.quote(folder))}"
    plain = {"text": html.escape(text, quote=False), "mrkdwn": False}
    return {**plain, "event": event, "run": os.path.basename(folder), **keys}
