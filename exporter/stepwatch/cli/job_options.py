"""What `plan` and `rehearse` share: job keys as flags, the card, and output with bars."""

import sys
from collections.abc import Callable, Iterator

import click

from stepwatch.jobspec import JOB_KEYS
from stepwatch.parsing.errors import ConfigError, printable
from stepwatch.parsing.values import boolean
from stepwatch.planning.target import THIS_MACHINE, Target, parse_target
from stepwatch.views.plan import flag

BY_UNDERSCORE_TOO = {"token_normalize_func": lambda name: name.replace("_", "-")}


def job_options() -> Iterator[click.Option]:
    for key, job_key in JOB_KEYS.items():
        if job_key.parse is boolean:
            yield click.Option(
                [flag(key)], is_flag=False, flag_value="true", metavar="[true|false]", help=f"{job_key.help}."
            )
        elif key != "name":
            yield click.Option([flag(key)], metavar="VALUE", help=f"{job_key.help}.", hidden=key == "sockets")


def given(text: str | None) -> str | None:
    """A blank value, as from an empty cell or variable, is not given."""
    return text if text and text.strip() else None


def read_target(gpu: str) -> Target:
    if gpu.strip().lower() not in THIS_MACHINE:
        try:
            return parse_target(gpu)
        except ValueError as error:
            raise ConfigError(str(error), key="--gpu") from None
    from stepwatch.planning.local_gpu import NoGpuError, local_target  # slow to import

    try:
        return local_target()
    except NoGpuError as error:
        message = f"stepwatch: cannot read this machine's GPU: {error}; give --gpu a name or a size"
        click.echo(printable(message), err=True)
        raise SystemExit(1) from None


def echo_with_bars(render: Callable[[str], str]) -> None:
    """`render` takes the character that bars are made of."""
    encoding = sys.stdout.encoding or "ascii"
    text = render("█" if "█".encode(encoding, "ignore") else "#")
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))
