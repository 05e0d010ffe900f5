"""`stepwatch status`: a daemon's findings, jobs and GPUs."""

import contextlib
import gc
import json
import time
from collections.abc import Callable, Iterator

import click
import msgspec

from stepwatch.cli.url_option import LOCAL_DAEMON
from stepwatch.parsing.errors import printable
from stepwatch.status.document import PATH
from stepwatch.status.fetch import FetchError, Reply, fetch, parse_url

REFRESH_SECONDS = 2.0


def _prometheus_url(text: str) -> str:
    """As for a daemon, but with Prometheus's port."""
    has_port_or_scheme = "://" in text or text.rpartition(":")[2].isdigit()
    return parse_url(text if has_port_or_scheme else f"{text.strip()}:9090").removesuffix(PATH)


@click.command("status")
@click.option(
    "--url",
    "endpoints",
    metavar="URL",
    type=parse_url,
    multiple=True,
    help=f"The daemon, as a URL or HOST[:PORT]; {LOCAL_DAEMON} by default. With --job, one for each node.",
)
@click.option(
    "--prometheus", metavar="URL", type=_prometheus_url, help="With --job, finds the job's daemons."
)
@click.option("--job", metavar="NAME", help="Show this job only.")
@click.option("--watch", is_flag=True, help="Refresh until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print /api/v1/status; with --watch, one a line.")
def command(
    endpoints: tuple[str, ...], prometheus: str | None, job: str | None, watch: bool, as_json: bool
) -> None:
    """Show a daemon's findings, jobs and GPUs, or one job over all its nodes."""
    is_spread = prometheus is not None or len(endpoints) > 1
    if is_spread and job is None:
        raise click.UsageError("several daemons, or --prometheus, need --job")

    def ask() -> Reply:
        if is_spread and job is not None:
            return _over_nodes(job, endpoints, prometheus)
        reply = fetch(endpoints[0] if endpoints else parse_url(LOCAL_DAEMON))
        return reply if job is None else reply.about(job)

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


def _over_nodes(job: str, endpoints: tuple[str, ...], prometheus: str | None) -> Reply:
    from stepwatch.report.across_nodes import joined
    from stepwatch.status.nodes import ask_nodes, nodes_of

    gc.disable()  # a large job makes many objects, and next to no cycles
    gc.collect()
    found = nodes_of(job, prometheus) if prometheus else []
    parts, unanswered = ask_nodes(list(dict.fromkeys([*endpoints, *found])), job)
    if not (parts := [part for part in parts if part.status.jobs]):
        raise FetchError(
            "; ".join([f'no daemon has a job named "{job}"', *(each.why for each in unanswered[:8])])
        )
    status = joined(parts, unanswered)
    return Reply(status, msgspec.to_builtins(status))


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
