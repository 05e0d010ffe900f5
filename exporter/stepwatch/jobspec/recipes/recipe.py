"""A recipe while it is read: the keys that are still unread, and the job keys found so far."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from stepwatch.jobspec.consistency import Values
from stepwatch.jobspec.job_keys import JOB_KEYS
from stepwatch.jobspec.recipe_notes import Unread
from stepwatch.model.architecture import Architecture
from stepwatch.model.choices import nearest, shown
from stepwatch.parsing.document import Node
from stepwatch.parsing.values import boolean, text

T = TypeVar("T")

_OFF = re.compile(r"|false|no|off|none|0(\.0*)?", re.IGNORECASE)
# An unknown key with one of these in its name may well change what is trained, or where it is held.
_WEIGHTY = re.compile(r"lora|peft|quant|[48]_?bit|offload|parallel|freeze|frozen|fp8|galore|teacher")


def is_off(node: Node) -> bool:
    if isinstance(node.value, dict | list):
        return not node.value
    return node.value is None or bool(_OFF.fullmatch(str(node.value).strip()))


def word(value: object) -> str:
    """One of a trainer's words. It has more than are known here, so only the form is checked."""
    written = unicodedata.normalize("NFKC", text(value)).lower()
    if not re.fullmatch(r"[\w./@:+-]*\w", written):
        raise ValueError(f"{shown(value)} is not one plain word")
    return written


def _matches(key: str, patterns: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns.split())


def located(reference: Node) -> Node:
    """A trainer's paths start where it is launched: here, or else at or above the recipe's folder."""
    for folder in (Path(), reference.folder, *reference.folder.parents):
        if os.path.exists((moved := replace(reference, folder=folder)).path()):
            return moved
    return replace(reference, folder=Path())


class Recipe:
    def __init__(self, document: Node, model: Architecture | None, flags: Values) -> None:
        self.document, self.model, self.flags = document, model, flags
        self.left = document.entries()
        self._sought: set[str] = set()
        self.values: Values = {"loss": "standard"}
        self.loaded_as = "fp32"  # the type of the weights as they are loaded: fp32, bf16 or fp16
        self.quantized: str | None = None  # int8 or nf4
        self.autocast: str | None = None  # bf16 or fp16
        self.upcasts_trained = False
        self.unread: list[Unread] = []
        self.defaulted: dict[str, object] = {}
        self.assumptions: list[str] = []

    @property
    def is_dpo(self) -> bool:
        return {**self.values, **self.flags}.get("objective") == "dpo"

    def pop(self, *keys: str) -> Node | None:
        """The first of a key's names that is there. All of them then count as read."""
        self._sought.update(keys)
        return next(filter(None, [self.left.pop(key, None) for key in keys]), None)

    def get(self, key: str, parse: Callable[[object], T], default: T) -> T:
        node = self.pop(key)
        return node.parse(parse) if node else default

    def is_on(self, key: str) -> bool:
        return self.get(key, boolean, False)

    def take(self, job_key: str, node: Node | None, default: Any = None) -> None:
        if node and job_key not in self.flags:
            self.values[job_key] = JOB_KEYS[job_key].read(node)
        elif default is not None:
            self.values[job_key] = self.defaulted[job_key] = default

    def take_if_known(self, job_key: str, node: Node | None, default: Any, names: Mapping[str, str]) -> None:
        """For words that a trainer has more of than the planner. `names` maps its own spellings."""
        if node is None:
            return self.take(job_key, None, default)
        written = node.parse(word)
        try:
            self.values[job_key] = JOB_KEYS[job_key].parse(names.get(written, written))
        except ValueError:
            self.withhold(node, f"{shown(written)} is not modelled", job_key)
        return None

    def section(self, node: Node | None) -> dict[str, Node]:
        """Makes the keys of a section unread keys of the recipe, as `section.key`, and gives them."""
        entries = {f"{node.key}.{key}": entry for key, entry in node.entries().items()} if node else {}
        self.left.update({key: replace(entry, key=key) for key, entry in entries.items()})
        return entries

    def unwritten(self, key: str) -> Node:
        """What to list where no line of the recipe is at fault."""
        return replace(self.document, key=key, line=None)

    def note(self, node: Node, reason: str) -> None:
        self.unread.append(Unread(node.key[:100], node.line, reason))

    def withhold(self, node: Node, reason: str, settled_by: str | None = None) -> None:
        if settled_by not in self.flags:
            self.unread.append(Unread(node.key[:100], node.line, reason, True, settled_by))

    def _pop_matching(self, patterns: str) -> Iterator[Node]:
        for key in [key for key in self.left if _matches(key, patterns)]:
            yield self.left.pop(key)

    def sort_keys(self, methods: Mapping[str, str], effects: Mapping[str, str], harmless: str) -> None:
        """Each table maps a reason to its keys, which may hold `*`. A key that is off is not listed."""
        for table, add in ((methods, self.withhold), (effects, self.note)):
            for reason, patterns in table.items():
                for node in self._pop_matching(patterns):
                    if not is_off(node):
                        add(node, reason)
        list(self._pop_matching(harmless))

    def list_unknown_keys(self) -> None:
        absent = self._sought - self.document.entries().keys()
        for key, node in self.left.items():
            if "." not in key and (meant := nearest(key, absent, cutoff=0.87)):
                self.withhold(node, f"an unknown key; did you mean {meant}?")
            elif _WEIGHTY.search(key.lower()) and not is_off(node):
                self.withhold(node, "an unknown key, whose name suggests that it changes memory")
            else:
                self.note(node, "an unknown key, taken to have no effect")
