"""Builds documents from the YAML parser's events, keeping each field's line.

PyYAML's own loader forgets lines, hides duplicate keys, and recurses in C without a bound. An
alias costs what it stands for, so whoever walks the result does bounded work.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from gpupool.dialects import Code
from gpupool.dialects.problems import FieldPath, quoted
from gpupool.manifests.malformed import MalformedFileError
from gpupool.manifests.scalars import typed

DEEPEST_NESTING = 100
MOST_VALUES = 1_000_000
MOST_ALIASED_VALUES = 100_000
_CHARACTERS_PER_VALUE = 100  # what a long text costs when an alias repeats it
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))
# They look like indentation, or like nothing, but YAML makes them part of the key.
_INVISIBLE = "\u00a0\u3000\u200b\ufeff"


class Mapping(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str, int]


class Sequence(list[Any]):
    __slots__ = ("lines",)
    lines: list[int]


class Duplicate(NamedTuple):
    path: FieldPath
    line: int
    earlier_line: int
    earlier: object
    later: object


@dataclass
class Document:
    line: int
    root: Any = None
    duplicates: list[Duplicate] = field(default_factory=list)

    def line_of(self, path: FieldPath) -> int:
        """The line of the field, or of the nearest parent that the file has."""
        node, line = self.root, self.line
        for step in path:
            try:
                node, line = node[step], node.lines[step]
            except (LookupError, TypeError, AttributeError):
                break
        return line


class _Anchored(NamedTuple):
    value: object
    cost: int
    height: int


class TreeBuilder:
    """One for each file, since the limits are the file's."""

    def __init__(self) -> None:
        self._values = 0
        self._aliased_values = 0
        self._deepest = 0
        self._anchors: dict[str, _Anchored] = {}
        self._document = Document(1)
        self._events: Iterator[Any] = iter(())
        self._first_line = 1

    def documents(self, events: Iterator[Any], first_line: int) -> Iterator[Document]:
        self._events, self._first_line = events, first_line
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                self._document = Document(self._line(event))
                self._document.root = self._node(event, ())
                yield self._document

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + self._first_line

    def _node(self, event: Any, path: FieldPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if event.anchor is None:
            return self._value(event, path)
        cost_before, deepest_before = self._values + self._aliased_values, self._deepest
        self._deepest = 0
        value = self._value(event, path)
        cost = self._values + self._aliased_values - cost_before
        self._anchors[event.anchor] = _Anchored(value, cost, self._deepest - len(path))
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _value(self, event: Any, path: FieldPath) -> Any:
        self._reach(len(path), event)
        if isinstance(event, yaml.ScalarEvent):
            self._count(event)
            is_typed = event.tag in _TYPED_TAGS if event.tag else not event.style
            return typed(event.value) if is_typed else event.value
        self._count(event)
        return self._mapping(path) if isinstance(event, yaml.MappingStartEvent) else self._sequence(path)

    def _count(self, event: Any) -> None:
        self._values += 1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE
        if self._values > MOST_VALUES:
            detail = f"the file holds over {MOST_VALUES:,} values. Split it."
            raise MalformedFileError(self._line(event), detail, Code.FILE_TOO_LARGE)

    def _reach(self, depth: int, event: Any) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > DEEPEST_NESTING:
            detail = f"values are nested over {DEEPEST_NESTING} deep. Look for brackets that are not closed."
            raise MalformedFileError(self._line(event), detail, Code.FILE_TOO_LARGE)

    def _alias(self, event: Any, path: FieldPath) -> object:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            detail = (
                f"*{event.anchor} refers to no finished anchor. Define &{event.anchor} above, or use quotes."
            )
            raise MalformedFileError(self._line(event), detail)
        self._reach(len(path) + anchored.height, event)
        self._aliased_values += anchored.cost
        if self._aliased_values > MOST_ALIASED_VALUES:
            detail = f"aliases expand to over {MOST_ALIASED_VALUES:,} values. Use fewer, or split the file."
            raise MalformedFileError(self._line(event), detail, Code.FILE_TOO_LARGE)
        return anchored.value

    def _sequence(self, path: FieldPath) -> Sequence:
        sequence = Sequence()
        sequence.lines = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            sequence.lines.append(self._line(event))
            sequence.append(self._node(event, (*path, len(sequence))))
        return sequence

    def _mapping(self, path: FieldPath) -> Mapping:
        mapping = Mapping()
        mapping.lines = {}
        written: set[str] = set()
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, line = self._key(event, path), self._line(event)
            value = self._node(next(self._events), (*path, key))
            if key == "<<" and not getattr(event, "style", None):
                _merge(mapping, value, line)
                continue
            if key in written:
                duplicate = Duplicate((*path, key), line, mapping.lines[key], mapping[key], value)
                self._document.duplicates.append(duplicate)
            written.add(key)
            mapping[key], mapping.lines[key] = value, line
        return mapping

    def _key(self, event: Any, path: FieldPath) -> str:
        if isinstance(event, yaml.CollectionStartEvent):
            detail = (
                "a key must be text. If this is a {{ template }}, render it first, as with helm template."
            )
            raise MalformedFileError(self._line(event), detail)
        value = self._node(event, path)
        key = value if isinstance(value, str) else getattr(event, "value", None) or quoted(value)
        if key and key[0] in _INVISIBLE and not getattr(event, "style", None):
            detail = (
                f"the key starts with the invisible character U+{ord(key[0]):04X}. Indent with plain spaces."
            )
            raise MalformedFileError(self._line(event), detail)
        return key


def _merge(mapping: Mapping, merged: object, line: int) -> None:
    """As in kubectl, `<<` overrides the keys above it, and the first of several mappings wins."""
    for source in reversed(merged) if isinstance(merged, list) else [merged]:
        if not isinstance(source, Mapping):
            raise MalformedFileError(
                line, f"<< merges mappings, but got {quoted(source)}. Write <<: *anchor."
            )
        mapping.update(source)
        mapping.lines.update(source.lines)
