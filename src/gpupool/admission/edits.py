"""Edits that copy only the path they change, so that the original stays as it came."""

from typing import Any

from gpupool.dialects.pod_view import Json, dig
from gpupool.dialects.problems import FieldPath


def put(root: Json, path: FieldPath, value: object) -> Json:
    """Makes the mappings on the way that are missing."""
    edited: Json = _put(root, path, value)
    return edited


def remove(root: Json, path: FieldPath) -> Json:
    """A mapping left empty goes too, as the API server would drop it."""
    parent = dig(root, *path[:-1])
    if not isinstance(parent, dict) or path[-1] not in parent:
        return root
    rest = {key: value for key, value in parent.items() if key != path[-1]}
    if not rest and len(path) > 1 and isinstance(path[-2], str):
        return remove(root, path[:-1])
    return put(root, path[:-1], rest)


def _put(node: Any, path: FieldPath, value: object) -> Any:
    if not path:
        return value
    step = path[0]
    edited = _put(dig(node, step), path[1:], value)
    if isinstance(step, int):
        return [*node[:step], edited, *node[step + 1 :]]
    return {**(node or {}), step: edited}
