"""`stepwatch check`: validate a config and say what it means."""

from pathlib import Path

import click

from stepwatch.config import load_config
from stepwatch.jobspec import JobConfig
from stepwatch.model.state import model_state_bytes
from stepwatch.parsing.errors import ConfigError, printable
from stepwatch.views.words import size


def _summary(job: JobConfig) -> list[str]:
    spec, lines = job.resolve(), []
    if spec.parameters is not None:
        family = f"{spec.architecture.family.name}, " if spec.architecture else ""
        frozen = spec.trainable_parameters not in (None, spec.parameters)
        trained = f", {spec.trainable_parameters:,} trainable" if frozen else ""
        lines.append(f"model: {family}{spec.parameters:,} parameters{trained}")
    for keys in (
        (
            "framework",
            "sharding",
            "world_size",
            "shard_size",
            "tensor_parallel",
            "pipeline_parallel",
            "context_parallel",
            "expert_parallel",
            "offload",
        ),
        ("precision", "optimizer", "attention", "activation_checkpointing", "lora_rank"),
        ("micro_batch_size", "sequence_length", "gradient_accumulation"),
    ):
        if stated := [f"{key} {getattr(spec, key)}".lower() for key in keys if key in spec.given]:
            lines.append(", ".join(stated))
    if job.sockets:
        lines.append(f"sockets: {', '.join(map(str, job.sockets))}")
    if (state := model_state_bytes(spec)) is not None:
        lines.append(f"model state: {size(state)} a GPU")
    else:
        lines.append(
            "model state: unknown until the config or a trainer gives the model's size and the ranks"
        )
    return [
        f"job {job.name}",
        *(f"  {line}" for line in lines),
        *(f"  warning: {text}" for text in spec.warnings),
    ]


@click.command("check")
@click.argument("file", type=click.Path(path_type=Path))
def command(file: Path) -> None:
    """Validate a config FILE and the files that it names."""
    try:
        config = load_config(file)
    except ConfigError as error:
        click.echo(str(error), err=True)
        raise SystemExit(2) from None
    click.echo(printable(f"{file}: valid, {len(config.jobs)} job{'' if len(config.jobs) == 1 else 's'}"))
    for job in config.jobs:
        for line in _summary(job):
            click.echo(printable(line))
