"""Finds the pod templates in an object of any kind, by their shape."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpupool.admission.workloads import template_path
from gpupool.dialects.pod_view import CONTAINER_LISTS, Json, dig
from gpupool.dialects.problems import FieldPath

# Records of what is or was, which start no pod.
_RECORD_KEYS = ("metadata", "status")
# Their pod-shaped parts are schemas, old revisions or patterns to match.
_KINDS_WITHOUT_PODS = ("ClusterPolicy", "ControllerRevision", "CustomResourceDefinition", "Policy")
_ONLY_CONTAINER = ("spec", "containers", 0)


@dataclass(frozen=True)
class Template:
    """A pod to admit, and the place in its object that stands for `anchor` in that pod."""

    pod: Json
    path: FieldPath
    anchor: FieldPath = ()

    def locate(self, path_in_pod: FieldPath) -> FieldPath:
        if path_in_pod[: len(self.anchor)] != self.anchor:
            return self.path
        return (*self.path, *path_in_pod[len(self.anchor) :])


def objects_in(root: object, path: FieldPath = ()) -> Iterator[tuple[FieldPath, object]]:
    """The document itself, or the items of a List or of an OpenShift Template."""
    kind = str(dig(root, "kind"))
    key = "items" if kind.endswith("List") else "objects" if kind == "Template" else ""
    if isinstance(root, list):
        for index, item in enumerate(root):
            yield from objects_in(item, (*path, index))
    elif key and isinstance(items := dig(root, key), list):
        yield from objects_in(items, (*path, key))
    elif root is not None:
        yield path, root


def fixed_template_path(manifest: Json) -> FieldPath | None:
    """Where a built-in kind has its pod."""
    return () if manifest.get("kind") == "Pod" else template_path(manifest)


def find_templates(manifest: Json, resources: Collection[str]) -> Iterator[Template]:
    """In document order."""
    if manifest.get("kind") in _KINDS_WITHOUT_PODS:
        return
    # Where the place is known, a template is read even if its shape is wrong, so that this is reported.
    path = fixed_template_path(manifest)
    if path is not None and dig(manifest, *path, "spec", "containers") is not None:
        yield from _template_at(dig(manifest, *path), path, resources)
    else:
        yield from _search(manifest, (), resources)


def _search(node: object, path: FieldPath, resources: Collection[str]) -> Iterator[Template]:
    if isinstance(node, list):
        for index, child in enumerate(node):
            yield from _search(child, (*path, index), resources)
    elif not isinstance(node, dict):
        return
    elif _is_pod_spec(node.get("spec")):
        yield from _template_at(node, path, resources)
    elif _is_pod_spec(node):
        yield Template({"spec": node}, path, ("spec",))
        yield from _search_fields(node, path, resources, *CONTAINER_LISTS)
    elif _has_gpu_resources(node, resources):
        # Argo Workflows, KServe and the like describe one container, and build the pod around it.
        name = node.get("name") or next((step for step in reversed(path) if isinstance(step, str)), "main")
        yield Template({"spec": {"containers": [node | {"name": name}]}}, path, _ONLY_CONTAINER)
    else:
        yield from _search_fields(node, path, resources, *_RECORD_KEYS)


def _template_at(node: Json, path: FieldPath, resources: Collection[str]) -> Iterator[Template]:
    yield Template(node, path)
    yield from _search_fields(node["spec"], (*path, "spec"), resources, *CONTAINER_LISTS)


def _search_fields(node: Json, path: FieldPath, resources: Collection[str], *skip: str) -> Iterator[Template]:
    for key, child in node.items():
        if key not in skip and isinstance(child, dict | list):
            yield from _search(child, (*path, key), resources)


def _is_pod_spec(node: object) -> bool:
    return any(isinstance(dig(node, name, 0), dict) for name in CONTAINER_LISTS)


def _has_gpu_resources(node: Json, resources: Collection[str]) -> bool:
    sections = (dig(node, "resources", section) for section in ("limits", "requests"))
    return any(key in resources for section in sections if isinstance(section, dict) for key in section)
