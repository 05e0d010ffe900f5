import asyncio
import gc
import logging
from pathlib import Path
from typing import Any

import click

from stepwatch.cli.daemon_options import daemon_errors_as_exit_codes, web_address_option
from stepwatch.daemon.service import Daemon
from stepwatch.daemon.settings import Options
from stepwatch.devices.supervisor import NvmlSource
from stepwatch.holders.slurm_folder import DEFAULT_FOLDER
from stepwatch.wire.address import parse_address


@click.command("serve")
@click.option(
    "--config", "config_file", type=Path, metavar="FILE", help="A YAML config. A change or SIGHUP reloads it."
)
@web_address_option
@click.option(
    "--web.config.file",
    "web_config_file",
    type=Path,
    metavar="FILE",
    help="TLS and basic auth, in the Prometheus exporter toolkit's format.",
)
@click.option(
    "--listen",
    type=parse_address,
    multiple=True,
    metavar="ADDRESS",
    help="Where trainers report: unix:PATH or tcp:HOST:PORT. Repeatable; replaces the config's list.",
)
@click.option(
    "--pods.file", "pods_file", type=Path, metavar="FILE", help="The file that `stepwatch pods` writes."
)
@click.option(
    "--kubernetes.credentials",
    "kubernetes_credentials",
    type=Path,
    metavar="DIR",
    help="A service account's token and ca.crt, with which to ask how a pod ended.",
)
@click.option(
    "--late-driver.file",
    "late_driver_file",
    type=Path,
    metavar="FILE",
    help="For a container: exit, to be restarted, if no GPU shows although the node's driver is loaded. "
    "FILE counts the tries.",
)
@click.option(
    "--slurm.folder",
    "slurm_folder",
    type=Path,
    metavar="DIR",
    default=DEFAULT_FOLDER,
    show_default=True,
    help="Where Slurm's prolog lists the jobs that hold GPUs.",
)
def command(**options: Any) -> None:
    """Run the daemon that watches this node's GPUs and trainers.

    By default, trainers report to /run/stepwatch/stepwatch.sock or, if this user may not make that, to
    a socket in the temporary folder. They look in both places.
    """
    with daemon_errors_as_exit_codes(logging.INFO):
        daemon = Daemon(Options(**options), NvmlSource)
        gc.freeze()  # or a full collection walks every module, in the middle of a scrape
        asyncio.run(daemon.run())
