"""The `stepwatch` command. Each subcommand is a module here with a click command named `command`."""

import importlib

import click

from stepwatch.version import __version__

COMMANDS = (
    "serve",
    "run",
    "report",
    "runs",
    "prune",
    "plan",
    "rehearse",
    "status",
    "health",
    "check",
    "demo",
    "pods",
    "copy-client",
)


class LazyGroup(click.Group):
    """Imports only the command that runs, so that quick commands do not pay for the daemon."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command


@click.group("stepwatch", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="stepwatch")
def main() -> None:
    """Will a training job fit, how efficient is it, and which rank is slow or stuck?"""
