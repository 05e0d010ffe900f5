"""`stepwatch status`: a daemon's findings, jobs and GPUs."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator

import click

from stepwatch.cli.url_option import url_option
from stepwatch.parsing.errors import printable
from stepwatch.status.fetch import FetchError, Reply, fetch

REFRESH_SECONDS = 2.0


@click.command("status")
@url_option
@click.option("--job", metavar="NAME", help="Show this job only.")
@click.option("--watch", is_flag=True, help="Refresh until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print /api/v1/status; with --watch, one a line.")
def command(endpoint: str, job: str | None, watch: bool, as_json: bool) -> None:
    """Show a daemon's findings, jobs and GPUs."""

    def ask() -> Reply:
        return fetch(endpoint) if job is None else fetch(endpoint).about(job)

    try:
        first = ask()
    except FetchError as error:
        _complain(error)
        raise SystemExit(1) from None
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            (_stream_json if as_json else _redraw)(_replies(first, ask))
    elif as_json:
        click.echo(json.dumps(first.as_sent, indent=2))
    else:
        from stepwatch.views import terminal  # rich is slow to import

        console = terminal.make_console()
        console.print(terminal.view(first.status, console.width))


def _complain(error: FetchError) -> None:
    click.echo(printable(f"stepwatch: {error}"), err=True)


def _replies(first: Reply, ask: Callable[[], Reply]) -> Iterator[Reply | FetchError]:
    """Outlasts a restart of the daemon."""
    yield first
    while True:
        time.sleep(REFRESH_SECONDS)
        try:
            yield ask()
        except FetchError as error:
            yield error


def _stream_json(replies: Iterator[Reply | FetchError]) -> None:
    for reply in replies:
        if isinstance(reply, FetchError):
            _complain(reply)
        else:
            click.echo(json.dumps(reply.as_sent))


def _redraw(replies: Iterator[Reply | FetchError]) -> None:
    from stepwatch.views import terminal

    console = terminal.make_console()
    with terminal.refreshing(console) as show:
        for reply in replies:
            if isinstance(reply, FetchError):
                show(terminal.plain(f"Trying again: {reply}", "bold red"))
            else:
                show(terminal.view(reply.status, console.width))
