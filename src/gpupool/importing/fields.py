"""One document's fields. Each is carried over or left behind with a reason, so that none is lost silently."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from gpupool.dialects.problems import FieldPath, field_name
from gpupool.importing.outcome import Outcome, Place, Reason, action
from gpupool.importing.schema import MisfitError, Schema, child_schema, fitted, schema_of
from gpupool.manifests.tree import Document

EMPTY = Reason("Empty, so there is nothing to carry over.")
UNKNOWN = action("gpupool knows no such field. Check its spelling, and whether you depend on it.")
SET_ALREADY = action("Another field gave the same setting of gpupool another value. Choose between them.")
OVERRIDDEN = action("The same key comes again further down, and that one was used. Remove one of them.")

# A dotted path, or the steps themselves where a key may hold a dot.
Name = str | FieldPath


def is_empty(value: object) -> bool:
    return value is None or value in ("", [], {})


@dataclass(frozen=True)
class Fields:
    """A view of the document from `base` down."""

    file: str
    document: Document
    outcome: Outcome
    base: FieldPath = ()
    # For a document inside a string: where that string is. Its lines are the file's only after a `|`.
    host: Place | None = None
    block_lines: frozenset[int] = frozenset()
    _settled: set[FieldPath] = field(default_factory=set)

    def under(self, name: Name) -> "Fields":
        return replace(self, base=self._path(name))

    def get(self, name: Name = ()) -> Any:
        path, node = self._path(name), self.document.root
        for depth, step in enumerate(path):
            if is_empty(node):
                return None
            if not isinstance(node, list if isinstance(step, int) else dict):
                self._refuse(path[:depth], "must be a mapping")
                return None
            node = node.get(step) if isinstance(node, dict) else node[int(step)]
        return node

    def names(self) -> list[str]:
        """The keys of the mapping that this view is of."""
        mapping = self.get()
        if not isinstance(mapping, dict) and not is_empty(mapping):
            self.refuse((), "must be a mapping")
        return list(mapping) if isinstance(mapping, dict) else []

    def take(self, name: Name, kind: str | Schema) -> Any:
        """The field's value, checked against a JSON type or schema. None if it is empty or refused."""
        if is_empty(value := self.get(name)) or self._is_settled(self._path(name)):
            return None
        return self._fit(value, {"type": kind} if isinstance(kind, str) else kind, self._path(name))

    def peek(self, name: Name, kind: str) -> Any:
        """As `take`, but the field still has to be accounted for."""
        return replace(self, _settled=set()).take(name, kind)

    def carry(self, name: Name, target: str) -> None:
        if not is_empty(value := self.take(name, schema_of(target))):
            self._store(target, value, name)

    def put(self, target: str, value: object, *, source: Name) -> None:
        """Stores a value that was worked out from the field `source`."""
        self._settled.add(self._path(source))
        try:
            self._store(target, fitted(value, schema_of(target)), source)
        except MisfitError as error:
            self.refuse(source, str(error))

    def leave(self, name: Name, reason: Reason) -> None:
        """Lists the field by its name alone, whatever is below it."""
        path = self._path(name)
        if not self._is_settled(path) and (value := self.get(name)) is not None:
            self._note(path, EMPTY if is_empty(value) else reason)

    def leave_rest(self, reasons: Mapping[str, Reason]) -> None:
        """Each remaining field gets the reason of the first pattern that matches it, or a parent of it."""
        for path, value in list(self._remaining(self.base, self.get())):
            dotted = ".".join(map(str, path[len(self.base) :]))
            matching = (
                reason
                for pattern, reason in reasons.items()
                if fnmatchcase(dotted, pattern) or fnmatchcase(dotted, f"{pattern}.*")
            )
            self._note(path, EMPTY if is_empty(value) else next(matching, UNKNOWN))

    def finish(self) -> None:
        self.leave_rest({})
        for duplicate in self.document.duplicates:
            if duplicate.earlier != duplicate.later:
                # No deeper than it was listed, as the keys below may be parts of a secret.
                parents = (duplicate.path[:depth] for depth in range(1, len(duplicate.path)))
                path = next((each for each in parents if each in self._settled), duplicate.path)
                place = self._place(path, duplicate.earlier_line)
                self.outcome.left_behind.setdefault(OVERRIDDEN, []).append(place)

    def refuse(self, name: Name, problem: str) -> None:
        self._refuse(self._path(name), problem)

    def place(self, name: Name = ()) -> Place:
        return self._place(self._path(name))

    def _path(self, name: Name) -> FieldPath:
        return (*self.base, *(name.split(".") if isinstance(name, str) else name))

    def _is_settled(self, path: FieldPath) -> bool:
        return any(path[:depth] in self._settled for depth in range(len(path) + 1))

    def _fit(self, value: Any, schema: Schema, path: FieldPath) -> Any:
        """A key that has no place in the schema stays unsettled, and so is listed in the end."""
        try:
            value = fitted(value, schema)
        except MisfitError as error:
            self._refuse(path, str(error))
            return None
        if not isinstance(value, dict | list) or not value:
            self._settled.add(path)
            return value
        children = {
            key: self._fit(child, inner, (*path, key))
            for key, child in (value.items() if isinstance(value, dict) else enumerate(value))
            if child is not None and (*path, key) not in self._settled
            if (inner := child_schema(schema, key)) is not None
        }
        return children if isinstance(value, dict) else list(children.values())

    def _store(self, target: str, value: object, source: Name) -> None:
        if not self.outcome.set_once(target, value):
            self._note(self._path(source), SET_ALREADY)

    def _remaining(self, path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any]]:
        if self._is_settled(path):
            return
        if isinstance(value, dict) and value:
            for key, child in value.items():
                yield from self._remaining((*path, key), child)
        elif isinstance(value, list) and value:
            touched = {each[len(path)] for each in self._settled if each[: len(path)] == path}
            for index, child in enumerate(value):
                if index in touched:
                    yield from self._remaining((*path, index), child)
                else:
                    yield (*path, index), child
        elif path != self.base or value is not None:
            yield path, value

    def _note(self, path: FieldPath, reason: Reason) -> None:
        self._settled.add(path)
        self.outcome.left_behind.setdefault(reason, []).append(self._place(path))

    def _refuse(self, path: FieldPath, problem: str) -> None:
        if (message := f"{self._place(path)} {problem}.") not in self.outcome.errors:
            self.outcome.errors.append(message)

    def _place(self, path: FieldPath, line: int | None = None) -> Place:
        name, line = field_name(self._named(path)) or "the document", line or self.document.line_of(path)
        if self.host is None:
            return Place(self.file, line, name)
        offset = line if self.host.line in self.block_lines else 0
        return Place(self.file, self.host.line + offset, f"{self.host.field}: {name}")

    def _named(self, path: FieldPath) -> FieldPath:
        """A variable is shown by its name, and not by its position."""
        if path[-2:-1] == ("env",) and isinstance(path[-1], int):
            entry = replace(self, base=()).get(path)
            if isinstance(entry, dict) and isinstance(entry.get("name"), str):
                return (*path[:-1], f"name={entry['name']}")
        return path
