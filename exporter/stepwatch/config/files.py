"""Reading YAML and JSON files into nodes, within limits."""

import codecs
import json
import os
import re
import stat
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from stepwatch.config.document import Node
from stepwatch.config.errors import ConfigError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with aliases written out

_NULLS = ("", "~", "null", "Null", "NULL")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\]]|[^\s,:{}\[\]"]+')
# Group 1 is a string, to be kept. The rest is what people leave in JSON that they edit.
_JSON_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*"?)|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)')
_JSON_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*"?)|,(?=\s*[}\]])')


def read_text(path: Path) -> str:
    try:
        # Not blocking, so that a named pipe cannot hang a reload.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode) and str(path) != os.devnull:
                raise ConfigError("is not a regular file", str(path))
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", str(path)) from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", str(path))
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding)).replace("\u00a0", " ")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError("is not UTF-8 text; save it as UTF-8", str(path), line) from None


class _Tree:
    """Builds nodes from a stream of values, without recursion, and holds the limits."""

    def __init__(self, path: Path) -> None:
        self.root = Node(None, str(path), folder=path.absolute().parent)
        self.count = 0
        self._open: list[Node] = []
        self._key: Node | None = None

    def add(self, value: object, line: int, size: int = 1) -> Node:
        parent = self._open[-1] if self._open else self.root
        node = replace(self._key or replace(parent, line=line), value=value)
        self.count += size
        if self.count > MAX_VALUES:
            raise node.error(f"the file holds more than {MAX_VALUES:,} values, counting what aliases repeat")
        if not self._open:
            if self.root.value is not None and value is not None:
                raise node.error("a second document starts here; keep one")
            self.root = self.root if value is None else node
        elif isinstance(parent.value, list):
            parent.value.append(node)
        elif isinstance(parent.value, dict) and self._key:
            parent.value[node.key], self._key = node, None
        elif isinstance(parent.value, dict):
            if not isinstance(value, str):
                raise node.error("a key must be plain text")
            self._key = replace(node, key=value)
            if value in parent.value:
                raise self._key.error(f"repeated key (a duplicate of line {parent.value[value].line})")
        return node

    def begin(self, container: object, line: int) -> Node:
        node = self.add(container, line)
        self._open.append(node)
        self.check_depth(node, 0)
        return node

    def check_depth(self, node: Node, below: int) -> None:
        if len(self._open) + below > MAX_DEPTH:
            raise node.error(f"nested more than {MAX_DEPTH} levels deep")

    def end(self) -> Node:
        node = self._open.pop()
        if isinstance(node.value, dict) and "<<" in node.value:
            for merged in node.value.pop("<<").items():
                for key, entry in merged.entries().items():
                    node.value.setdefault(key, entry)
        return node


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max((_depth(child.value) for child in children), default=0)


def _line_of(mark: Any) -> int | None:
    return None if mark is None else int(mark.line) + 1


def read_yaml(path: Path) -> Node:
    source, tree = read_text(path), _Tree(path)
    try:
        _compose(source, tree)
    except yaml.MarkedYAMLError as error:
        line = _line_of(error.problem_mark)
        problem = f"not valid YAML: {error.problem}"
        if start := _line_of(error.context_mark):
            problem += f" ({error.context} from line {start})"
        if "\\t" in str(error.problem):
            problem += "; use spaces, not tabs"
        raise ConfigError(problem, str(path), line) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        line = source.count("\n", 0, getattr(error, "position", 0)) + 1
        raise ConfigError("not valid YAML: it holds a control character", str(path), line) from None
    return tree.root


def _compose(source: str, tree: _Tree) -> None:
    anchors: dict[str | None, tuple[object, int]] = {}  # each value, and how many values it holds
    starts: list[tuple[str | None, int]] = []
    for event in yaml.parse(re.sub(r"(?m)(?<![ \t])[ \t]+$", "", source), Loader=yaml.SafeLoader):
        line = _line_of(event.start_mark) or 1
        if (tag := getattr(event, "tag", None)) and not re.fullmatch(r"tag:yaml.org,2002:[a-z]+", tag):
            raise replace(tree.root, line=line).error(f"the tag {tag[:60]} is not supported")
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
            anchors[event.anchor] = (tree.add(value, line).value, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            starts.append((event.anchor, tree.count))
            tree.begin({} if isinstance(event, yaml.MappingStartEvent) else [], line)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count = starts.pop()
            anchors[anchor] = (tree.end().value, tree.count - count)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise replace(tree.root, line=line).error(
                    f"*{event.anchor} names no complete anchor above it"
                )
            repeated, size = anchors[event.anchor]
            tree.check_depth(tree.add(repeated, line, size), _depth(repeated))


def read_json(path: Path, may_be_a_list: bool = False) -> Node:
    source = read_text(path)
    for leniency in (_JSON_COMMENT, _JSON_LAST_COMMA):
        source = leniency.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), source)
    try:
        json.loads(source)
    except json.JSONDecodeError as error:
        raise ConfigError(f"not valid JSON: {error.msg}", str(path), error.lineno) from None
    except (ValueError, RecursionError):
        raise ConfigError(f"holds a huge number, or is over {MAX_DEPTH} levels deep", str(path)) from None
    # The json module keeps no lines and hides repeated keys, so the valid text is walked again.
    tree, line, position = _Tree(path), 1, 0
    for token in _JSON_TOKEN.finditer(source):
        line, position = line + source.count("\n", position, token.start()), token.start()
        if token[0] in "{[":
            tree.begin({} if token[0] == "{" else [], line)
        elif token[0] in "}]":
            tree.end()
        else:
            tree.add(json.loads(token[0]), line)
    if not isinstance(tree.root.value, (dict, list) if may_be_a_list else dict):
        raise tree.root.error("expected a JSON object")
    return tree.root
