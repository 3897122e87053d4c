"""A new value for one field of a pod, and the writes that it comes to."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpupool.admission.edits import put, remove
from gpupool.dialects.pod_view import ContainerView, Json, dig, view_pod
from gpupool.dialects.problems import FieldPath, Problems
from gpupool.model.names import REQUEST_ANNOTATION

# As the last step of a path: one more entry of the list.
APPEND = "-"


class Write(NamedTuple):
    """`path` is in the pod. A `value` of None removes the field."""

    path: FieldPath
    value: Any
    # How its author knows the field. Empty for one that admission wrote, which is not worth telling.
    field: str = ""
    container: str | None = None
    was: Any = None


def written(root: Json, path: FieldPath, value: object) -> Json:
    if value is None:
        return remove(root, path)
    if path[-1] == APPEND:
        return put(root, path[:-1], [*(dig(root, *path[:-1]) or ()), value])
    return put(root, path, value)


def is_admitted(pod: Json) -> bool:
    return dig(pod, "metadata", "annotations", REQUEST_ANNOTATION) is not None


def containers_of(pod: Json) -> dict[str, ContainerView]:
    return {each.name: each for each in view_pod(pod, Problems()).containers}


def pod_field(pod: Json, path: FieldPath, value: object, field: str = "") -> Write:
    return Write(path, value, field or ".".join(map(str, path[1:])), None, dig(pod, *path))


def annotation(pod: Json, key: str, value: str | None) -> Write:
    return pod_field(pod, ("metadata", "annotations", key), value, f"annotation {key}")


def label(pod: Json, key: str, value: str | None) -> Write:
    return pod_field(pod, ("metadata", "labels", key), value, f"label {key}")


def limit(pod: Json, container: ContainerView, key: str, value: str | None) -> Iterator[Write]:
    """A request, where there is one, must equal its limit."""
    path = (*container.path, "resources", "limits", key)
    if value is not None or key in container.limits:
        yield Write(path, value, key, container.name, _as_typed(dig(pod, *path)))
    if mirror := container.requests.get(key):
        field = "" if is_admitted(pod) else f"requests.{key}"
        yield Write(mirror.path, value, field, container.name, mirror.raw)


def _as_typed(amount: object) -> object:
    """The API server respells 8000 as 8k."""
    thousands = re.fullmatch(r"(\d+)k", str(amount))
    return f"{thousands[1]}000" if thousands else amount


def leftover(pod: Json, container: ContainerView, key: str) -> Iterator[Write]:
    """Removes a limit that admission wrote, and will write anew."""
    return (each._replace(field="") for each in limit(pod, container, key, None))


def variable(container: ContainerView, name: str, value: str) -> Write:
    entry, present = {"name": name, "value": value}, container.variables.get(name)
    if present is None:
        return Write((*container.path, "env", APPEND), entry, f"env {name}", container.name)
    return Write(present.path[:-1], entry, f"env {name}", container.name, present.raw)
