"""Reading YAML and JSON files into nodes, within limits.

PyYAML decodes and composes YAML, and does its merges. It has no bound on nesting or on what aliases repeat,
and says nothing of a repeated key, so `_Composer` adds those. Its values are not constructed: each key reads
its own text, or a job named `no` would be false. The json module decodes and parses JSON. It refuses comments
and keeps no lines, and the JSON5 parsers keep no lines either, so Pygments' lexer finds both.
"""

import io
import json
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from stepwatch.parsing.document import Node
from stepwatch.parsing.errors import ConfigError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with aliases written out

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_TOO_MANY = f"the file holds more than {MAX_VALUES:,} values, counting what aliases repeat"
_NOT_TEXT = "is not UTF-8 text; save it as UTF-8"
_FENCED = "; remove the ``` lines that were copied with it"
_NO_BREAK_SPACE = "\u00a0"  # as in text that is pasted from a web page


def _read_bytes(path: Path) -> bytes:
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
    return data


def read_text(path: Path) -> str:
    data = _read_bytes(path)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        raise ConfigError(_NOT_TEXT, str(path), data.count(b"\n", 0, error.start) + 1) from None
    return text.replace(_NO_BREAK_SPACE, " ")


def _root(path: Path) -> Node:
    return Node(None, str(path), folder=path.absolute().parent)


def _repeated(key: Node, first_line: int | None) -> ConfigError:
    return key.error(f"repeated key (a duplicate of line {first_line})")


def _line_of(mark: Any) -> int | None:
    return None if mark is None else int(mark.line) + 1


class _Composer(yaml.SafeLoader):
    def __init__(self, data: bytes, root: Node) -> None:
        super().__init__(data)
        # PyYAML refuses a tab at the end of a line, where nobody can see it.
        self.buffer = re.sub(r"(?<![ \t])[ \t]+(?=[\r\n\0])", "", self.buffer.replace(_NO_BREAK_SPACE, " "))
        self.repeats: list[ConfigError] = []
        self._root, self._depth, self._count = root, 0, 0
        self._sizes: dict[str | None, int] = {}  # how many values each complete anchor holds

    def _at(self, mark: Any, key: str = "") -> Node:
        return replace(self._root, line=_line_of(mark), key=key)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._count  # type: ignore[no-untyped-call]
        is_alias = isinstance(event, yaml.AliasEvent)
        if is_alias and event.anchor not in self._sizes:
            raise self._at(event.start_mark).error(f"*{event.anchor} names no complete anchor above it")
        self._count += self._sizes[event.anchor] if is_alias else 1
        if self._count > MAX_VALUES or self._depth > MAX_DEPTH:
            raise self._at(event.start_mark).error(_TOO_DEEP if self._depth > MAX_DEPTH else _TOO_MANY)
        if not is_alias:  # YAML lets an anchor's name be used again
            self.anchors.pop(event.anchor, None)
            self._sizes.pop(event.anchor, None)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._sizes[event.anchor] = self._count - before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int | None] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._at(key.start_mark).error("a key must be plain text")
            if key.value in lines:
                self.repeats.append(_repeated(self._at(key.start_mark, key.value), lines[key.value]))
            lines[key.value] = _line_of(key.start_mark)
        self.flatten_mapping(node)
        return node

    def documents(self) -> Iterator[Node]:
        while self.check_node():
            node = self.get_node()
            assert node is not None
            self._sizes.clear()
            yield self._converted(node, self._at(node.start_mark), 1)

    def _converted(self, node: yaml.Node, place: Node, depth: int) -> Node:
        if not re.fullmatch(r"tag:yaml.org,2002:[a-z]+", node.tag):
            raise place.error(f"the tag {node.tag[:60]} is not supported")
        if isinstance(node, yaml.ScalarNode):
            return replace(place, value=None if node.tag.endswith(":null") else node.value)
        if depth > MAX_DEPTH:
            raise place.error(_TOO_DEEP)
        if isinstance(node, yaml.SequenceNode):
            places = ((item, self._at(item.start_mark, place.key)) for item in node.value)
            return replace(place, value=[self._converted(item, at, depth + 1) for item, at in places])
        places = ((value, self._at(key.start_mark, key.value)) for key, value in node.value)
        return replace(place, value={at.key: self._converted(value, at, depth + 1) for value, at in places})


