import compileall
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import click

from stepwatch.cli.values import causes_in, parsed_by
from stepwatch.client.identity import is_disabled
from stepwatch.client.integrations.trackers import LOG_TO_VARIABLE, TRACKERS
from stepwatch.client.safety.notices import QUIET_VARIABLE, warn_once
from stepwatch.launch.command_line import isolating_flag
from stepwatch.launch.environment import job_name, watched_environment
from stepwatch.launch.finish import CONFIG_VARIABLE, FILE_VARIABLE
from stepwatch.launch.process import CannotStartError, inherited_environment, replace_with
from stepwatch.launch.recording import VARIABLES, start_recording
from stepwatch.launch.start import start
from stepwatch.launch.startup import INJECTED_FOLDER
from stepwatch.launch.watching import URL_VARIABLE, Plan
from stepwatch.runs import folders
from stepwatch.wire.limits import MAX_LABEL_LENGTH

GRACE_SECONDS = 30.0


def _checked_name(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not (name.strip() and len(name) <= MAX_LABEL_LENGTH):
        raise click.BadParameter(f"a job's name has 1 to {MAX_LABEL_LENGTH} characters")
    return name


def _checked_url(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    """The error does not repeat it, as it is a secret."""
    from urllib.parse import urlsplit

    if not (url := (url or "").strip()):
        return None
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise click.BadParameter("it must be an http:// or https:// address, with no spaces")


def _trackers(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    names = ",".join(lists).lower().replace(",", " ").split()
    if lists and (not names or set(names) - set(TRACKERS)):
        raise click.BadParameter(f"the trackers are {', '.join(TRACKERS)}")
    return names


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
@click.option("--no-record", is_flag=True, help="Keep no record, and so print no findings and no summary.")
@click.option("--quiet", is_flag=True, help="Print no findings and no summary.")
@click.option("--config", metavar="FILE", type=Path, help="Thresholds, limits and job keys, as for serve.")
@click.option(
    "--end-on",
    metavar="CAUSE[,CAUSE]",
    multiple=True,
    callback=causes_in(),
    help="End the command, with exit code 75, once such a finding holds: hang or not_learning, say.",
)
@click.option(
    "--grace",
    metavar="TIME",
    callback=parsed_by("seconds"),
    help=f"From the SIGTERM of --end-on to its SIGKILL; {GRACE_SECONDS:g} s by default.",
)
@click.option(
    "--notify-url",
    metavar="URL",
    envvar=URL_VARIABLE,
    callback=_checked_url,
    help=f"Post each critical finding and the run's end to this webhook; by default {URL_VARIABLE}.",
)
@click.option("--notify-command", metavar="COMMAND", help="Give the same JSON to this shell command's input.")
@click.option(
    "--log-to",
    metavar="TRACKER[,TRACKER]",
    multiple=True,
    callback=_trackers,
    help=f"Add figures to the script's own run in {', '.join(TRACKERS)}.",
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(words: tuple[str, ...], **options: Any) -> None:
    """Run an unchanged training command with every rank reporting, and record the run.

    \b
    stepwatch run -- torchrun --nproc-per-node 8 train.py
    """
    env = inherited_environment()
    is_url_given = options["notify_url"] and options["notify_url"] != env.get(URL_VARIABLE, "").strip()
    if options["folder"] is not None and (options["no_record"] or not options["folder"].strip()):
        raise click.UsageError("--record takes a folder, and does not go with --no-record")
    if options["no_record"] and (
        is_url_given or any(map(options.get, ("end_on", "notify_command", "log_to")))
    ):
        raise click.UsageError("--end-on, --notify-url, --notify-command and --log-to need the run's record")
    try:
        if os.pathsep in INJECTED_FOLDER:
            warn_once("run", f"not watching: PYTHONPATH cannot hold {INJECTED_FOLDER}, which has a colon")
        elif not is_disabled():
            env.pop(URL_VARIABLE, None)  # trackers and launchers record a job's environment
            _start_watched(words, env, options)
        replace_with(words, env)
    except CannotStartError as error:
        click.echo(f"stepwatch: {error}", err=True)
        sys.exit(error.exit_code)


def _start_watched(words: tuple[str, ...], inherited: dict[str, str], options: dict[str, Any]) -> None:
    config = options["config"] and str(options["config"].absolute())
    header: dict[str, Any] = {"limits": _limits(options["config"])} if config else {}
    compileall.compile_dir(INJECTED_FOLDER, quiet=2)  # or each Python that may not cache it would do so
    job, folder = options["job"], options["folder"]
    is_quiet = options["quiet"] or (not folder and FILE_VARIABLE in inherited)  # an outer one speaks
    header["job"] = job or job_name(inherited, words)
    own = {} if options["no_record"] else start_recording(inherited, words, folder, is_quiet, header)
    plan = Plan(
        logs=not is_quiet,
        summarises=not is_quiet and not own.get(QUIET_VARIABLE),
        config=config,
        end_on=options["end_on"],
        grace_seconds=options["grace"] or GRACE_SECONDS,
        notify_url=options["notify_url"],
        notify_command=options["notify_command"],
        feeds_trackers=bool(options["log_to"]),
        working_folder=os.path.realpath("/proc/self/cwd"),
    )
    if not own and not options["no_record"] and (plan.end_on or plan.notifies or plan.feeds_trackers):
        warn_once("watcher", "with no record, nothing will end the job, notify you or feed a tracker")
    settings = {CONFIG_VARIABLE: config, LOG_TO_VARIABLE: ",".join(options["log_to"])}
    kept = {key: inherited[key] for key in inherited if key not in VARIABLES}
    env = watched_environment(kept | own | {key: each for key, each in settings.items() if each}, words, job)
    if flag := isolating_flag(words):
        warn_once("run", f"Python started with {flag} is watched only if it calls stepwatch.instrument()")
    try:
        start(words, env, inherited, plan)
    except CannotStartError:
        if own and not plan.notifies:
            with contextlib.suppress(OSError):
                folders.withdraw(Path(own[FILE_VARIABLE]))
        raise


def _limits(path: Path) -> dict[str, object]:
    from stepwatch.config.schema import limits_of, load_config
    from stepwatch.parsing.errors import ConfigError

    try:
        return limits_of(load_config(path))
    except ConfigError as error:
        click.echo(str(error), err=True)
        sys.exit(2)
