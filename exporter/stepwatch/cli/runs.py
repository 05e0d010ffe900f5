"""`stepwatch runs`: the recorded runs."""

import json

import click
import msgspec

from stepwatch.parsing.errors import printable
from stepwatch.report.files import UnreadableRunError
from stepwatch.report.lookup import recorded_runs
from stepwatch.views.report import text


@click.command("runs")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def command(as_json: bool) -> None:
    """List recorded runs, newest first."""
    try:
        runs, problems = recorded_runs()
    except UnreadableRunError as error:
        click.echo(printable(f"stepwatch: {error}"), err=True)
        raise SystemExit(1) from None
    for problem in problems:
        click.echo(printable(f"stepwatch: {problem}"), err=True)
    click.echo(json.dumps(msgspec.to_builtins(runs), indent=2) if as_json else text.run_list(runs))
