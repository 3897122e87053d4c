"""The containers and volumes that both pods of a remote share have."""

import copy
from collections.abc import Sequence

from gpupool.dialects.pod_view import CONTAINER_LISTS, Json, dig
from gpupool.model.names import GRANT_ANNOTATION, VISIBLE_DEVICES_VARIABLE
from gpupool.remote import names
from gpupool.remote.settings import RemoteSettings

UNPRIVILEGED_USER = 65532
_STATE = f"{names.mount_path(names.SHARED_VOLUME)}/{names.STATE_FILE}"
# What a failing probe prints goes into the pod's events.
_PROBE_SCRIPT = f'state=starting; [ -e {_STATE} ] && read -r state < {_STATE}; echo "$state"; '
_PROBE_SCRIPT += f'[ "$state" = {names.READY} ]'


def containers_of(pod: Json) -> list[Json]:
    return [container for section in CONTAINER_LISTS for container in dig(pod, "spec", section) or ()]


def container_named(pod: Json, name: str) -> Json:
    return next(container for container in containers_of(pod) if container.get("name") == name)


def certificate_of(pod: Json) -> str | None:
    """None until the pod has made its key."""
    for status in dig(pod, "status", "initContainerStatuses") or ():
        ended = dig(status, "state", "terminated") or {}
        if status.get("name") == names.PREPARE_CONTAINER and ended.get("exitCode") == 0:
            return certificate_in(ended.get("message") or "")
    return None


def certificate_in(termination_message: str) -> str | None:
    text = termination_message.strip()
    whole = text.startswith("-----BEGIN CERTIFICATE-----") and text.endswith("-----END CERTIFICATE-----")
    return f"{text}\n" if whole else None


def restricted_context(tenant: Json, container: Json) -> Json:
    """Passes PodSecurity's `restricted`. The tenant's UID is one that its namespace is known to allow."""
    user = dig(container, "securityContext", "runAsUser") or dig(
        tenant, "spec", "securityContext", "runAsUser"
    )
    return {
        "runAsNonRoot": True,
        "runAsUser": user or UNPRIVILEGED_USER,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def mount(volume: str, *, read_only: bool = False) -> Json:
    return {"name": volume, "mountPath": names.mount_path(volume)} | ({"readOnly": True} if read_only else {})


def annotation_field(key: str) -> Json:
    return {"fieldRef": {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{key}']"}}


def volumes() -> list[Json]:
    files = {names.GRANT_FILE: GRANT_ANNOTATION, names.LINK_FILE: names.LINK_ANNOTATION}
    items = [{"path": path} | annotation_field(key) for path, key in files.items()]
    return [
        {"name": names.KEYS_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}},
        {"name": names.FACTS_VOLUME, "downwardAPI": {"items": items}},
        {"name": names.SHARED_VOLUME, "emptyDir": {}},
    ]


def own_container(name: str, arguments: Sequence[str], common: Json, settings: RemoteSettings) -> Json:
    """Runs `gpupool tunnel`. `common` has its resources and its security context."""
    return {
        "name": name,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "command": ["gpupool", "tunnel", *arguments],
        "env": [no_cards()],
        "volumeMounts": [mount(each, read_only=each == names.FACTS_VOLUME) for each in names.VOLUMES],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **copy.deepcopy(common),
    }


def no_cards() -> Json:
    return {"name": VISIBLE_DEVICES_VARIABLE, "value": "void"}


def state_probe(period_s: int, failures: int) -> Json:
    return {
        "exec": {"command": ["sh", "-c", _PROBE_SCRIPT]},
        "periodSeconds": period_s,
        "timeoutSeconds": 10,
        "failureThreshold": failures,
    }
