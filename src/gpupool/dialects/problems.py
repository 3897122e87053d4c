"""What is wrong with a manifest: a reason code, the field, the numbers and the fix."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

import msgspec

FieldPath = tuple[str | int, ...]

_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LONGEST_QUOTE = 80


class Severity(StrEnum):
    ERROR = "error"  # the pod is refused
    WARNING = "warning"  # it is admitted, but probably not as its author meant
    NOTICE = "notice"


class Code(StrEnum):
    INVALID_FIELD = "InvalidField"
    INVALID_VALUE = "InvalidValue"
    OUT_OF_RANGE = "OutOfRange"
    LIMIT_MISSING = "LimitMissing"
    REQUEST_DIFFERS = "RequestDiffersFromLimit"
    MIXED_SYNTAXES = "MixedSyntaxes"
    CONFLICTING_VALUES = "ConflictingValues"
    UNKNOWN_CONTAINER = "UnknownContainer"
    UNREADABLE_VARIABLE = "UnreadableVariable"
    NOT_SERVED = "NotServed"
    UNKNOWN_KEY = "UnknownKey"
    MISPLACED_KEY = "MisplacedKey"
    NO_EFFECT = "NoEffect"
    UNLIKELY_SIZE = "UnlikelySize"
    CANNOT_PARK = "CannotPark"
    ADJUSTED = "Adjusted"
    NODE_NAME_ON_SHARE = "NodeNameOnShare"
    PRIVILEGED_SHARE = "PrivilegedShare"
    UNMETERED_ACCESS = "UnmeteredAccess"
    UNREADABLE_FILE = "UnreadableFile"
    MALFORMED_FILE = "MalformedFile"
    FILE_TOO_LARGE = "FileTooLarge"
    DUPLICATE_KEY = "DuplicateKey"
    NOT_A_MANIFEST = "NotAManifest"


class Problem(msgspec.Struct, frozen=True):
    severity: Severity
    code: Code
    path: FieldPath
    detail: str  # what is wrong, then the fix

    @property
    def field(self) -> str:
        return field_name(self.path)

    @property
    def message(self) -> str:
        return ": ".join(part for part in (self.code, self.field, self.detail) if part)

    def at(self, path: FieldPath) -> "Problem":
        return msgspec.structs.replace(self, path=path)


class RefusalError(Exception):
    """Ends the reading of one part of a pod. `Problems.collecting` makes it a Problem."""

    def __init__(self, code: Code, path: FieldPath, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(Severity.ERROR, code, path, detail)


class Problems:
    """Problems in the order found. One that several containers run into is kept once."""

    def __init__(self) -> None:
        self._found: dict[Problem, None] = {}

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._found)

    @property
    def refused(self) -> bool:
        return any(problem.severity is Severity.ERROR for problem in self)

    def add(self, problem: Problem) -> None:
        self._found[problem] = None

    def error(self, code: Code, path: FieldPath, detail: str) -> None:
        self.add(Problem(Severity.ERROR, code, path, detail))

    def warning(self, code: Code, path: FieldPath, detail: str) -> None:
        self.add(Problem(Severity.WARNING, code, path, detail))

    def notice(self, code: Code, path: FieldPath, detail: str) -> None:
        self.add(Problem(Severity.NOTICE, code, path, detail))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except RefusalError as refusal:
            self.add(refusal.problem)


def field_name(path: FieldPath) -> str:
    """As Kubernetes writes it: spec.containers[0].resources.limits[nvidia.com/gpu]."""
    steps = (f".{step}" if _PLAIN_KEY.fullmatch(str(step)) else f"[{step}]" for step in path)
    return "".join(steps).removeprefix(".")


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
