"""`stepwatch pods`: copies the kubelet's GPU allocations to a file that the daemon can read."""

import logging
import signal
import sys
import time
from pathlib import Path

import click

from stepwatch.holders import pods_file

log = logging.getLogger(__name__)


@click.command("pods")
@click.option(
    "--socket",
    type=Path,
    metavar="PATH",
    default="/var/lib/kubelet/pod-resources/kubelet.sock",
    show_default=True,
    help="The kubelet's pod-resources socket.",
)
@click.option("--output", type=Path, metavar="FILE", required=True, help="The daemon's --pods.file.")
@click.option(
    "--interval",
    type=click.FloatRange(0.1, pods_file.STALE_AFTER_SECONDS / 2),
    default=10.0,
    show_default=True,
    help="Seconds between questions.",
)
def command(socket: Path, output: Path, interval: float) -> None:
    """Tell the daemon which pods hold GPUs."""
    try:
        from stepwatch.holders.kubelet import KubeletError, list_allocations
    except ImportError as error:
        is_missing = isinstance(error, ModuleNotFoundError)
        advice = "install stepwatch with its `kubernetes` extra" if is_missing else "gRPC needs libstdc++6"
        raise click.ClickException(f"{error}; {advice}") from None
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    logged = None
    while True:
        try:
            pods_file.write(output, list_allocations(socket))
            level, state = logging.INFO, f"copying from {socket} to {output}"
        except KubeletError as error:
            level, state = logging.WARNING, f"cannot ask the kubelet at {socket}: {str(error)!r}"
        except OSError as error:
            level, state = logging.WARNING, f"cannot write {output}: {error.strerror}"
        if state != logged:
            log.log(level, "%s", logged := state)
        time.sleep(interval)
