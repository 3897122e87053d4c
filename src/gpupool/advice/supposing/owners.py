"""The object whose template made a pod, which is where a change must be made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from gpupool.advice.reading.lookups import found
from gpupool.advice.results import Cause
from gpupool.advice.supposing.cases import Batch, Source
from gpupool.advice.supposing.drafts import Draft, Surroundings
from gpupool.dialects import gpu_resource_names
from gpupool.dialects.pod_view import Json, dig
from gpupool.kube.client import ApiClient
from gpupool.kube.contexts import NAME
from gpupool.kube.pods import Pod
from gpupool.manifests.pod_assembly import Template
from gpupool.manifests.templates import find_templates
from gpupool.model import stored
from gpupool.picture.claims import request_of

MOST_GENERATIONS = 4
# Their pods differ in their volumes, or in the node that they are tied to.
_EACH_ITS_OWN = ("DaemonSet", "StatefulSet")
# Where operators say which of several templates a pod is from.
_ROLE_LABELS = ("training.kubeflow.org/replica-type", "volcano.sh/task-spec", "ray.io/group")


def object_path(api_version: str, plural: str, namespace: str, name: str) -> str:
    return f"{_api_path(api_version)}/namespaces/{namespace}/{plural}/{name}"


class Owners:
    def __init__(self, api: ApiClient, surroundings: Surroundings) -> None:
        self._api, self._surroundings = api, surroundings
        self._sources: dict[tuple[str, ...], Source] = {}

    async def batches(self, pods: Sequence[Json]) -> list[Batch] | Cause:
        alike: dict[object, Batch] = {}
        for pod in pods:
            draft = self._surroundings.draft(pod)
            if isinstance(draft, Cause):
                return draft
            # The scheduler goes by what was recorded, whatever the chart's units are now.
            with suppress(KeyError, stored.UnreadableError):
                draft = replace(draft, request=request_of(msgspec.convert(pod, Pod)))
            source, template = await self._maker(draft)
            own = pod["metadata"]["uid"] if source.kind in _EACH_ITS_OWN else None
            key = (
                source,
                template and template.path,
                draft.request,
                draft.pod.host,
                draft.pod.spec.scheduling_gates,
                own,
            )
            batch = alike.setdefault(key, Batch(source, template, draft, {}, exists=True))
            batch.pods[pod["metadata"]["uid"]] = pod["metadata"]["name"]
        return list(alike.values())

    async def _maker(self, draft: Draft) -> tuple[Source, Template | None]:
        """The highest owner that has a template, since it would undo a change made below it."""
        pod = draft.written
        source = Source("v1", "Pod", pod["metadata"]["name"], pod)
        template: Template | None = Template(pod, ())
        for _ in range(MOST_GENERATIONS):
            references = dig(source.manifest, "metadata", "ownerReferences") or ()
            reference = next((each for each in references if each.get("controller")), None)
            # A CronJob's template is for its next Job, and does nothing for this one.
            if reference is None or reference["kind"] == "CronJob":
                break
            owner = await self._read(reference)
            own = self._template_in(owner, draft)
            if own is None and source.kind not in ("Pod", "ReplicaSet"):
                break
            source, template = owner, own
        return source, template

    async def _read(self, reference: Json) -> Source:
        key = api_version, kind, name = reference["apiVersion"], reference["kind"], reference["name"]
        if key not in self._sources:
            self._sources[key] = source = Source(api_version, kind, name)
            # A pod's author wrote these, and they go into a URL.
            if all(map(NAME.fullmatch, (name, *api_version.split("/")))) and (
                plural := await self._plural(source)
            ):
                path = object_path(api_version, plural, self._surroundings.namespace, name)
                source.manifest = await found(self._api, path, dict[str, Any])
        return self._sources[key]

    async def _plural(self, source: Source) -> str | None:
        served = await found(self._api, _api_path(source.api_version), dict[str, Any])
        names = (each["name"] for each in dig(served, "resources") or () if each["kind"] == source.kind)
        return next((name for name in names if "/" not in name), None)

    def _template_in(self, source: Source, draft: Draft) -> Template | None:
        if source.manifest is None:
            return None
        resources = gpu_resource_names(self._surroundings.admission.dialects)
        matching = [
            each
            for each in find_templates(source.manifest, resources)
            if isinstance(made := self._surroundings.draft(each.pod), Draft) and made.request == draft.request
        ]
        if len(matching) > 1:
            roles = {draft.pod.metadata.labels.get(key, "").lower() for key in _ROLE_LABELS} - {""}
            matching = [each for each in matching if roles & _names_of(source.manifest, each)]
        return matching[0] if len(matching) == 1 else None


def _names_of(manifest: Json, template: Template) -> set[str]:
    holder = template.path[:-1]
    names = (*holder, dig(manifest, *holder, "name"), dig(manifest, *holder, "groupName"))
    return {str(each).lower() for each in names}


def _api_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
