"""What the commands that run a daemon share."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import click

from stepwatch.daemon.ingest.listeners import ListenError
from stepwatch.daemon.logs import logging_in_background
from stepwatch.daemon.settings import DEFAULT_WEB_ADDRESS, SettingsError
from stepwatch.parsing.errors import ConfigError
from stepwatch.wire.address import parse_host_and_port

web_address_option: Callable[[Any], Any] = click.option(
    "--web.listen-address",
    "web_address",
    metavar="HOST:PORT",
    type=parse_host_and_port,
    default=DEFAULT_WEB_ADDRESS.host_and_port,
    show_default=True,
    help="Where to serve HTTP. An empty host is every interface, and port 0 is any free port.",
)


@contextlib.contextmanager
def daemon_errors_as_exit_codes(log_level: int) -> Iterator[None]:
    try:
        with logging_in_background(log_level):
            yield
    except (ConfigError, SettingsError, ListenError) as error:
        click.echo(f"stepwatch: {error}", err=True)
        raise SystemExit(1 if isinstance(error, ListenError) else 2) from None
