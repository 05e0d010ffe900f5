"""The `stepwatch` command. Each subcommand is a module here with a click command named `command`."""

import importlib
import os
import shlex
import shutil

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

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing and (meant := _as_training_command(args)):
            ctx.fail(f"No such command {args[0]!r}. To watch it, use: stepwatch run -- {shlex.join(meant)}")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command


def _as_training_command(words: list[str]) -> list[str] | None:
    if words[0].endswith(".py"):
        return ["python", *words]
    has_script = any(word.endswith(".py") for word in words)
    return words if has_script or shutil.which(words[0]) or os.path.isfile(words[0]) else None


@click.group("stepwatch", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="stepwatch")
def main() -> None:
    """Will a training job fit, how efficient is it, and which rank is slow or stuck?"""
