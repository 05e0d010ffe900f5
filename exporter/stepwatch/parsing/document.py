"""A parsed file as a tree whose every value knows its file, line and key."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from stepwatch.model.choices import nearest
from stepwatch.parsing import values
from stepwatch.parsing.errors import ConfigError

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    """`value` is a dict or list of nodes, or a scalar. YAML scalars stay text, for each key to read."""

    value: object
    file: str = ""
    line: int | None = None
    key: str = ""
    folder: Path = Path()  # where its relative paths start

    @classmethod
    def of(cls, plain: object) -> "Node":
        return cls({key: cls.of(each) for key, each in plain.items()} if isinstance(plain, dict) else plain)

    def error(self, problem: str) -> ConfigError:
        return ConfigError(problem, self.file, self.line, self.key)

    def parse(self, parser: Callable[[object], T]) -> T:
        if isinstance(self.value, dict | list):
            kind = "a list" if isinstance(self.value, list) else "keys"
            raise self.error(f"expected one value, but found {kind}")
        try:
            return parser(self.value)
        except ValueError as error:
            raise self.error(str(error)) from None

    def path(self) -> Path:
        return self.folder / os.path.expanduser(self.parse(values.text))

    def items(self) -> list["Node"]:
        """A lone value is a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def entries(self, known: Collection[str] | None = None) -> dict[str, "Node"]:
        """The keys that have a value. With `known`, any other key is an error."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error("expected lines of `key: value`, with a space after each colon")
        for key, node in self.value.items():
            if known is not None and key not in known:
                close = nearest(key, known)
                raise node.error(
                    f"unknown key; did you mean {close}?" if close else f"unknown key; use {', '.join(known)}"
                )
        return {key: node for key, node in self.value.items() if node.value is not None}

    def section(self, key: str) -> dict[str, "Node"]:
        node = self.entries().get(key)
        return node.entries() if node else {}

    def plain(self) -> object:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value
