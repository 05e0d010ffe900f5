"""What a launcher's file supplies to a job."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.jobspec.consistency import Values
from stepwatch.jobspec.job_keys import JOB_KEYS
from stepwatch.model.choices import squashed
from stepwatch.parsing.document import Node


def is_auto(node: Node | None) -> bool:
    return node is not None and isinstance(node.value, str) and squashed(node.value) == "auto"


def existing_file(reference: Node) -> Path:
    if not os.path.exists(path := reference.path()):
        raise reference.error(f"{path} does not exist")
    return path


@dataclass
class Supplied:
    file: str
    values: Values = field(default_factory=dict)
    defaults: Values = field(default_factory=dict)  # the launcher's own, which any other file overrides
    unsettled: dict[str, Node] = field(default_factory=dict)  # job keys that the file leaves to the job
    warnings: list[str] = field(default_factory=list)
    blocker: str | None = None  # a setting that takes memory which is not modelled

    def take(self, key: str, node: Node | None) -> None:
        if node and is_auto(node):
            self.unsettled[key] = node
        elif node:
            self.values[key] = JOB_KEYS[key].read(node)
