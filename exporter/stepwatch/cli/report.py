"""`stepwatch report`: one recorded run, ended or live, over all its nodes."""

import gc
import json
import shutil
from pathlib import Path

import click
import msgspec

from stepwatch.config import load_config
from stepwatch.parsing.errors import ConfigError, printable
from stepwatch.report.build import find_run, report_of
from stepwatch.report.files import UnreadableRunError
from stepwatch.views.report import comparison, html, text


@click.command("report")
@click.argument("run", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--html", "page", metavar="FILE", type=Path, help="Write a page that needs no other file.")
@click.option("--against", metavar="RUN", help="Also say what changed since that run.")
@click.option(
    "--config", "config_file", metavar="FILE", type=Path, help="Thresholds and job keys, as for serve."
)
def command(
    run: str | None, as_json: bool, page: Path | None, against: str | None, config_file: Path | None
) -> None:
    """Report on a recorded RUN: an id or a folder, and by default the newest."""
    gc.disable()  # a large run makes millions of objects, and next to no cycles
    try:
        config = load_config(config_file) if config_file else None
        report = report_of(find_run(run), config)
        other = None if against is None else report_of(find_run(against), config)
    except ConfigError as error:
        click.echo(str(error), err=True)
        raise SystemExit(2) from None
    except UnreadableRunError as error:
        click.echo(printable(f"stepwatch: {error}"), err=True)
        raise SystemExit(1) from None
    for each in filter(None, (report, other)):
        for problem in each.problems:
            click.echo(printable(f"stepwatch: {each.run.id}: {problem}"), err=True)
    changes = comparison.compare(report, other) if other else None
    if as_json:
        click.echo(
            json.dumps({**msgspec.to_builtins(report), "against": msgspec.to_builtins(changes)}, indent=2)
        )
    elif page is None:
        click.echo(text.full(report, shutil.get_terminal_size((120, 24)).columns))
        if changes:
            click.echo(f"\n{comparison.as_text(changes)}")
    if page is not None:
        try:
            page.write_text(html.render(report, changes), encoding="utf-8", errors="replace")
        except OSError as error:
            click.echo(printable(f"stepwatch: cannot write {page}: {error.strerror}"), err=True)
            raise SystemExit(1) from None
        click.echo(printable(f"Wrote {page}"), err=True)
