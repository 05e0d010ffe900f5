"""One entry of `jobs`, with the files that it names read in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

from stepwatch.jobspec.accelerate import locate_deepspeed_file, read_accelerate
from stepwatch.jobspec.consistency import Values, contradiction
from stepwatch.jobspec.deepspeed import read_deepspeed
from stepwatch.jobspec.huggingface import read_model
from stepwatch.jobspec.job_keys import JOB_KEYS, read_keys
from stepwatch.jobspec.recipe_notes import RecipeNotes
from stepwatch.jobspec.rehearsal import read_rehearsal
from stepwatch.jobspec.resolve import add_weaker, resolve_job
from stepwatch.jobspec.supplied import Supplied, existing_file
from stepwatch.model.architecture import Architecture
from stepwatch.model.choices import HYBRID_SHARDINGS, shown
from stepwatch.model.job import JobSpec
from stepwatch.model.rehearsed import Rehearsed
from stepwatch.parsing.document import Node
from stepwatch.parsing.files import read_json
from stepwatch.parsing.values import job_name, text
from stepwatch.wire.address import Address, parse_address

MAX_JOBS = 1000
MAX_ADDRESSES = 1024
FILE_KEYS = ("model", "deepspeed_config", "accelerate_config", "rehearsal")
_HARD_TO_SEE = {"loss", "activation_checkpointing", "attention", "objective", "cp_comm_type"} | {
    key for key in JOB_KEYS if key.endswith("_parallel")
}


@dataclass(frozen=True)
class JobConfig:
    """With a name alone, it is a job that the config does not list."""

    name: str
    sockets: tuple[Address, ...] = ()
    settings: tuple[tuple[str, object], ...] = ()  # job keys from the config and its files, parsed
    architecture: Architecture | None = None
    warnings: tuple[str, ...] = ()
    files: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # by key, as written
    rehearsed: Rehearsed | None = None
    recipe: RecipeNotes | None = None  # if the job was read from another trainer's file
    defaulted: frozenset[str] = frozenset()  # those of `settings` that are a launcher's or a recipe's default
    blocker: str | None = None  # what in its files cannot be planned

    def resolve(self, described: Mapping[str, object] = MappingProxyType({})) -> JobSpec:
        """`described` is what a trainer says of itself. It fills gaps; its faults become warnings."""
        if not isinstance(described, Mapping):
            described = {}
        spec = resolve_job(self.name, dict(self.settings), self.architecture, described, list(self.warnings))
        blocker = (self.recipe and self.recipe.blocker) or spec.blocker or self.blocker
        spec = replace(spec, blocker=blocker, stated=spec.stated - self.defaulted)
        if self.rehearsed is None:
            return spec
        if differences := self.rehearsed.differences(self._known_keys(spec, described)):
            blocker = f"{'; '.join(differences)}; rehearse it again"
            return replace(spec, blocker=blocker, warnings=(*spec.warnings, *differences))
        return replace(spec, rehearsed=self.rehearsed)

    def _known_keys(self, spec: JobSpec, described: Mapping[str, object]) -> Values:
        """A config may be as stale as the rehearsal, so the trainer's own word counts first."""
        live = resolve_job(self.name, {}, None, described, [])
        # What a script does not tell live, it did not tell its rehearsal, whose file then has the default.
        untold = _HARD_TO_SEE if described.keys() - {"world_size"} else {"loss"}
        configured = {key: getattr(spec, key) for key in spec.stated - untold}
        return configured | {key: getattr(live, key) for key in live.stated}


def read_addresses(node: Node) -> tuple[Address, ...]:
    if len(node.items()) > MAX_ADDRESSES:
        raise node.error(f"lists more than {MAX_ADDRESSES} addresses")

    def parse(value: object) -> Address:
        return parse_address(text(value), str(node.folder))

    return tuple(dict.fromkeys(item.parse(parse) for item in node.items()))