def read_yaml(path: Path) -> Node:
    document, repeats = read_yaml_with_repeats(path)
    if repeats:
        raise repeats[0]
    return document


def read_yaml_with_repeats(path: Path) -> tuple[Node, list[ConfigError]]:
    """A repeated key has its last value, as in PyYAML, and is listed beside the document."""
    data, root = _read_bytes(path), _root(path)
    if path.suffix.lower() == ".json":  # JSON is YAML, but for tabs
        data = data.replace(b"\t", b" ")
    try:
        composer = _Composer(data, root)
        documents = [document for document in composer.documents() if document.value is not None]
    except yaml.MarkedYAMLError as error:
        problem = f"not valid YAML: {error.problem}"
        if start := _line_of(error.context_mark):
            problem += f" ({error.context} from line {start})"
        if "\\t" in str(error.problem):
            problem += "; use spaces, not tabs"
        elif "'`'" in str(error.problem):
            problem += _FENCED
        raise ConfigError(problem, str(path), _line_of(error.problem_mark)) from None
    except yaml.reader.ReaderError as error:
        problem = "not valid YAML: it holds a control character" if error.encoding == "unicode" else _NOT_TEXT
        raise ConfigError(problem, str(path), data.count(b"\n", 0, error.position) + 1) from None
    except (ValueError, OverflowError):
        raise ConfigError("not valid YAML: an escape names no character", str(path)) from None
    if len(documents) > 1:
        raise documents[1].error("a second document starts here; keep one")
    return (documents[0] if documents else root), composer.repeats


def _strict_json(source: str) -> tuple[str, list[int]]:
    """The text without comments and trailing commas, and the line of each key in turn."""
    from pygments.lexers.data import JsonLexer  # a daemon with no model files does without it
    from pygments.token import Comment, Name, Punctuation

    kept: list[str] = []
    key_lines, line, comma = [], 1, None
    for _, kind, token in JsonLexer().get_tokens_unprocessed(source + "\n"):  # type: ignore[no-untyped-call]
        if kind in Name:
            key_lines.append(line)
        line += token.count("\n")
        if kind in Comment:
            kept.append(" " + "\n" * token.count("\n"))
            continue
        for part in token if kind in Punctuation else [token]:
            if part in ("}", "]") and comma is not None:
                kept[comma] = ""
            if not part.isspace():
                comma = len(kept) if part == "," else None
            kept.append(part)
    return "".join(kept).rstrip(), key_lines


def read_json(path: Path, may_be_a_list: bool = False) -> Node:
    source, key_lines = _strict_json(read_text(path))
    try:
        parsed = json.loads(source, object_pairs_hook=tuple)  # a dict would hide repeated keys
    except json.JSONDecodeError as error:
        hint = _FENCED if source.startswith("`", error.pos) else "" if source else "; the file is empty"
        raise ConfigError(f"not valid JSON: {error.msg}{hint}", str(path), error.lineno) from None
    except (ValueError, RecursionError):
        raise ConfigError(f"holds a huge number, or is over {MAX_DEPTH} levels deep", str(path)) from None
    lines, count = iter(key_lines), 0

    def converted(value: object, place: Node, depth: int) -> Node:
        nonlocal count
        count += 1 + (len(value) if isinstance(value, tuple) else 0)
        if count > MAX_VALUES:
            raise place.error(_TOO_MANY)
        if not isinstance(value, list | tuple):
            return replace(place, value=value)
        if depth > MAX_DEPTH:
            raise place.error(_TOO_DEEP)
        if isinstance(value, list):
            return replace(place, value=[converted(item, place, depth + 1) for item in value])
        entries: dict[str, Node] = {}
        for key, item in value:
            entry = replace(place, key=key, line=next(lines, None))
            if key in entries:
                raise _repeated(entry, entries[key].line)
            entries[key] = converted(item, entry, depth + 1)
        return replace(place, value=entries)

    document = converted(parsed, replace(_root(path), line=1), 1)
    if not isinstance(document.value, (dict, list) if may_be_a_list else dict):
        raise document.error("expected a JSON object")
    return document
