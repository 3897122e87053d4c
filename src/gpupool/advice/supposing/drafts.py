"""A pod's manifest, taken through what the API server and gpupool's webhook would do to it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from gpupool.admission import AdmissionSettings, admit_pod
from gpupool.admission.edits import put
from gpupool.advice.reading.lookups import listed
from gpupool.advice.results import Cause
from gpupool.advice.supposing.fields import containers_of
from gpupool.advice.supposing.resource_quotas import ResourceQuota
from gpupool.dialects.pod_view import Json, dig
from gpupool.kube.client import ApiClient
from gpupool.kube.demands import PodDemands
from gpupool.kube.objects import Object
from gpupool.kube.pods import Pod
from gpupool.model.request import NO_CARDS, Request

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


@dataclass(frozen=True)
class Draft:
    written: Json
    # As it would be stored.
    stored: Json
    request: Request
    pod: Pod
    demands: PodDemands


@dataclass
class Surroundings:
    """What bears on a new pod in one namespace."""

    namespace: str
    admission: AdmissionSettings
    # None for a user who may not list them.
    priority_classes: dict[str, PriorityClass] | None = field(default_factory=dict)
    resource_quotas: list[ResourceQuota] = field(default_factory=list)
    limit_ranges: list[Json] = field(default_factory=list)
    # The PersistentVolumeClaims that are to be created with it.
    new_claims: Collection[str] = ()

    @classmethod
    async def read(cls, api: ApiClient, namespace: str, admission: AdmissionSettings) -> Self:
        classes, own = await listed(api, PRIORITY_CLASSES, PriorityClass), f"/api/v1/namespaces/{namespace}"
        return cls(
            namespace,
            admission,
            None if classes is None else {each.metadata.name: each for each in classes},
            await listed(api, f"{own}/resourcequotas", ResourceQuota) or [],
            await listed(api, f"{own}/limitranges", dict[str, Any]) or [],
        )

    def draft(self, written: Json) -> Draft | Cause:
        decision = admit_pod(written, self.admission)
        if not decision.ok:
            return Cause(decision.errors[0].code, f"{decision.errors[0].field}: {decision.errors[0].detail}")
        stored = self._with_priority(self._with_defaults(_without_nulls(decision.mutated)))
        if isinstance(stored, Cause):
            return stored
        try:
            pod = msgspec.convert(stored, Pod)
            demands = msgspec.convert(self._without_new_claims(stored), PodDemands)
        except msgspec.ValidationError as error:
            return Cause("InvalidField", f"the API server would refuse its pod: {error}. Correct that field.")
        return Draft(written, stored, decision.request or NO_CARDS, pod, demands)

    def limit_range(self, figure: str) -> dict[str, str]:
        """What the namespace's LimitRanges say of containers: `min`, `default` or `defaultRequest`."""
        entries = (entry for each in self.limit_ranges for entry in dig(each, "spec", "limits") or ())
        ranges = (entry.get(figure, {}) for entry in entries if entry.get("type") == "Container")
        return {key: value for each in ranges for key, value in each.items()}

    def _with_defaults(self, pod: Json) -> Json:
        pod = put(pod, ("metadata", "namespace"), self.namespace)
        default_limits, default_requests = self.limit_range("default"), self.limit_range("defaultRequest")
        for name, container in containers_of(pod).items():
            limits, requests = (
                {key: str(value.raw) for key, value in section.items()}
                for section in (container.limits, container.requests)
            )
            resources = {"limits": default_limits | limits, "requests": default_requests | limits | requests}
            pod = put(pod, container.path, container.raw | {"name": name, "resources": resources})
        for path in (("resources", "limits"), ("resources", "requests"), ("overhead",)):
            if isinstance(amounts := dig(pod, "spec", *path), dict):
                pod = put(pod, ("spec", *path), {key: str(value) for key, value in amounts.items()})
        return pod

    def _with_priority(self, pod: Json) -> Json | Cause:
        classes, name = self.priority_classes, dig(pod, "spec", "priorityClassName")
        if classes is None or dig(pod, "spec", "priority") is not None:
            return pod
        if name and str(name) not in classes:
            known = ", ".join(each for each in classes if not each.startswith("system-"))
            step = (
                f"Create it, or name one of: {known}" if known else "Create it, or remove priorityClassName"
            )
            return Cause("PriorityClassMissing", f"there is no PriorityClass {name}. {step}.")
        defaults = (each for each in classes.values() if each.global_default)
        chosen = classes[str(name)] if name else min(defaults, key=lambda each: each.value, default=None)
        if chosen is None:
            return pod
        resolved = {
            "priority": chosen.value,
            "priorityClassName": chosen.metadata.name,
            "preemptionPolicy": chosen.preemption_policy,
        }
        return put(pod, ("spec",), pod.get("spec", {}) | resolved)

    def _without_new_claims(self, pod: Json) -> Json:
        volumes, exists = dig(pod, "spec", "volumes"), dig(pod, "metadata", "uid")
        if not isinstance(volumes, list):
            return pod
        kept = [
            each
            for each in volumes
            if str(dig(each, "persistentVolumeClaim", "claimName")) not in self.new_claims
            and (exists or dig(each, "ephemeral") is None)
        ]
        return put(pod, ("spec", "volumes"), kept)


def _without_nulls(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _without_nulls(value) for key, value in node.items() if value is not None}
    return [_without_nulls(each) for each in node] if isinstance(node, list) else node
