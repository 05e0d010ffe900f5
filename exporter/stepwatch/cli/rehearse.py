"""`stepwatch rehearse`: measure a training command's memory with no GPU."""

import json
import signal
import sys
import time

import click

from stepwatch.cli.job_options import BY_UNDERSCORE_TOO, echo_with_bars, given, job_options, read_target
from stepwatch.jobspec.job_keys import RANKS
from stepwatch.launch.command_line import script_name
from stepwatch.parsing.errors import ConfigError, printable
from stepwatch.rehearsal.answer import answer_as_json, answer_of
from stepwatch.rehearsal.standard_job import standard_command
from stepwatch.rehearsal.supervisor import RehearsalError, Request, rehearse
from stepwatch.views.plan import flag
from stepwatch.views.rehearsal import answer_as_text

DEFAULT_GPU = "H100"


class _Progress:
    """A line for each change."""

    def __init__(self) -> None:
        self._began, self._last = time.monotonic(), ""

    def __call__(self, doing: str) -> None:
        if doing != self._last:
            self._last = doing
            click.echo(f"stepwatch: {time.monotonic() - self._began:3.0f} s  {printable(doing)}", err=True)


def _what_to_run(words: tuple[str, ...], keys: dict[str, str]) -> tuple[list[str], int | None]:
    if not words:
        if "model" not in keys:
            raise ConfigError("nothing to rehearse; give a command after --, or --model and job keys")
        return standard_command(keys)
    if others := keys.keys() - {"world_size"}:
        raise ConfigError(f"{flag(min(others))} is for the standard loop; a command sets such things itself")
    try:
        return list(words), RANKS(keys["world_size"]) if keys else None
    except ValueError as error:
        raise ConfigError(str(error), key="--world-size") from None


@click.command("rehearse", context_settings={**BY_UNDERSCORE_TOO, "allow_interspersed_args": False})
@click.option(
    "--gpu", metavar="NAME", help=f"A card (A100-40GB), a size (24GiB) or auto; {DEFAULT_GPU} by default."
)
@click.option(
    "--steps", type=click.IntRange(1, 10_000), default=3, show_default=True, help="Optimizer steps to run."
)
@click.option(
    "--time-limit", type=click.FloatRange(1, 86_400), default=900, show_default=True, help="In seconds."
)
@click.option("--allow-network", is_flag=True, help="For a script that streams its data or downloads.")
@click.option("--unguarded", is_flag=True, help="Let the script change your real files and use the network.")
@click.option("--json", "as_json", is_flag=True, help="Print a list with one object, as `plan --json` does.")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def command(
    words: tuple[str, ...],
    gpu: str | None,
    steps: int,
    time_limit: float,
    allow_network: bool,
    unguarded: bool,
    as_json: bool,
    **keys: str | None,
) -> None:
    """Run a training command's first steps with no GPU, and give its memory.

    \b
    stepwatch rehearse --gpu H100 -- torchrun --nnodes 8 --nproc-per-node 8 train.py
    stepwatch rehearse --model config.json --world-size 64 --micro-batch-size 1 --sequence-length 4096
    """
    try:
        to_run, world_size = _what_to_run(
            words, {key: text for key, value in keys.items() if (text := given(value))}
        )
        target = read_target(given(gpu) or DEFAULT_GPU)
        request = Request(to_run, target, world_size, steps, time_limit, allow_network, not unguarded)
    except ConfigError as error:
        click.echo(f"stepwatch: {error}", err=True)
        raise SystemExit(2) from None
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that it has cleared up when it exits
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        outcomes = rehearse(request, _Progress())
    except RehearsalError as error:
        for line in (*error.log.splitlines(), f"stepwatch: could not rehearse: {error}"):
            click.echo(printable(line), err=True)
        raise SystemExit(1) from None
    answer = answer_of((words and script_name(words)) or "job", outcomes, request.target)
    if as_json:
        click.echo(json.dumps([answer_as_json(answer)], indent=2))
    else:
        echo_with_bars(lambda block: answer_as_text(answer, block))


command.params.extend(job_options())
