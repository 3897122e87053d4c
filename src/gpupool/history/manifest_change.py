"""A new size as an edit to a manifest, in the syntax that the manifest already uses."""

import json
import shlex
from typing import Any, NamedTuple

import msgspec

from gpupool.dialects import alibaba, hami, kai, native, nvidia, orionx, volcano
from gpupool.history.profiles import Profile, Subject
from gpupool.model.names import SHARE_RESOURCE
from gpupool.model.quantity import quantity_of
from gpupool.model.request import Role

MEMORY_STEP_MIB = 256
_POD_TEMPLATES = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), ("spec", "template")),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}


class Size(NamedTuple):
    memory_mib: int
    compute_percent: int | None


class ManifestChange(msgspec.Struct, frozen=True, kw_only=True):
    """The container's limits and variables, and the pod's annotations. None removes a key."""

    limits: dict[str, str | None] = {}
    env: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}

    def __str__(self) -> str:
        clauses = []
        for place, values in msgspec.structs.asdict(self).items():
            mark = "" if place == "limits" else '"'  # these must be strings, whatever they look like
            if written := [f"{key}: {mark}{new}{mark}" for key, new in values.items() if new is not None]:
                clauses.append(f"under {place}, set {', '.join(written)}")
            if removed := [key for key, value in values.items() if value is None]:
                clauses.append(f"remove any {', '.join(removed)}")
        return "; ".join(clauses)


def memory_step_mib(profile: Profile) -> int:
    """Alibaba's figure must split between the cards in whole GiB."""
    return 1024 if profile.dialect == alibaba.NAME else MEMORY_STEP_MIB


def change_for(profile: Profile, container: str, size: Size, *, alone: bool) -> ManifestChange:
    """Memory has a unit where the syntax takes one, since a bare figure depends on the chart's `dialects`."""

    def sized(memory_key: str, memory: str, compute_key: str) -> dict[str, str | None]:
        compute = {compute_key: str(size.compute_percent)} if size.compute_percent else {}
        return {memory_key: memory, **compute}

    memory = quantity_of(size.memory_mib)
    if profile.whole or profile.dialect == nvidia.NAME:
        # These forms cannot state memory apart from compute.
        old = (alibaba.WHOLE_CARDS,) if profile.dialect == alibaba.NAME else nvidia.RESOURCES
        share = {SHARE_RESOURCE: str(profile.cards)} | sized(native.MEMORY, memory, native.COMPUTE)
        return ManifestChange(limits=share | dict.fromkeys(old))
    for syntax in (hami, volcano):
        if profile.dialect == syntax.NAME:
            limits = sized(syntax.MEMORY, memory, syntax.COMPUTE)
            return ManifestChange(limits=limits | {syntax.MEMORY_PERCENT: None})
    if profile.dialect == alibaba.NAME:
        total = quantity_of(size.memory_mib * profile.cards)
        return ManifestChange(limits=sized(alibaba.MEMORY, total, alibaba.COMPUTE))
    if profile.dialect == orionx.NAME:
        return ManifestChange(env=sized(orionx.MEMORY, str(size.memory_mib), orionx.COMPUTE))
    if profile.dialect == kai.NAME:
        return ManifestChange(annotations=_kai(container, size.memory_mib, alone))
    return ManifestChange(limits=sized(native.MEMORY, memory, native.COMPUTE))


def elastic_change(profile: Profile) -> ManifestChange:
    if profile.dialect == orionx.NAME:
        return ManifestChange(env={orionx.RESERVED: "0"})
    return ManifestChange(annotations={native.ELASTIC: "true"})


def patch_command(subject: Subject, role: str, change: ManifestChange) -> str | None:
    kind, _, name = subject.workload.partition("/")
    if kind not in _POD_TEMPLATES:
        return None
    container: dict[str, Any] = {"name": subject.container}
    if change.limits:  # a request, where there is one, must equal its limit
        container["resources"] = {"limits": change.limits, "requests": dict.fromkeys(change.limits)}
    if change.env:
        container["env"] = [{"name": key, "value": new, "valueFrom": None} for key, new in change.env.items()]
    patch: dict[str, Any] = {
        "spec": {"initContainers" if role in (Role.INIT, Role.SIDECAR) else "containers": [container]}
    }
    if change.annotations:
        patch = {"metadata": {"annotations": change.annotations}}
    for key in reversed(_POD_TEMPLATES[kind]):
        patch = {key: patch}
    text = json.dumps(patch, separators=(",", ":"))
    return shlex.join(["kubectl", "-n", subject.namespace, "patch", f"{kind.lower()}/{name}", "-p", text])


def _kai(container: str, memory_mib: int, alone: bool) -> dict[str, str | None]:
    own = f"{kai.PER_CONTAINER_PREFIX}{container}.gpu-memory"
    old: dict[str, str | None] = dict.fromkeys((kai.FRACTION, kai.MEMORY, f"{own}.request", f"{own}.limit"))
    if alone:
        return old | {kai.MEMORY: str(memory_mib), kai.CONTAINER: container}
    return old | {f"{own}.request": quantity_of(memory_mib)}
