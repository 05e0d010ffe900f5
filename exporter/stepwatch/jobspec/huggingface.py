"""Finding and reading a Hugging Face config.json. Nothing is downloaded here."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import cast

from stepwatch.jobspec.job_keys import MAX_PARAMETERS
from stepwatch.jobspec.safetensors import UncountedError, stored_parameters
from stepwatch.model.architecture import Architecture, ArchitectureError, describe_architecture
from stepwatch.parsing import values
from stepwatch.parsing.document import Node
from stepwatch.parsing.errors import ConfigError
from stepwatch.parsing.files import read_json, read_text

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class NotCachedError(ConfigError):
    """A name that the hub may know."""

    def __init__(self, reference: Node, name: str) -> None:
        self.name = name
        self.absence = (
            f"{reference.path()} does not exist, {name} is not in the Hugging Face cache {hub_cache()}"
        )
        at = reference.error(
            f"{self.absence}, and nothing is downloaded here; give the path of its config.json, "
            f"or run `hf download {name} config.json`"
        )
        super().__init__(at.problem, at.file, at.line, at.key)


def read_model(reference: Node) -> Architecture:
    path = locate_model(reference)
    document = read_json(path)
    config = cast("dict[str, object]", document.plain())
    try:
        architecture = describe_architecture(config)
    except ArchitectureError as error:
        at_fault = {**document.entries(), **document.section("text_config")}.get(error.key or "")
        raise (at_fault.error(error.problem) if at_fault else document.error(str(error))) from None
    # A file of another name may lie beside some other model's weights.
    if architecture.is_guessed and path.name == "config.json":
        try:
            architecture = replace(architecture, stored_parameters=stored_parameters(path.parent, config))
        except UncountedError as error:
            architecture = replace(architecture, unread=f"the checkpoint gives no count: {error}")
    if max(architecture.parameters, architecture.stored_parameters or 0) > MAX_PARAMETERS:
        raise document.error(f"the model has more than {MAX_PARAMETERS:,} parameters")
    return architecture


def hub_cache() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{caches}/huggingface"
    hub = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expanduser(hub))


def repository_of(name: str) -> Path:
    return hub_cache() / f"models--{name.replace('/', '--')}"


def locate_model(reference: Node) -> Path:
    path, name = reference.path(), reference.parse(values.text)
    if os.path.isdir(path):
        path /= "config.json"
    if os.path.exists(path):
        return path
    if not HUB_NAME.fullmatch(name) or name.lower().endswith(".json") or os.path.isdir(reference.path()):
        raise reference.error(f"{path} does not exist")
    repository = repository_of(name)
    snapshots = repository / "snapshots"
    if os.path.isfile(main := repository / "refs" / "main"):
        found = [snapshots / read_text(main).strip() / "config.json"]
    else:
        found = list(snapshots.glob("*/config.json")) if os.path.isdir(snapshots) else []
    if len(found) > 1:
        raise reference.error(f"{snapshots} holds several revisions; give the folder of one")
    if not found or not os.path.isfile(found[0]):
        raise NotCachedError(reference, name)
    return found[0]