def job_items(node: Node) -> list[Node]:
    if not isinstance(node.value, list):
        raise node.error("expected a list: start each job with `- name: ...`")
    if len(node.value) > MAX_JOBS:
        raise node.error(f"lists more than {MAX_JOBS} jobs")
    return node.value


def read_jobs(node: Node) -> tuple[JobConfig, ...]:
    jobs: dict[str, JobConfig] = {}
    for item in job_items(node):
        job = read_job(item)
        if jobs.setdefault(job.name, job) is not job:
            raise item.entries()["name"].error(f"two jobs are named {shown(job.name)}")
    return tuple(jobs.values())


def job_from_mapping(keys: Mapping[str, object], folder: Path) -> JobConfig:
    """A job from keys and their text, as flags give them. None and empty text are absent keys."""
    nodes = {key: Node(None if value == "" else value, key=key, folder=folder) for key, value in keys.items()}
    return read_job(Node({"name": Node("job"), **nodes}, folder=folder))


def read_job(node: Node) -> JobConfig:
    entries = node.entries(JOB_KEYS)
    if "name" not in entries:
        raise node.error("this job has no name")
    architecture = read_model(entries["model"]) if "model" in entries else None
    return build_job(node, architecture, read_launcher_files(entries, architecture))


def build_job(node: Node, architecture: Architecture | None, files: list[Supplied]) -> JobConfig:
    """The job's own keys win over `files`, of which the strongest comes first."""
    entries = node.entries(JOB_KEYS)
    name = entries["name"].parse(job_name)
    values = read_keys(entries)
    counted = {"parameters": architecture.parameters} if architecture and not architecture.is_guessed else {}
    if conflict := contradiction({**counted, **values}):
        raise entries.get(conflict[0], node).error(conflict[1])

    warnings: list[str] = []
    for supplied in files:
        add_weaker(values, supplied.values, supplied.file, warnings)
        warnings += supplied.warnings
    _require_settled(files, values, name)
    stated = set(values)
    for supplied in files:
        add_weaker(values, supplied.defaults, supplied.file, warnings)
    if values.get("sharding") in HYBRID_SHARDINGS and "shard_size" not in values:
        raise entries.get("sharding", node).error(
            "hybrid sharding needs shard_size, the ranks in one shard group"
        )
    sockets = read_addresses(entries["sockets"]) if "sockets" in entries else ()
    named = tuple((key, entries[key].parse(text)) for key in FILE_KEYS if key in entries)
    rehearsed = read_rehearsal(existing_file(entries["rehearsal"])) if "rehearsal" in entries else None
    return JobConfig(
        name,
        sockets,
        tuple(sorted(values.items())),
        architecture,
        tuple(warnings),
        named,
        rehearsed,
        defaulted=frozenset(values.keys() - stated),
        blocker=next((supplied.blocker for supplied in files if supplied.blocker), None),
    )


def read_launcher_files(entries: dict[str, Node], architecture: Architecture | None) -> list[Supplied]:
    """The strongest comes first."""
    files = []
    deepspeed = existing_file(entries["deepspeed_config"]) if "deepspeed_config" in entries else None
    if reference := entries.get("accelerate_config"):
        supplied, named = read_accelerate(existing_file(reference))
        files.append(supplied)
        if named and not deepspeed:
            deepspeed = locate_deepspeed_file(named, reference.folder)
    if deepspeed:
        files.insert(0, read_deepspeed(read_json(deepspeed), architecture))
    return files


def _require_settled(files: list[Supplied], values: Values, name: str) -> None:
    settled, batch = set(values), {"micro_batch_size", "gradient_accumulation"}
    if "train_batch_size" in values and settled & batch:
        settled |= batch
    open_keys = {
        key: node for supplied in files for key, node in supplied.unsettled.items() if key not in settled
    }
    if open_keys:
        key, node = next(iter(open_keys.items()))
        raise node.error(
            f"{shown(node.value)} does not settle {key}; add {', '.join(open_keys)} to job {shown(name)}"
        )
