"""Tells whether an update's author took a fraction out of their file.

The stored template no longer has `nvidia.com/gpu`, so the patch that removes it changes nothing
there. Only the records of what was applied show it: kubectl's annotation, or server-side apply's
managed fields.
"""

import json

import msgspec

from gpupool.dialects.nvidia import MILLICARDS
from gpupool.dialects.pod_view import CONTAINER_LISTS, Json, dig
from gpupool.dialects.problems import FieldPath
from gpupool.model.names import WHOLE_CARD_RESOURCE

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FRACTION_KEYS = (WHOLE_CARD_RESOURCE, MILLICARDS)


def fraction_withdrawn(workload: Json, previous: Json | None, template: FieldPath, container: str) -> bool:
    """A fraction that was never in the applied file (`kubectl edit`, `rollout undo`) is not withdrawn."""
    now = _in_last_applied(workload, template, container)
    if previous is None:
        return now is False
    if now is False and _in_last_applied(previous, template, container):
        return True
    appliers = _appliers(workload, template, container)
    return not any(appliers.values()) and any(
        had_it and manager in appliers for manager, had_it in _appliers(previous, template, container).items()
    )


def _in_last_applied(workload: Json, template: FieldPath, container: str) -> bool | None:
    """None if there is no readable record."""
    record = dig(workload, "metadata", "annotations", _LAST_APPLIED)
    try:
        spec = dig(msgspec.json.decode(record), *template, "spec")
    except (TypeError, ValueError, RecursionError):
        return None
    if spec is None:
        return None
    return any(
        dig(entry, "resources", "limits", key) is not None
        for list_name in CONTAINER_LISTS
        for entry in _list(dig(spec, list_name))
        if dig(entry, "name") == container
        for key in _FRACTION_KEYS
    )


def _appliers(workload: Json, template: FieldPath, container: str) -> dict[str, bool]:
    """For each server-side applier, whether its last file had the fraction."""
    spec = ("fieldsV1", *(f"f:{step}" for step in template), "f:spec")
    limits = (f'k:{{"name":{json.dumps(container)}}}', "f:resources", "f:limits")
    return {
        str(dig(entry, "manager")): any(
            dig(entry, *spec, f"f:{list_name}", *limits, f"f:{key}") is not None
            for list_name in CONTAINER_LISTS
            for key in _FRACTION_KEYS
        )
        for entry in _list(dig(workload, "metadata", "managedFields"))
        if dig(entry, "operation") == "Apply" and not dig(entry, "subresource")
    }


def _list(node: object) -> list[object]:
    return node if isinstance(node, list) else []
