"""`stepwatch rehearse`: measure a training command's memory and speed with no GPU."""

import json
import signal
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import click

from stepwatch.cli.job_options import BY_UNDERSCORE_TOO, echo_with_bars, given, job_options, read_target
from stepwatch.jobspec.job_keys import RANKS
from stepwatch.launch.command_line import script_name
from stepwatch.parsing.errors import ConfigError, printable
from stepwatch.parsing.values import amount, whole
from stepwatch.planning.outcome import Answer, Try
from stepwatch.planning.speed import RunSize
from stepwatch.planning.target import Target
from stepwatch.rehearsal.answer import answer_of
from stepwatch.rehearsal.as_json import try_as_json
from stepwatch.rehearsal.search import best_of, combinations, read_values, search, with_values
from stepwatch.rehearsal.standard_job import standard_command
from stepwatch.rehearsal.supervisor import RehearsalError, Request, rehearse
from stepwatch.views.plan import flag, joined, notes
from stepwatch.views.rehearsal import answer_as_text, remedy_rows
from stepwatch.views.speed import table

DEFAULT_GPU = "H100"
T = TypeVar("T")
_COUNT = whole(1, 10**18, suffixes=True)


class _Progress:
    """A line for each change."""

    def __init__(self) -> None:
        self._began, self._last, self.subject = time.monotonic(), "", ""

    def __call__(self, doing: str) -> None:
        if (doing := self.subject + doing) != self._last:
            self._last = doing
            click.echo(f"stepwatch: {time.monotonic() - self._began:3.0f} s  {printable(doing)}", err=True)


def _what_to_run(words: list[str], keys: dict[str, str]) -> tuple[list[str], int | None]:
    if not words:
        if "model" not in keys:
            raise ConfigError("nothing to rehearse; give a command after --, or --model and job keys")
        return standard_command(keys)
    if others := keys.keys() - {"world_size"}:
        raise ConfigError(f"{flag(min(others))} is for the standard loop; a command sets such things itself")
    try:
        return words, RANKS(keys["world_size"]) if keys else None
    except ValueError as error:
        raise ConfigError(str(error), key="--world-size") from None


