"""Makes `nvidia.com/gpu: 0.5` storable in a built-in workload, whose template the API server validates.

The fraction becomes one key, `gpupool.io/millicards`, under limits only. A later apply merges the
user's file with that leftover, so whatever the user wrote beside it is newer and wins. The result
depends on the fraction alone: applying the same file again changes nothing.
"""

from collections.abc import Callable, Iterator

from gpupool.admission.applied import fraction_withdrawn
from gpupool.admission.decision import AdmissionSettings, Decision
from gpupool.admission.edits import put, remove
from gpupool.admission.pods import admit_pod
from gpupool.dialects import Code, Problem, Severity, gpu_resource_names, hami
from gpupool.dialects.nvidia import MILLICARDS, millicards_of
from gpupool.dialects.pod_view import ContainerView, Json, dig, view_pod
from gpupool.dialects.problems import FieldPath, Problems, field_name
from gpupool.dialects.stray_keys import is_gpu_annotation
from gpupool.model.names import GROUP, SHARE_RESOURCE, WHOLE_CARD_RESOURCE

REWRITTEN_ANNOTATION = f"{GROUP}/rewritten"
_MARK = ("metadata", "annotations", REWRITTEN_ANNOTATION)

# By API group and kind: other groups have a Job and a StatefulSet too.
TEMPLATE_PATHS: dict[tuple[str, str], FieldPath] = {
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): ("spec", "template"),
    ("apps", "DaemonSet"): ("spec", "template"),
    ("apps", "Deployment"): ("spec", "template"),
    ("apps", "ReplicaSet"): ("spec", "template"),
    ("apps", "StatefulSet"): ("spec", "template"),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
    ("batch", "Job"): ("spec", "template"),
}


def template_path(workload: Json) -> FieldPath | None:
    group = str(workload.get("apiVersion")).rpartition("/")[0]
    return TEMPLATE_PATHS.get((group, str(workload.get("kind"))))


def admit_workload(workload: Json, settings: AdmissionSettings, previous: Json | None = None) -> Decision:
    """`previous` is the stored object, on an update."""
    path = template_path(workload)
    template = dig(workload, *path) if path else None
    if path is None or not isinstance(template, dict):
        return Decision(workload)
    intended = _without_leftovers(
        template, settings, lambda container: fraction_withdrawn(workload, previous, path, container)
    )
    verdict = admit_pod(intended, settings)
    problems = [problem.at((*path, *problem.path)) for problem in verdict.problems]
    problems += annotations_left_outside(workload, path)
    if not verdict.ok:
        # An update that leaves the template alone, such as dropping a finalizer, is never held up.
        return Decision(workload, () if template == dig(previous, *path) else tuple(problems))
    return Decision(put(workload, path, _with_millicards(intended)), tuple(problems), verdict.request)


def annotations_left_outside(workload: Json, template: FieldPath) -> Iterator[Problem]:
    """GPU annotations on the workload itself, which its pods never get."""
    annotations = dig(workload, "metadata", "annotations")
    for key in annotations if isinstance(annotations, dict) else ():
        if is_gpu_annotation(key) and dig(workload, *template, "metadata", "annotations", key) is None:
            target = field_name((*template, "metadata", "annotations"))
            yield Problem(
                Severity.WARNING,
                Code.MISPLACED_KEY,
                ("metadata", "annotations", key),
                f"does not reach the pods from here. Move it to {target}.",
            )


def _containers(template: Json) -> list[ContainerView]:
    return view_pod(template, Problems()).containers


def _without_leftovers(template: Json, settings: AdmissionSettings, withdrawn: Callable[[str], bool]) -> Json:
    if dig(template, *_MARK) is None:
        return template
    # These two can stand beside a fraction; any other GPU limit replaces it.
    rivals = set(gpu_resource_names(settings.dialects)) - {MILLICARDS, SHARE_RESOURCE, hami.PRIORITY}
    for container in _containers(template):
        replaced = WHOLE_CARD_RESOURCE in container.limits or any(map(container.limit, rivals))
        if MILLICARDS in container.limits and (replaced or withdrawn(container.name)):
            template = remove(template, (*container.path, "resources", "limits", MILLICARDS))
    if not any(MILLICARDS in container.limits for container in _containers(template)):
        template = remove(template, _MARK)
    return template


def _with_millicards(template: Json) -> Json:
    for container in _containers(template):
        resources = (*container.path, "resources")
        if millicards := millicards_of(dig(template, *resources, "limits", WHOLE_CARD_RESOURCE)):
            template = put(template, (*resources, "limits", MILLICARDS), str(millicards))
            template = remove(template, (*resources, "limits", WHOLE_CARD_RESOURCE))
            template = remove(template, (*resources, "requests", WHOLE_CARD_RESOURCE))
            template = remove(template, (*resources, "requests", MILLICARDS))
            template = put(template, _MARK, "true")
    return template
