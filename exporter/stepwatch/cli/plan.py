"""`stepwatch plan`: predict a job's memory before it runs."""

import json
from dataclasses import replace
from pathlib import Path

import click

from stepwatch.cli.job_options import BY_UNDERSCORE_TOO, echo_with_bars, given, job_options, read_target
from stepwatch.config.overrides import load_jobs
from stepwatch.jobspec import JobConfig, job_from_mapping
from stepwatch.jobspec.hub import fetching_configs
from stepwatch.parsing.errors import ConfigError
from stepwatch.planning.as_json import plan_as_json
from stepwatch.planning.plan import make_plan
from stepwatch.views.plan import plan_as_text


def _jobs(config: str | None, name: str | None, flags: dict[str, str]) -> tuple[JobConfig, ...]:
    if config and (jobs := load_jobs(Path(config), name, flags)):
        return jobs
    job = job_from_mapping({**flags, "name": name or "job"}, Path())
    if not flags.keys() & {"model", "parameters", "rehearsal"}:
        problem = "lists no jobs" if config else "nothing to plan"
        raise ConfigError(f"{problem}; give --model, --parameters, or a --config with jobs", config or "")
    if config:
        job = replace(job, warnings=(f"{config} lists no jobs, so only the flags are planned", *job.warnings))
    return (job,)


@click.command("plan", context_settings=BY_UNDERSCORE_TOO)
@click.option(
    "--config",
    metavar="FILE",
    help="A stepwatch config, or an axolotl, LLaMA-Factory or TRL recipe. Flags win over it.",
)
@click.option("--job", "--name", metavar="NAME", help="One job of the config; without one, the plan's name.")
@click.option(
    "--gpu",
    is_flag=False,
    flag_value="auto",
    metavar="[NAME]",
    help="Judge the fit on a card (H100, A100-40GB), a size (24GiB), or auto for this machine's.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a list with one object a job.")
def command(config: str | None, job: str | None, gpu: str | None, as_json: bool, **keys: str | None) -> None:
    """Predict a job's peak GPU memory. Needs no GPU and no PyTorch.

    \b
    stepwatch plan --model config.json --world-size 8 --precision bf16-mixed \\
        --micro-batch-size 1 --sequence-length 4096 --gpu H100
    """
    flags = {key: text for key, value in keys.items() if (text := given(value))}
    try:
        jobs = fetching_configs(lambda: _jobs(given(config), given(job), flags))
        target = read_target(gpu) if gpu and given(gpu) else None
    except ConfigError as error:
        click.echo(f"stepwatch: {error}", err=True)
        raise SystemExit(2) from None
    plans = [make_plan(each, target) for each in jobs]
    if as_json:
        click.echo(json.dumps([plan_as_json(plan) for plan in plans], indent=2))
    else:
        echo_with_bars(lambda block: "\n\n\n".join(plan_as_text(plan, block) for plan in plans))


command.params.extend(job_options())
