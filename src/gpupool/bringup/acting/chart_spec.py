"""Carries the chart's `pool` values into the GpuPool, which users edit too. A field's last change wins.

Helm cannot create a resource in the install that defines its kind, nor share one with `kubectl apply`.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from gpupool.bringup.state.objects import Manifest, Pool
from gpupool.model import names, stored
from gpupool.model.names import NAME_LABELS
from gpupool.model.pool import POOL_NAME

VALUES_ANNOTATION = f"{names.GROUP}/chart-values"


class _Carried(stored.Stored, frozen=True, kw_only=True):
    values: dict[str, Any]


def new_pool(values: Manifest) -> Manifest:
    # Without the second, `kubectl apply` warns that it did not create the object.
    annotations = _noted(values) | {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    metadata = {"name": POOL_NAME, "labels": NAME_LABELS, "annotations": annotations}
    return {"apiVersion": names.API_VERSION, "kind": "GpuPool", "metadata": metadata, "spec": values}


def pool_patch(pool: Pool, values: Manifest) -> Manifest | None:
    """A merge patch of what has changed in the values. A pool that a user made only has its gaps filled."""
    try:
        before = stored.decode(pool.metadata.annotations.get(VALUES_ANNOTATION, ""), _Carried).values
    except stored.UnreadableError:
        spec = _gaps(pool.spec, values)
    else:
        if before == values:
            return None
        spec = changes(before, values)
    metadata = {"annotations": _noted(values), "resourceVersion": pool.metadata.resource_version}
    return {"metadata": metadata, "spec": spec}


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Manifest:
    """As a merge patch, which leaves alone what others have added beside them."""
    patch: Manifest = {}
    for key in {*before, *after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict | None):
            if inner := changes(old, new or {}):
                patch[key] = inner
        elif old != new:
            patch[key] = new
    return patch


def _gaps(given: Manifest, values: Manifest) -> Manifest:
    return {
        key: _gaps(given[key], value) if key in given else value
        for key, value in values.items()
        if key not in given or isinstance(value, dict)
    }


def _noted(values: Manifest) -> dict[str, str]:
    return {VALUES_ANNOTATION: msgspec.json.encode(_Carried(values=values), order="sorted").decode()}
