"""`stepwatch report`: one recorded run, ended or live, over all its nodes."""

import contextlib
import gc
import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from stepwatch.cli.values import causes_in, parsed_by
from stepwatch.config import load_config
from stepwatch.parsing.errors import ConfigError, printable
from stepwatch.report import gates
from stepwatch.report.build import report_of
from stepwatch.report.files import UnreadableRunError
from stepwatch.report.lookup import PREVIOUS, find_other, find_run
from stepwatch.status.report import Report
from stepwatch.views.report import comparison, html, text

REFRESH_SECONDS, REST_FOR_A_REFRESH = 2.0, 4  # times what it took, so that a large run is read seldom
GATE_FAILED = 3


@click.command("report")
@click.argument("run", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--html", "page", metavar="FILE", type=Path, help="Write a page that needs no other file.")
@click.option(
    "--against", metavar="RUN", help=f"Also say what changed since that run, or since `{PREVIOUS}`."
)
@click.option("--config", metavar="FILE", type=Path, help="Thresholds and job keys, as for serve.")
@click.option("--watch", is_flag=True, help="Follow the run until it ends; with --json, one report a line.")
@click.option(
    "--fail-if-slower",
    metavar="SHARE",
    callback=parsed_by("share"),
    help="Exit with 3 if throughput fell by more than this, such as 5%, and than the runs' noise.",
)
@click.option(
    "--fail-on",
    metavar="CAUSE|critical",
    multiple=True,
    callback=causes_in("critical", "warning"),
    help="Exit with 3 if such a finding held.",
)
def command(run: str | None, **options: Any) -> None:
    """Report on a recorded RUN: an id, a folder or a job's name, and by default the newest."""
    gc.disable()  # a large run makes millions of objects, and next to no cycles
    try:
        failures = _report(run, **options)
    except ConfigError as error:
        click.echo(str(error), err=True)
        raise SystemExit(2) from None
    except UnreadableRunError as error:
        failures, code = [str(error)], 1
    else:
        code = GATE_FAILED if failures else 0
    for failure in failures:
        click.echo(printable(f"stepwatch: {failure}"), err=True)
    raise SystemExit(code)


def _report(
    run: str | None,
    as_json: bool,
    page: Path | None,
    against: str | None,
    config: Path | None,
    watch: bool,
    fail_if_slower: float | None,
    fail_on: list[str],
) -> list[str]:
    settings, folder = load_config(config) if config else None, find_run(run)
    report = report_of(folder, settings)
    against = PREVIOUS if against is None and fail_if_slower is not None else against
    other = None if against is None else report_of(find_other(against, report.run), settings)
    if watch:
        report = _follow(report, lambda: report_of(folder, settings), as_json, page)
    for each in filter(None, (report, other)):
        for problem in each.problems:
            click.echo(printable(f"stepwatch: {each.run.id}: {problem}"), err=True)
    changes = comparison.compare(report, other) if other else None
    if as_json:
        click.echo(_as_json(report, changes, indent=None if watch else 2))
    elif page is None:
        click.echo(text.full(report, shutil.get_terminal_size((120, 24)).columns))
        if changes:
            click.echo(f"\n{comparison.as_text(changes)}")
    if page is not None:
        _write(page, html.render(report, changes))
        click.echo(printable(f"Wrote {page}"), err=True)
    failures = list(gates.findings_that_fail(report, fail_on))
    if changes and fail_if_slower is not None:
        failures += gates.slowdowns_that_fail(changes, fail_if_slower)
    return failures


def _follow(report: Report, read: Callable[[], Report], as_json: bool, page: Path | None) -> Report:
    from stepwatch.views import terminal

    console, took = terminal.make_console(), 0.0
    with contextlib.ExitStack() as stack:
        show = None if as_json else stack.enter_context(terminal.refreshing(console, is_kept=False))
        while report.run.outcome == "running":
            if show:
                show(terminal.lines(text.summary(report, is_kept=False)))
            else:
                click.echo(_as_json(report, None, indent=None))
            if page is not None:
                _write(page, html.render(report))
            gc.collect()
            try:
                time.sleep(max(REFRESH_SECONDS, REST_FOR_A_REFRESH * took))
                began, report = time.monotonic(), read()
            except KeyboardInterrupt:
                raise SystemExit(130) from None
            took = time.monotonic() - began
    return report


def _as_json(report: Report, changes: comparison.Comparison | None, indent: int | None) -> str:
    return json.dumps({**msgspec.to_builtins(report), "against": msgspec.to_builtins(changes)}, indent=indent)


def _write(page: Path, content: str) -> None:
    try:
        page.write_text(content, encoding="utf-8", errors="replace")
    except OSError as error:
        raise UnreadableRunError(f"cannot write {page}: {error.strerror}") from None
