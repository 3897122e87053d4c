"""Which labels, annotations, cordons and conditions of an object are gpupool's alone.

The API server records who wrote each field, so there is no list of keys to keep, and a key such as
`nvidia.com/gpu.present` stays where a GPU Operator or an administrator has set it too.
"""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from gpupool.kube.objects import Metadata, Object, Part
from gpupool.model.names import GROUP
from gpupool.model.sizes import count_of

MANAGER = "gpupool"


class _Writer(Part, frozen=True):
    manager: str = ""
    operation: str = ""
    fields_v1: dict[str, Any] = msgspec.field(default_factory=dict)

    @property
    def is_ours(self) -> bool:
        return self.manager.startswith(MANAGER)

    def keys_under(self, parent: str, name: str) -> set[str]:
        return set(self.fields_v1.get(f"f:{parent}", {}).get(f"f:{name}", {})) - {"."}


class _Metadata(Metadata, frozen=True):
    managed_fields: tuple[_Writer, ...] = ()


class Marked(Object, frozen=True):
    metadata: _Metadata = _Metadata()


@dataclass(frozen=True)
class Marks:
    labels: tuple[str, ...]
    annotations: tuple[str, ...]
    cordon: bool
    conditions: tuple[str, ...]
    # Whether gpupool has applied anything, which keeps a field in place after its other writers let go.
    applied: bool

    def __str__(self) -> str:
        counts = {"label": self.labels, "annotation": self.annotations, "condition": self.conditions}
        parts = [count_of(len(keys), noun) for noun, keys in counts.items() if keys]
        return ", ".join(parts + ["the cordon"] * self.cordon)

    def undoing_patch(self, resource_version: str) -> dict[str, Any] | None:
        if not (self.labels or self.annotations or self.cordon):
            return None
        metadata: dict[str, Any] = {"resourceVersion": resource_version}
        for name, keys in (("labels", self.labels), ("annotations", self.annotations)):
            if keys:
                metadata[name] = dict.fromkeys(keys)
        return {"metadata": metadata} | ({"spec": {"unschedulable": None}} if self.cordon else {})


def marks_on(item: Marked) -> Marks:
    writers = item.metadata.managed_fields
    ours = [each for each in writers if each.is_ours]
    others = [each for each in writers if not each.is_ours]

    def written(by: list[_Writer], parent: str, name: str) -> set[str]:
        return {key[2:] for writer in by for key in writer.keys_under(parent, name)}

    def entries(name: str, present: dict[str, str]) -> tuple[str, ...]:
        # An object that was restored from a backup has no record of its writers.
        candidates = written(ours, "metadata", name) | set(filter(_is_in_our_group, present))
        return tuple(sorted((candidates & present.keys()) - written(others, "metadata", name)))

    def cordoned(by: list[_Writer]) -> bool:
        return any("f:unschedulable" in writer.fields_v1.get("f:spec", {}) for writer in by)

    conditions = written(ours, "status", "conditions") - written(others, "status", "conditions")
    return Marks(
        labels=entries("labels", item.metadata.labels),
        annotations=entries("annotations", item.metadata.annotations),
        cordon=cordoned(ours) and not cordoned(others),
        conditions=tuple(sorted(json.loads(key)["type"] for key in conditions)),
        applied=any(writer.operation == "Apply" for writer in ours),
    )


def has_spec_by_others(item: Marked) -> bool:
    return any("f:spec" in each.fields_v1 and not each.is_ours for each in item.metadata.managed_fields)


def _is_in_our_group(key: str) -> bool:
    prefix = key.rpartition("/")[0]
    return prefix == GROUP or prefix.endswith(f".{GROUP}")
