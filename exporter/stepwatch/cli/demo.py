import asyncio
import contextlib
import logging
import math
import os
import tempfile
import time
from pathlib import Path

import click

from stepwatch.cli.daemon_options import daemon_errors_as_exit_codes, web_address_option
from stepwatch.config import Config
from stepwatch.daemon.service import Daemon
from stepwatch.daemon.settings import Options
from stepwatch.demo.devices import LiveOrReplay
from stepwatch.demo.faults import FAULTS
from stepwatch.demo.launch import training_job
from stepwatch.report.build import report_of
from stepwatch.report.files import UnreadableRunError
from stepwatch.views import summary, terminal
from stepwatch.views.report import text
from stepwatch.views.status import status_of
from stepwatch.wire.address import TcpAddress, UnixAddress

REFRESH_SECONDS = 2.0
LAST_WORDS_SECONDS = 2.0
CONFIG = Config(window_seconds=15.0, hang_after_seconds=6.0)


@click.command("demo")
@click.option("--fault", type=click.Choice(list(FAULTS)), help="Make the job go wrong, to see the finding.")
@click.option("--seconds", type=click.FloatRange(min=0, min_open=True), help="Stop after this long.")
@click.option("--ranks", type=click.IntRange(2, 64), help="The job's size; 2 to 4 by default.")
@web_address_option
def command(fault: str | None, seconds: float | None, ranks: int | None, web_address: TcpAddress) -> None:
    """Run the daemon beside a small, real training job."""
    ranks = ranks or min(4, max(2, (os.cpu_count() or 2) // 2))
    with (
        daemon_errors_as_exit_codes(logging.ERROR),
        tempfile.TemporaryDirectory(prefix="stepwatch") as folder,
    ):
        address = UnixAddress(os.path.join(folder, "demo.sock"))
        options = Options(web_address=web_address, listen=(address,), defaults=CONFIG)
        record = Path(folder, "run")
        record.mkdir()
        asyncio.run(_show(Daemon(options, LiveOrReplay), address, record, ranks, fault, seconds or math.inf))
        click.echo(f"\n{_summary(record)}")
        click.echo(f"A job of your own ends with such a summary too: {summary.HOW_TO_START}")


def _summary(record: Path) -> str:
    # That SIGTERM ended a rank is written just after the rank has gone.
    deadline = time.monotonic() + LAST_WORDS_SECONDS
    try:
        while True:
            report = report_of(record, CONFIG)
            states = {rank.state for job in report.jobs for rank in job.ranks}
            if states == {"terminated"} or time.monotonic() > deadline:
                return text.summary(report, is_kept=False)
            time.sleep(0.1)
    except UnreadableRunError:
        return "The demo ended before its ranks had started, so it has no report."


async def _show(
    daemon: Daemon, address: UnixAddress, record: Path, size: int, fault: str | None, seconds: float
) -> None:
    deadline, console = time.monotonic() + seconds, terminal.make_console()
    async with daemon.running():
        click.echo(f"The page is at {daemon.url}/ and metrics at {daemon.url}/metrics")
        click.echo(f"Training a small numpy model on {size} CPU ranks, paced to leave the machine idle.")
        click.echo("Its times and memory are measured. Ctrl-C stops the demo, and prints its report.")
        if fault:
            click.echo(f"The fault: {FAULTS[fault].format(rank=size - 1)}")
        click.echo()
        with (
            training_job(size, str(address), str(record), fault) as ranks,
            terminal.refreshing(console) as show,
        ):
            while (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(daemon.stopping.wait(), min(REFRESH_SECONDS, left))
                    return
                if not all(rank.is_alive() for rank in ranks):
                    raise click.ClickException("a rank of the demo's job ended")
                if (status := status_of(daemon.snapshot())).jobs:
                    # In a thread, so that the daemon still answers while nobody reads the output.
                    await asyncio.to_thread(show, terminal.view(status, console.width))
