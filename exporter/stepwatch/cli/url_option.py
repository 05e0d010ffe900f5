"""What the commands that ask a daemon share."""

from collections.abc import Callable
from typing import Any

import click

from stepwatch.status.fetch import parse_url
from stepwatch.wire.address import WEB_PORT

LOCAL_DAEMON = f"http://127.0.0.1:{WEB_PORT}"
url_option: Callable[[Any], Any] = click.option(
    "--url",
    "endpoint",
    metavar="URL",
    type=parse_url,
    default=LOCAL_DAEMON,
    show_default=True,
    help="The daemon, as a URL or HOST[:PORT].",
)
