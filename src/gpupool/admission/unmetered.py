"""The part of the opt-in rule against unmetered access that a policy cannot do: overriding an image."""

from gpupool.admission.decision import Decision
from gpupool.admission.edits import put
from gpupool.admission.shape import misshapen
from gpupool.dialects.pod_view import ContainerView, Json, dig, view_pod
from gpupool.dialects.problems import Problems
from gpupool.model.names import DEVICE_RESOURCES, MIG_RESOURCE_PREFIX, VISIBLE_DEVICES_VARIABLE


def hide_cards(pod: Json) -> Decision:
    """For a pod that has been through `admit_pod`, or that asks for no GPU."""
    if problem := misshapen(pod):
        return Decision(pod, (problem,))
    for container in view_pod(pod, Problems()).containers:
        limits = dig(container.raw, "resources", "limits") or {}
        asked = [resource for resource, amount in limits.items() if amount != "0"]
        if not any(each in DEVICE_RESOURCES or each.startswith(MIG_RESOURCE_PREFIX) for each in asked):
            pod = with_no_visible_devices(pod, container)
    return Decision(pod)


def with_no_visible_devices(pod: Json, container: ContainerView) -> Json:
    """CUDA images set `all`, which NVIDIA's runtime would obey. An entry in `env` outranks it."""
    entries = container.raw.get("env") or ()
    if any(dig(entry, "name") == VISIBLE_DEVICES_VARIABLE for entry in entries):
        return pod
    return put(pod, (*container.path, "env"), [*entries, {"name": VISIBLE_DEVICES_VARIABLE, "value": "void"}])
