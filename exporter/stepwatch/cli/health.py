"""`stepwatch health`: whether this node should take jobs."""

import click
import msgspec

from stepwatch.cli.url_option import url_option
from stepwatch.status.fetch import FetchError, fetch_health
from stepwatch.status.health import NodeHealth

EXIT_CODES = {"healthy": 0, "unhealthy": 1, "unknown": 2}


@click.command("health")
@url_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the line.")
def command(endpoint: str, as_json: bool) -> None:
    """Say whether this node should take jobs.

    Prints one line, and exits with 0 for yes, 1 for no and 2 for unknown.
    """
    try:
        health = fetch_health(endpoint)
    except FetchError as error:
        health = NodeHealth(state="unknown", reason=str(error))
    # As bytes, since an error from the locale's encoding would exit with 1, and drain the node.
    click.echo(msgspec.json.format(msgspec.json.encode(health)) if as_json else health.line.encode())
    raise SystemExit(EXIT_CODES[health.state])
