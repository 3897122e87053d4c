"""During a takeover, gpupool's pods carry no key that another device plugin serves or has served.

A node that was taken over lists those keys with none to give, which keeps the other stack's pods away. Its
kubelet would refuse gpupool's pods for the same reason, so the keys move to an annotation.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from gpupool.admission.edits import put, remove
from gpupool.admission.shape import misshapen
from gpupool.dialects import DialectSettings, gpu_resource_names, mig
from gpupool.dialects.pod_view import ContainerView, Json, dig, view_pod
from gpupool.dialects.problems import Problems
from gpupool.model import stored
from gpupool.model.names import GROUP, SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from gpupool.model.request import Request

SET_ASIDE_ANNOTATION = f"{GROUP}/limits"
_PATH = ("metadata", "annotations", SET_ASIDE_ANNOTATION)
_SECTIONS = ("limits", "requests")


class _SetAside(stored.Stored, frozen=True, kw_only=True):
    containers: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)


def with_keys_aside(pod: Json, request: Request, settings: DialectSettings) -> Json:
    """For a pod that has been routed."""
    resources, counts = (
        gpu_resource_names(settings),
        {each.container: each.gpus for each in request.containers},
    )
    aside = {}
    for container in (each for each in view_pod(pod, Problems()).containers if each.name in counts):
        keys = [key for key in container.limits if key in resources and not key.startswith(f"{GROUP}/")]
        if keys:
            aside[container.name] = {key: str(container.limits[key].raw or 0) for key in keys}
            pod = _edited(pod, container, {SHARE_RESOURCE: str(counts[container.name])} | dict.fromkeys(keys))
    return put(pod, _PATH, stored.encode(_SetAside(containers=aside))) if aside else pod


def with_keys_back(pod: Json, settings: DialectSettings) -> Json:
    """So that a pod can be admitted again. A key that has been written since is the newer."""
    resources = gpu_resource_names(settings)
    for container, aside in _set_aside(pod, pod):
        back: dict[str, str | None] = {
            key: amount for key, amount in aside.items() if key in resources and key not in container.limits
        }
        if any((key == WHOLE_CARD_RESOURCE or mig.is_resource(key)) and aside[key] != "0" for key in aside):
            back[SHARE_RESOURCE] = None
        pod = _edited(pod, container, back)
    return remove(pod, _PATH)


def as_set_aside(pod: Json, previous: Json) -> Json:
    """For a Pod's file applied again. A changed amount stays, for the API server to refuse."""
    for container, aside in _set_aside(pod, previous):
        same = [key for key, value in container.limits.items() if aside.get(key) == value.raw]
        pod = _edited(pod, container, dict.fromkeys(same))
    return pod


def _set_aside(pod: Json, annotated: Json) -> Iterator[tuple[ContainerView, dict[str, str]]]:
    if isinstance(text := dig(annotated, *_PATH), str) and not misshapen(pod):
        with suppress(stored.UnreadableError):
            aside = stored.decode(text, _SetAside).containers
            containers = view_pod(pod, Problems()).containers
            yield from ((each, aside[each.name]) for each in containers if each.name in aside)


def _edited(pod: Json, container: ContainerView, amounts: dict[str, str | None]) -> Json:
    """None removes a key."""
    for section in _SECTIONS:
        for key, amount in amounts.items():
            path = (*container.path, "resources", section, key)
            pod = remove(pod, path) if amount is None else put(pod, path, amount)
    return pod