@click.command("rehearse", context_settings={**BY_UNDERSCORE_TOO, "allow_interspersed_args": False})
@click.option(
    "--gpu",
    metavar="NAME",
    multiple=True,
    help=f"A card (A100-40GB), a size (24GiB) or auto; {DEFAULT_GPU} by default. Repeat it to compare cards.",
)
@click.option(
    "--vary",
    metavar="NAME=A,B,C",
    multiple=True,
    help="Rehearse once for each value, which replaces {NAME}. NAME=1..64 finds the largest that fits.",
)
@click.option("--total-steps", metavar="N", help="Of the whole run, for its time.")
@click.option("--total-tokens", metavar="N", help="The same in tokens, such as 15e12 or 300B.")
@click.option("--price", metavar="P", multiple=True, help="Of a GPU-hour: one, or one for each --gpu.")
@click.option("--network", metavar="GBIT", help="Gb/s for each GPU between nodes.")
@click.option(
    "--steps", type=click.IntRange(1, 10_000), default=3, show_default=True, help="Optimizer steps to run."
)
@click.option(
    "--time-limit", type=click.FloatRange(1, 86_400), default=900, show_default=True, help="In seconds."
)
@click.option("--allow-network", is_flag=True, help="For a script that streams its data or downloads.")
@click.option("--unguarded", is_flag=True, help="Let the script change your real files and use the network.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print a list with an object for each try, as `plan --json` does."
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def command(
    words: tuple[str, ...],
    gpu: tuple[str, ...],
    vary: tuple[str, ...],
    total_steps: str | None,
    total_tokens: str | None,
    price: tuple[str, ...],
    network: str | None,
    steps: int,
    time_limit: float,
    allow_network: bool,
    unguarded: bool,
    as_json: bool,
    **keys: str | None,
) -> None:
    """Run a training command's first steps with no GPU, and give its memory, speed and cost.

    \b
    stepwatch rehearse --gpu H100 -- torchrun --nnodes 8 --nproc-per-node 8 train.py
    stepwatch rehearse --gpu A100 --gpu H100 --vary B=1..64 -- python train.py --batch {B}
    stepwatch rehearse --model config.json --world-size 64 --micro-batch-size 1 --sequence-length 4096
    """
    job_keys = {key: text for key, value in keys.items() if (text := given(value))}

    def what_to_run(varied: dict[str, str]) -> tuple[list[str], int | None]:
        chosen = {key: with_values(text, varied) for key, text in job_keys.items()}
        return _what_to_run([with_values(word, varied) for word in words], chosen)

    try:
        targets = [read_target(name) for name in list(filter(given, gpu)) or [DEFAULT_GPU]]
        sizes = dict(
            zip(targets, _run_sizes(total_steps, total_tokens, price, network, len(targets)), strict=True)
        )
        values = read_values(vary, [*words, *job_keys.values()], len(sizes))
        for varied in combinations(values):  # before the first has taken its time
            what_to_run(varied)
    except ConfigError as error:
        click.echo(f"stepwatch: {error}", err=True)
        raise SystemExit(2) from None
    is_search, progress = bool(values) or len(sizes) > 1, _Progress()

    def attempt(target: Target, varied: dict[str, str]) -> Answer | str:
        progress.subject = " ".join((target.name, *map("=".join, varied.items()))) + ": " if is_search else ""
        try:
            to_run, world_size = what_to_run(varied)
            request = Request(to_run, target, world_size, steps, time_limit, allow_network, not unguarded)
            return answer_of(
                (words and script_name(to_run)) or "job", rehearse(request, progress), target, sizes[target]
            )
        except (RehearsalError, ConfigError) as error:
            for line in (*getattr(error, "log", "").splitlines(), f"stepwatch: could not rehearse: {error}"):
                click.echo(printable(line), err=True)
            return str(error)

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that it has cleared up when it exits
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    _show(search(list(sizes), values, attempt), is_search, as_json)


def _run_sizes(
    steps: str | None, tokens: str | None, prices: tuple[str, ...], network: str | None, cards: int
) -> list[RunSize]:
    """For each card."""
    if given(steps) and given(tokens):
        raise ConfigError("give --total-steps or --total-tokens, and not both")
    if len(prices) not in (0, 1, cards):
        raise ConfigError("give one, or one for each --gpu", key="--price")
    size = RunSize(_read("--total-steps", steps, _COUNT), _read("--total-tokens", tokens, _COUNT))
    size = size._replace(gigabits=_read("--network", network, amount))
    each = [_read("--price", price, amount) for price in prices or [None]]
    return [size._replace(price=each[card % len(each)]) for card in range(cards)]


def _read(option: str, text: str | None, parse: Callable[[object], T]) -> T | None:
    try:
        return parse(text) if given(text) else None
    except ValueError as error:
        raise ConfigError(str(error), key=option) from None


def _show(tries: list[Try], is_search: bool, as_json: bool) -> None:
    answers = [each.result for each in tries if isinstance(each.result, Answer)]
    if not answers:
        raise SystemExit(1)
    best = best_of(tries) if is_search else None
    if as_json:
        click.echo(json.dumps([try_as_json(each, best) for each in tries], indent=2))
    elif best:
        nearest = min(answers, key=lambda answer: answer.short_by_bytes)
        assumed = dict.fromkeys(note for answer in answers for note in answer.plan.assumptions)
        remedies = () if any(each.fits for each in tries) else remedy_rows(nearest)
        echo_with_bars(lambda _: joined(notes("Assumptions", list(assumed)), table(tries, *best), remedies))
    else:
        echo_with_bars(lambda block: answer_as_text(answers[0], block))


command.params.extend(job_options())
