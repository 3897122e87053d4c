"""What the API server itself demands of GPU fields.

It validates only after the webhook has rewritten the pod, and `check` runs without it, so the
rules are repeated here.
"""

from collections import Counter
from collections.abc import Collection

from gpupool.dialects import alibaba, kai, mig, orionx
from gpupool.dialects.pod_view import ContainerView, PodView, dig
from gpupool.dialects.problems import Code, Problems
from gpupool.dialects.syntaxes import ANNOTATIONS
from gpupool.dialects.values import Value
from gpupool.model.names import VISIBLE_DEVICES_VARIABLE, WHOLE_CARD_RESOURCE
from gpupool.model.quantity import parse_quantity

_GPU_TEXT_KEYS = frozenset((*ANNOTATIONS, *orionx.VARIABLES, alibaba.COUNT_LABEL, VISIBLE_DEVICES_VARIABLE))


def check_resources(container: ContainerView, resources: Collection[str], problems: Problems) -> None:
    for key, limit in container.limits.items():
        if key not in resources:
            continue
        if limit.raw is None:
            problems.warning(Code.NO_EFFECT, limit.path, "is empty, which counts as 0. Write a number.")
        elif key == WHOLE_CARD_RESOURCE or mig.is_resource(key):
            limit.quantity()
        else:
            limit.integer()
    for key, request in container.requests.items():
        if key in resources and request.raw is not None:
            _check_request(request, container.limits.get(key))


def _check_request(request: Value, limit: Value | None) -> None:
    if limit is None:
        raise request.refusal(
            Code.LIMIT_MISSING,
            f"Kubernetes refuses a GPU request that has no limit. Add {request.key}: {request} under limits.",
        )
    if request.quantity() != (parse_quantity(limit.raw) or 0):
        raise request.refusal(
            Code.REQUEST_DIFFERS,
            f"{request} must equal the limit, {limit}. Remove the request: it defaults to the limit.",
        )


def check_pod(pod: PodView, resources: Collection[str], asks_for_gpu: bool) -> None:
    """A pod that asks for no GPU is judged by its GPU fields alone."""
    texts = [*pod.annotations.values(), *pod.labels.values()]
    texts += [value for container in pod.containers for value in container.variables.values()]
    for value in texts:
        about_gpus = value.key in _GPU_TEXT_KEYS or value.key.startswith(kai.PER_CONTAINER_PREFIX)
        if (asks_for_gpu or about_gpus) and not isinstance(value.raw, str | None):
            pod.problems.error(
                Code.INVALID_FIELD,
                value.path,
                f"Kubernetes takes only a string here, and YAML reads this as {value}. Put it in quotes.",
            )
    for section in ("limits", "requests"):
        pod_level = dig(pod.spec, "resources", section)
        for key in pod_level if isinstance(pod_level, dict) else ():
            if key in resources and pod_level[key] is not None:
                pod.problems.error(
                    Code.MISPLACED_KEY,
                    ("spec", "resources", section, key),
                    "Kubernetes takes GPUs only for a container. Move it to a container's resources.limits.",
                )
    if asks_for_gpu:
        _check_names(pod)


def _check_names(pod: PodView) -> None:
    uses = Counter(container.name for container in pod.containers)
    for name, container in {container.name: container for container in pod.containers}.items():
        if uses[name] > 1:
            pod.problems.error(
                Code.INVALID_FIELD,
                (*container.path, "name"),
                f"{uses[name]} containers are called {name}. Give each its own name.",
            )
