"""A config's jobs, or a recipe's one, with keys from the command line laid over them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from stepwatch.config.schema import CONFIG_KEYS, read_config
from stepwatch.jobspec.consistency import contradiction
from stepwatch.jobspec.job_keys import JOB_KEYS, read_keys
from stepwatch.jobspec.jobs import JobConfig, job_items, read_job, read_jobs
from stepwatch.jobspec.recipes.job import read_recipe
from stepwatch.jobspec.recipes.recognise import FOREIGN, refuse_other_files, trainer_of
from stepwatch.jobspec.resolve import add_weaker
from stepwatch.model.choices import nearest, shown
from stepwatch.parsing.document import Node
from stepwatch.parsing.errors import ConfigError
from stepwatch.parsing.files import read_yaml_with_repeats
from stepwatch.parsing.values import job_name

# A flag that says which model it is replaces all that the file says of that.
_MODEL_KEYS = {"model", "parameters"}
_NEVER_YAML = (".toml", ".py", ".sh", ".gin", ".ini", ".jsonnet", ".sbatch", ".slurm")


def load_jobs(path: Path, name: str | None, flags: Mapping[str, str]) -> tuple[JobConfig, ...]:
    """With a `name`, only that job's files are read. Paths in `flags` start at the working folder."""
    if path.suffix.lower() in _NEVER_YAML:
        raise ConfigError(FOREIGN, str(path))
    document, repeats = read_yaml_with_repeats(path)
    if trainer := trainer_of(document):
        job = read_recipe(document, trainer, name, flags)
        repeated = (f"{each.key} is repeated, and line {each.line} is the one used" for each in repeats[:20])
        return (replace(job, warnings=(*repeated, *job.warnings)),)
    refuse_other_files(document, CONFIG_KEYS)
    if repeats:
        raise repeats[0]
    top = document.entries()
    jobs = top.pop("jobs", None)
    read_config(replace(document, value=top))
    if jobs is None:
        return ()
    items = job_items(jobs)
    names = [job.name for job in read_jobs(replace(jobs, value=[_name_only(item) for item in items]))]
    if name is not None:
        items = [items[_place_of(name, names, jobs)]]
    return tuple(_read(*_lay_over(item, flags)) for item in items)


def _read(node: Node, warnings: list[str]) -> JobConfig:
    job = read_job(node)
    return replace(job, warnings=(*warnings, *job.warnings))


def _name_only(item: Node) -> Node:
    return replace(item, value={key: node for key, node in item.entries(JOB_KEYS).items() if key == "name"})


def _place_of(name: str, names: list[str], jobs: Node) -> int:
    wanted = Node(name, key="--job").parse(job_name)
    if wanted not in names:
        close = nearest(wanted, names)
        hint = f"did you mean {close}?" if close else f"there are: {', '.join(names[:20]) or 'none'}"
        raise jobs.error(f"no job is named {shown(name)}; {hint}")
    return names.index(wanted)


def _lay_over(item: Node, flags: Mapping[str, str]) -> tuple[Node, list[str]]:
    """A key of the file gives way to a flag that contradicts it, as `--framework ddp` does full_shard."""
    given = {key: Node(value, key=key) for key, value in flags.items()}
    replaced = {*given, *((*_MODEL_KEYS, "trainable_parameters") if given.keys() & _MODEL_KEYS else ())}
    entries = {key: node for key, node in item.entries(JOB_KEYS).items() if key not in replaced}
    kept, written = read_keys(given), read_keys(entries)
    warnings: list[str] = []
    if not contradiction(kept) and not contradiction(written):  # either's own fault is an error
        add_weaker(kept, written, item.file, warnings)
        entries = {key: node for key, node in entries.items() if key in kept or key not in written}
    return replace(item, value={**entries, **given}), warnings
