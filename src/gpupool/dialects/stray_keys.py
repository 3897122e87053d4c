"""Keys that look like a request but are none: misspelt, misplaced, or of a system not served.

Most are warnings, since they may belong to another device plugin, and a pod that asks gpupool
for nothing is not gpupool's to refuse.
"""

import difflib
from collections.abc import Collection, Iterator

from gpupool.dialects import alibaba, kai, native, orionx
from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code, FieldPath, Problems
from gpupool.dialects.syntaxes import ANNOTATIONS
from gpupool.dialects.values import Value
from gpupool.model.names import GROUP, SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from gpupool.model.quantity import parse_quantity

_NATIVE_KEYS = f"{SHARE_RESOURCE}, {native.MEMORY} and {native.COMPUTE}"
_OTHER_SYSTEMS = (
    "koordinator.sh/gpu",
    "nvidia.com/vgpu-",
    "nvshare.com/gpu",
    "tencent.com/vcuda-",
    "volcano.sh/gpu-",
    "alpha.kubernetes.io/nvidia-gpu",
)
_CLOSE = 0.75  # difflib's ratio for nvidia and nvidia.com
_LONGEST_KEY = 80  # anything longer is no slip of the hand, and slow to compare


def check_container(container: ContainerView, resources: Collection[str], problems: Problems) -> None:
    for value in (container.requests | container.limits).values():
        if value.key not in resources and parse_quantity(value.raw) != 0:
            _check_unknown_resource(value, resources, problems)
    for path in _outside_limits(container.raw, container.path, resources):
        problems.error(
            Code.MISPLACED_KEY,
            path,
            "Kubernetes has no such field. Put it under the container's resources.limits; "
            "check the spelling and the indentation.",
        )
    for value in container.variables.values():
        if value.key in resources:
            problems.warning(Code.MISPLACED_KEY, value.path, _belongs_under_limits(value))
        elif value.key.upper().startswith("ORION") and (meant := _closest(value.key, orionx.VARIABLES)):
            problems.warning(Code.UNKNOWN_KEY, value.path, f"{value.key} has no effect. Write {meant}.")


def check_metadata(pod: PodView, resources: Collection[str]) -> None:
    for value in pod.annotations.values():
        if value.key == alibaba.COUNT_LABEL:
            detail = "has no effect as an annotation. Move it to metadata.labels."
            pod.problems.warning(Code.MISPLACED_KEY, value.path, detail)
        elif value.key in resources:
            pod.problems.warning(Code.MISPLACED_KEY, value.path, _belongs_under_limits(value))
        elif value.key.startswith("tensor-fusion.ai/"):
            detail = f"TensorFusion's syntax is not served. Use {_NATIVE_KEYS}."
            pod.problems.warning(Code.NOT_SERVED, value.path, detail)
        elif ("/" in value.key or "gpu" in value.key.lower()) and (meant := _closest(value.key, ANNOTATIONS)):
            pod.problems.warning(Code.UNKNOWN_KEY, value.path, f"has no effect. Write {meant}.")
    for value in pod.labels.values():
        if is_gpu_annotation(value.key) and value.key not in pod.annotations:
            detail = "has no effect as a label. Move it to metadata.annotations."
            pod.problems.warning(Code.MISPLACED_KEY, value.path, detail)
        elif value.key in resources and value.key != alibaba.COUNT_LABEL and parse_quantity(value.raw):
            pod.problems.warning(Code.MISPLACED_KEY, value.path, _belongs_under_limits(value))


def is_gpu_annotation(key: str) -> bool:
    return key in ANNOTATIONS or key.startswith(kai.PER_CONTAINER_PREFIX)


def _belongs_under_limits(value: Value) -> str:
    return f"{value.key} has no effect here. Move it to the container's resources.limits."


def _check_unknown_resource(value: Value, resources: Collection[str], problems: Problems) -> None:
    key = value.key
    if is_gpu_annotation(key):
        detail = "is an annotation, not a resource. Move it to the pod's metadata.annotations."
        problems.error(Code.MISPLACED_KEY, value.path, detail)
    elif key.startswith(_OTHER_SYSTEMS):
        problems.warning(Code.NOT_SERVED, value.path, f"this syntax is not served. Use {_NATIVE_KEYS}.")
    elif key.startswith(f"{GROUP}/"):
        problems.error(Code.UNKNOWN_KEY, value.path, f"gpupool has no such resource. Use {_NATIVE_KEYS}.")
    elif "/" not in key and "gpu" in key.lower():
        fix = f"Write {_closest(key, resources) or WHOLE_CARD_RESOURCE}."
        problems.error(Code.UNKNOWN_KEY, value.path, f"Kubernetes refuses a resource with no domain. {fix}")
    elif "/" in key and (meant := _closest(key, resources, 0.5 if "gpu" in key.lower() else _CLOSE)):
        detail = f"is not a GPU resource, so the pod waits for a node that has it. Write {meant}."
        problems.warning(Code.UNKNOWN_KEY, value.path, detail)


def _outside_limits(
    node: object, path: FieldPath, resources: Collection[str], depth: int = 0
) -> Iterator[FieldPath]:
    """Resource keys in a container, down to the depth of resources.limits, but not in their place."""
    in_place = depth == 2 and path[-2:] in (("resources", "limits"), ("resources", "requests"))
    if not isinstance(node, dict) or in_place or depth > 2:
        return
    for key, child in node.items():
        if key in resources:
            yield (*path, key)
        else:
            yield from _outside_limits(child, (*path, key), resources, depth + 1)


def _closest(key: str, known: Collection[str], least_name_score: float = _CLOSE) -> str | None:
    """The known key that `key` is a slip for. Domain and name must each be close: amd.com/gpu is none."""
    if key in known or len(key) > _LONGEST_KEY:
        return None
    domain, _, name = key.lower().rpartition("/")
    scores = {}
    for candidate in known:
        known_domain, _, known_name = candidate.lower().rpartition("/")
        domain_score = _similarity(domain, known_domain)
        if not domain and name == known_name and "gpu" in name:
            return candidate
        if domain_score < _CLOSE:
            continue
        # Swapped letters and a lost ending score low by themselves.
        slip = sorted(name) == sorted(known_name) or known_name.startswith(f"{name}.")
        name_score = max(_similarity(name, known_name), 0.9 * slip)
        if name_score >= least_name_score:
            scores[candidate] = domain_score + name_score
    return max(scores, key=scores.__getitem__, default=None)


def _similarity(first: str, second: str) -> float:
    if abs(len(first) - len(second)) > 5:
        return 0
    return difflib.SequenceMatcher(None, first, second).ratio()
