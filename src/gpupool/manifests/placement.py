"""GPU keys that lie outside every pod template, where admission never looks."""

from collections.abc import Collection, Iterator, Sequence

from gpupool.admission.workloads import annotations_left_outside
from gpupool.dialects import Code, Problem, Severity, alibaba, orionx
from gpupool.dialects.pod_view import CONTAINER_LISTS, Json, dig, view_pod
from gpupool.dialects.problems import FieldPath, Problems, field_name
from gpupool.dialects.stray_keys import is_gpu_annotation
from gpupool.manifests.pod_assembly import Template
from gpupool.manifests.templates import KINDS_WITHOUT_PODS, fixed_template_path
from gpupool.model.request import Request

_CHECK_INDENTATION = "Check the spelling and the indentation."
# Built-in kinds take any key in these.
_FREE_FORM = ("matchLabels", "nodeSelector", "options", "overhead", "selector", "volumeAttributes")
_METADATA_SECTIONS = (("metadata", "annotations"), ("metadata", "labels"))
_OWN_ANNOTATIONS = ("metadata", "annotations")


def template_problems(manifest: Json, template: Template, request: Request) -> Iterator[Problem]:
    """What a built-in kind demands of a GPU pod. A custom kind's controller may fill in the rest."""
    expected = fixed_template_path(manifest)
    if expected is None:
        return
    if template.assembled or template.path != expected:
        place = field_name((*expected, "spec", "containers"))
        detail = f"a {manifest['kind']} has its containers in {place}. {_CHECK_INDENTATION}"
        yield Problem(Severity.ERROR, Code.MISPLACED_KEY, template.locate(("spec", "containers", 0)), detail)
        return
    asking = {each.container for each in request.containers}
    for container in view_pod(template.pod, Problems()).containers:
        if container.name in asking and not container.raw.get("name"):
            detail = (
                "asks for a GPU but has no name. Add one, or remove the `- ` that starts a new container."
            )
            yield Problem(Severity.ERROR, Code.INVALID_FIELD, template.locate(container.path), detail)


def unread_keys(
    manifest: Json, templates: Sequence[Template], resources: Collection[str]
) -> Iterator[Problem]:
    if manifest.get("kind") in KINDS_WITHOUT_PODS:
        return
    expected = fixed_template_path(manifest)
    if expected:
        yield from annotations_left_outside(manifest, expected)
    read = {source for template in templates for source in _annotation_sources(template)}
    if expected is not None:
        read.add(_OWN_ANNOTATIONS)
    for path, value in _fields(manifest, ()):
        if expected is not None and (place := _proper_place(path, value, expected, resources)):
            detail = f"a {manifest['kind']} has no such field. Move it to {place}. {_CHECK_INDENTATION}"
            yield Problem(Severity.ERROR, Code.MISPLACED_KEY, path, detail)
        elif path[-2:-1] == ("annotations",) and path[:-1] not in read:
            yield from _unread_annotation(path, templates)


def _annotation_sources(template: Template) -> list[FieldPath]:
    return template.metadata_sources if template.assembled else [template.locate(_OWN_ANNOTATIONS)]


def _unread_annotation(path: FieldPath, templates: Sequence[Template]) -> Iterator[Problem]:
    key = str(path[-1])
    if not is_gpu_annotation(key):
        return
    # Charts often put the same annotations on an object and on its pods.
    if path[:-1] == _OWN_ANNOTATIONS and any(dig(each.pod, *_OWN_ANNOTATIONS, key) for each in templates):
        return
    target = "the annotations of the pod that needs it"
    if len(templates) == 1 and not templates[0].assembled:
        target = field_name(templates[0].locate(_OWN_ANNOTATIONS))
    detail = f"belongs to no pod template, so it may never reach a pod. Move it to {target}."
    yield Problem(Severity.WARNING, Code.MISPLACED_KEY, path, detail)


def _fields(node: object, path: FieldPath) -> Iterator[tuple[FieldPath, object]]:
    """Every key of every mapping, but for the object's status."""
    if isinstance(node, list):
        for index, child in enumerate(node):
            yield from _fields(child, (*path, index))
    elif isinstance(node, dict):
        for key, child in node.items():
            if path or key != "status":
                yield (*path, key), child
                yield from _fields(child, (*path, key))


def _proper_place(path: FieldPath, value: object, pod: FieldPath, resources: Collection[str]) -> str | None:
    """Where this field of a built-in kind belongs, if it is about GPUs and stands elsewhere."""
    key, parent = str(path[-1]), path[:-1]
    if key == "name" and value in orionx.VARIABLES:
        in_place = parent[-2:-1] == ("env",) and _is_container(parent[:-2])
        return None if in_place else "a container's env"
    if key not in resources and not is_gpu_annotation(key):
        return None
    if parent[-2:] in _METADATA_SECTIONS and not _is_container(parent[:-2]):
        return None
    if parent[-2:] in (("resources", "limits"), ("resources", "requests")) and _is_container(parent[:-2]):
        return None
    if parent and parent[-1] in _FREE_FORM:
        return None
    if key == alibaba.COUNT_LABEL:
        return field_name((*pod, "metadata", "labels"))
    return "a container's resources.limits" if key in resources else field_name((*pod, *_OWN_ANNOTATIONS))


def _is_container(path: FieldPath) -> bool:
    return len(path) > 1 and path[-2] in (*CONTAINER_LISTS, "ephemeralContainers")
