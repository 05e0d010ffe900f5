import compileall
import contextlib
import os
import sys
from pathlib import Path

import click

from stepwatch.client.identity import is_disabled
from stepwatch.client.safety.notices import warn_once
from stepwatch.launch.command_line import isolating_flag
from stepwatch.launch.environment import job_name, watched_environment
from stepwatch.launch.finish import FILE_VARIABLE
from stepwatch.launch.monitor import start_monitor
from stepwatch.launch.process import CannotStartError, inherited_environment, replace_with
from stepwatch.launch.recording import VARIABLES, start_recording
from stepwatch.launch.startup import INJECTED_FOLDER
from stepwatch.runs import folders
from stepwatch.wire.limits import MAX_LABEL_LENGTH


def _checked_name(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not (name.strip() and len(name) <= MAX_LABEL_LENGTH):
        raise click.BadParameter(f"a job's name has 1 to {MAX_LABEL_LENGTH} characters")
    return name


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--job",
    metavar="NAME",
    callback=_checked_name,
    help="By default STEPWATCH_JOB, the script's name, or Slurm's job name.",
)
@click.option(
    "--record", "folder", metavar="DIR", help="This run's folder; by default a new one among your runs."
)
@click.option("--no-record", is_flag=True, help="Keep no record, and so print no summary.")
@click.option("--quiet", is_flag=True, help="Print no summary at the end.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    job: str | None, folder: str | None, no_record: bool, quiet: bool, words: tuple[str, ...]
) -> None:
    """Run an unchanged training command with every rank reporting, and record the run.

    \b
    stepwatch run -- torchrun --nproc-per-node 8 train.py
    """
    if folder is not None and (no_record or not folder.strip()):
        raise click.UsageError("--record takes a folder, and does not go with --no-record")
    env = inherited_environment()
    if os.pathsep in INJECTED_FOLDER:
        warn_once("run", f"not watching: PYTHONPATH cannot hold {INJECTED_FOLDER}, which has a colon")
    elif not is_disabled():
        compileall.compile_dir(INJECTED_FOLDER, quiet=2)  # or each Python that may not cache it would do so
        name = job or job_name(env, words)
        recording = {} if no_record else start_recording(env, words, name, folder, quiet)
        kept = {key: env[key] for key in env if key not in VARIABLES}
        env = watched_environment(kept | recording | start_monitor(env, recording), words, job)
        if flag := isolating_flag(words):
            warn_once("run", f"Python started with {flag} is watched only if it calls stepwatch.instrument()")
    try:
        replace_with(words, env)
    except CannotStartError as error:
        click.echo(f"stepwatch: {error}", err=True)
        if FILE_VARIABLE in env:
            with contextlib.suppress(OSError):
                folders.withdraw(Path(env[FILE_VARIABLE]))
        sys.exit(error.exit_code)
