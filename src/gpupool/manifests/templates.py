"""Finds the pod templates in an object of any kind, by their shape."""

from collections.abc import Collection, Iterator

from gpupool.admission.workloads import template_path
from gpupool.dialects.pod_view import CONTAINER_LISTS, Json, dig
from gpupool.dialects.problems import FieldPath
from gpupool.manifests import pod_assembly
from gpupool.manifests.pod_assembly import COMPANION_LISTS, Template

# Records of what is or was, which start no pod.
_RECORD_KEYS = ("metadata", "status")
# Their pod-shaped parts are schemas, old revisions or patterns to match.
KINDS_WITHOUT_PODS = ("ClusterPolicy", "ControllerRevision", "CustomResourceDefinition", "Policy")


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
    if manifest.get("kind") in KINDS_WITHOUT_PODS:
        return
    # Where the place is known, a template is read even if its shape is wrong, so that this is reported.
    path = fixed_template_path(manifest)
    if path is not None and dig(manifest, *path, "spec", "containers") is not None:
        yield from _template_at(manifest, path, resources)
    else:
        yield from _search(manifest, (), resources)


def _search(manifest: Json, path: FieldPath, resources: Collection[str]) -> Iterator[Template]:
    node = dig(manifest, *path)
    if isinstance(node, list):
        for index, child in enumerate(node):
            if isinstance(child, dict | list):
                yield from _search(manifest, (*path, index), resources)
    elif _is_pod_spec(node.get("spec")):
        yield from _template_at(manifest, path, resources)
    elif main := pod_assembly.main_container(node, path):
        yield pod_assembly.around_main_container(manifest, path, *main)
        yield from _search_fields(manifest, path, resources, main[0], *COMPANION_LISTS, *_RECORD_KEYS)
    elif _is_pod_spec(node):
        yield pod_assembly.around_pod_spec(manifest, path)
        yield from _search_fields(manifest, path, resources, *CONTAINER_LISTS)
    elif _has_gpu_resources(node, resources):
        yield pod_assembly.around_lone_container(manifest, path)
    else:
        yield from _search_fields(manifest, path, resources, *_RECORD_KEYS)


def _template_at(manifest: Json, path: FieldPath, resources: Collection[str]) -> Iterator[Template]:
    yield Template(dig(manifest, *path), path)
    yield from _search_fields(manifest, (*path, "spec"), resources, *CONTAINER_LISTS)


def _search_fields(
    manifest: Json, path: FieldPath, resources: Collection[str], *skip: str
) -> Iterator[Template]:
    for key, child in dig(manifest, *path).items():
        if key not in skip and isinstance(child, dict | list):
            yield from _search(manifest, (*path, key), resources)


def _is_pod_spec(node: object) -> bool:
    return any(isinstance(dig(node, name, 0), dict) for name in CONTAINER_LISTS)


def _has_gpu_resources(node: Json, resources: Collection[str]) -> bool:
    sections = (dig(node, "resources", section) for section in ("limits", "requests"))
    return any(key in resources for section in sections if isinstance(section, dict) for key in section)
