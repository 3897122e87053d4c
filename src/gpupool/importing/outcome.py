"""What an import has gathered so far."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Reason(NamedTuple):
    """Why a field is left behind and, if that changes anything, what to do."""

    text: str
    needs_action: bool = False


def action(text: str) -> Reason:
    return Reason(text, needs_action=True)


class Place(NamedTuple):
    """Never holds the field's value, which may be a secret."""

    file: str
    line: int
    field: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.field}"


@dataclass
class Outcome:
    sources: list[str] = field(default_factory=list)
    # Helm values. Those under `pool` are the GpuPool's spec.
    values: dict[str, Any] = field(default_factory=dict)
    left_behind: dict[Reason, list[Place]] = field(default_factory=dict)
    # What will behave otherwise although no field was lost.
    differences: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    has_cluster_policy: bool = False
    # The key of the device plugin's ConfigMap that nodes use unless they are labelled.
    plugin_config_key: str = ""

    def note_difference(self, text: str) -> None:
        if text not in self.differences:
            self.differences.append(text)

    def set_once(self, target: str, value: object) -> bool:
        """False if that chart value already holds something else."""
        *parents, last = target.split(".")
        node = self.values
        for parent in parents:
            node = node.setdefault(parent, {})
        return bool(node.setdefault(last, value) == value)
