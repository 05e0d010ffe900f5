"""`stepwatch prune`: the only command that deletes runs."""

import os

import click

from stepwatch.parsing import values
from stepwatch.parsing.errors import printable
from stepwatch.report.files import UnreadableRunError
from stepwatch.report.lookup import run_folders
from stepwatch.report.pruning import old_run
from stepwatch.runs import folders, growth
from stepwatch.views.words import counted, size


@click.command("prune")
@click.option(
    "--older-than",
    required=True,
    type=values.age,
    metavar="AGE",
    help="Since the run was last written, such as 90d, 2w or 12h.",
)
@click.option("--dry-run", "-n", is_flag=True, help="List the runs, and delete nothing.")
def command(older_than: float, dry_run: bool) -> None:
    """List and delete old runs. One that is still running is kept."""
    try:
        paths = sorted(run_folders())
    except UnreadableRunError as error:
        click.echo(printable(f"stepwatch: {error}"), err=True)
        raise SystemExit(1) from None
    verb, sizes, has_failed = "Would delete" if dry_run else "Deleted", [], False
    for path in paths:
        try:
            run = old_run(path, older_than)
            if run and run.why_kept:
                click.echo(printable(f"Kept {path.name}: {run.why_kept}"))
            elif run:
                if not dry_run:
                    folders.remove(path)
                sizes.append(run.size_bytes)
                days = counted(int(run.age_seconds // 86400), "day")
                click.echo(printable(f"{verb} {path.name} ({days} old, {size(run.size_bytes)})"))
        except OSError as error:
            has_failed = True
            click.echo(printable(f"stepwatch: cannot prune {path}: {error.strerror}"), err=True)
    runs = folders.runs_folder(os.environ)
    click.echo(printable(f"{verb} {counted(len(sizes), 'run')} in {runs}, {size(sum(sizes))} in all."))
    if sizes and not dry_run:
        growth.notice_again(runs)
    if has_failed:
        raise SystemExit(1)
