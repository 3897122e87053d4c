"""Admits a pod: records its Request, and routes it to gpupool's scheduler and device plugin."""

from gpupool.admission.access import check_access
from gpupool.admission.decision import AdmissionSettings, Decision
from gpupool.admission.edits import put, remove
from gpupool.admission.node_affinity import pin_by_affinity
from gpupool.admission.remote import with_reach
from gpupool.admission.set_aside import as_set_aside, with_keys_aside, with_keys_back
from gpupool.admission.shape import misshapen
from gpupool.admission.unmetered import with_no_visible_devices
from gpupool.dialects import nvidia, read_pod
from gpupool.dialects.pod_view import ContainerView, Json, PodView, dig
from gpupool.dialects.problems import Problems
from gpupool.model import stored
from gpupool.model.migration import Migration
from gpupool.model.names import (
    DEVICE_RESOURCES,
    GUARDED_ANNOTATIONS,
    MIG_MARKER_RESOURCE,
    REQUEST_ANNOTATION,
    SHARE_RESOURCE,
    VISIBLE_DEVICES_VARIABLE,
    WHOLE_CARD_RESOURCE,
)
from gpupool.model.request import ContainerRequest, Request
from gpupool.remote.tenant_pod import as_tunnelled, with_tunnel


def admit_pod(pod: Json, settings: AdmissionSettings) -> Decision:
    """Idempotent: admitting the result again gives the same pod and the same Request."""
    pod = with_keys_back(pod, settings.dialects)
    reading = read_pod(pod, settings.dialects)
    problems, request = reading.problems, reading.request
    check_access(reading.pod, request, settings.scheduler_name)
    mutated = pod
    if request and (node_name := reading.pod.spec.get("nodeName")):
        mutated = pin_by_affinity(mutated, str(node_name), problems)
    if problems.refused:
        return Decision(pod, tuple(problems))
    if request:
        request = with_reach(request, pod, reading.pod, settings.remote)
        mutated = _route(mutated, reading.pod, request, settings)
        if request.tunnelled:
            mutated = with_tunnel(mutated, request.containers[0].container, settings.remote)
        if settings.migration is Migration.TAKEOVER:
            mutated = with_keys_aside(mutated, request, settings.dialects)
    # Also from a pod that asks for nothing: a forged Grant would book cards in the ledger.
    for key in GUARDED_ANNOTATIONS:
        mutated = remove(mutated, ("metadata", "annotations", key))
    if request:
        mutated = put(mutated, ("metadata", "annotations", REQUEST_ANNOTATION), stored.encode(request))
    return Decision(mutated, tuple(problems), request)


def readmit_pod(pod: Json, previous: Json) -> Decision:
    """For a Pod's file applied again: undoes the return of what admission replaced, which the API server
    would refuse as an edit to an immutable spec. A real edit is left for it to refuse."""
    if problem := misshapen(pod) or misshapen(previous):
        return Decision(pod, (problem,))
    pod = put(as_tunnelled(pod, previous), ("spec", "schedulerName"), dig(previous, "spec", "schedulerName"))
    pod = as_set_aside(pod, previous)
    for section in ("initContainers", "containers"):
        pairs = zip(dig(pod, "spec", section) or (), dig(previous, "spec", section) or (), strict=False)
        for position, (container, admitted) in enumerate(pairs):
            pod = put(pod, ("spec", section, position), _as_admitted(container, admitted))
    if node_name := dig(pod, "spec", "nodeName"):
        pinned = pin_by_affinity(pod, str(node_name), Problems())
        if dig(pinned, "spec", "affinity") == dig(previous, "spec", "affinity"):
            pod = (
                put(pinned, ("spec", "nodeName"), node_name) if dig(previous, "spec", "nodeName") else pinned
            )
    return Decision(pod, ())


def _as_admitted(container: Json, admitted: Json) -> Json:
    limits = dig(admitted, "resources", "limits") or {}
    if all(limits.get(resource, "0") == "0" for resource in (*DEVICE_RESOURCES, MIG_MARKER_RESOURCE)):
        return container
    for section in ("limits", "requests"):
        count = dig(container, "resources", section, WHOLE_CARD_RESOURCE)
        same_fraction = str(nvidia.millicards_of(count)) == limits.get(nvidia.MILLICARDS)
        if SHARE_RESOURCE in limits and (same_fraction or count == limits[SHARE_RESOURCE]):
            container = remove(container, ("resources", section, WHOLE_CARD_RESOURCE))
    return _without_visible_devices(container)


def _route(pod: Json, view: PodView, request: Request, settings: AdmissionSettings) -> Json:
    pod = put(pod, ("spec", "schedulerName"), settings.scheduler_name)
    runtime_class = settings.runtime_class_name
    if runtime_class and not view.spec.get("runtimeClassName"):
        pod = put(pod, ("spec", "runtimeClassName"), runtime_class)
    # True on a second pass too, when another webhook may have added a container.
    under_our_runtime = bool(runtime_class) and dig(pod, "spec", "runtimeClassName") == runtime_class
    requests = {each.container: each for each in request.containers}
    for container in view.containers:
        if asked := requests.get(container.name):
            pod = put(pod, container.path, _without_visible_devices(_with_device_resource(container, asked)))
        elif under_our_runtime:
            pod = with_no_visible_devices(pod, container)
    return pod


def _with_device_resource(container: ContainerView, asked: ContainerRequest) -> Json:
    added = {asked.resource: str(asked.gpus)}
    if asked.mig_profile:
        added[MIG_MARKER_RESOURCE] = str(asked.gpus)
    if millicards := nvidia.millicards_of(dig(container.raw, "resources", "limits", WHOLE_CARD_RESOURCE)):
        added[nvidia.MILLICARDS] = str(millicards)
    edited = container.raw
    for section, values in (("limits", container.limits), ("requests", container.requests)):
        kept = {key: value.raw for key, value in values.items() if key not in DEVICE_RESOURCES}
        edited = put(edited, ("resources", section), kept | added)
    return edited


def _without_visible_devices(container: Json) -> Json:
    entries = container.get("env") or []
    kept = [entry for entry in entries if dig(entry, "name") != VISIBLE_DEVICES_VARIABLE]
    if len(kept) == len(entries):
        return container
    return put(container, ("env",), kept) if kept else remove(container, ("env",))
