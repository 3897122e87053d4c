"""What `gpupool why` answers. Every text may hold other people's words."""

from enum import StrEnum
from typing import Any

import msgspec


class Verdict(StrEnum):
    RUNS = "runs"
    FITS = "fits"
    # It will run with no change: it is starting, or others are making room.
    WAITS = "waits"
    ENDED = "ended"
    NO_GPU = "no-gpu"
    BLOCKED = "blocked"
    UNKNOWN = "unknown"


class Action(StrEnum):
    EDIT = "edit"  # a file, or an object that could not be read
    PATCH = "patch"
    RECREATE = "recreate"
    CREATE = "create"


class Cause(msgspec.Struct, frozen=True):
    code: str
    detail: str


class Edit(msgspec.Struct, frozen=True, kw_only=True):
    """One field, as its author would write it. A `value` of None removes it."""

    object: str
    container: str | None = None
    field: str
    was: Any = None
    value: Any = None
    file: str | None = None
    line: int | None = None


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """What to do to one object."""

    action: Action
    api_version: str = ""
    kind: str
    namespace: str = ""
    name: str
    file: str | None = None
    # RFC 6902, for the object as the cluster or the file has it. None if the object could not be read.
    patch: list[dict[str, Any]] | None = None
    # What to create.
    manifest: dict[str, Any] | None = None
    how: str = ""
    # For a shell, in order.
    commands: list[str] = []


class Suggestion(msgspec.Struct, frozen=True, kw_only=True):
    """A change with which the scheduler's own code has found room."""

    kinds: list[str]
    summary: str
    edits: list[Edit]
    steps: list[Step]
    nodes: list[str]
    # Those whose cards it would reach remotely.
    card_nodes: list[str] = []
    # As namespace/name.
    evicts: list[str] = []
    needs_administrator: bool = False


class Advice(msgspec.Struct, kw_only=True):
    """About one pod, or pods that are judged together."""

    subject: str
    namespace: str
    verdict: Verdict
    summary: str
    asks: str = ""
    # Where it is, or would go.
    nodes: list[str] = []
    causes: list[Cause] = []
    # The pods that it waits for, or would evict, as namespace/name.
    leaving: list[str] = []
    # The smallest first.
    suggestions: list[Suggestion] = []
    notes: list[str] = []

    @property
    def ok(self) -> bool:
        return self.verdict not in (Verdict.BLOCKED, Verdict.UNKNOWN)
