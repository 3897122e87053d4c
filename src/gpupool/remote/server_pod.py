"""The pod that holds one leg of a remote Grant, and runs the engine's server on it."""

import copy
import hashlib

from gpupool.dialects.pod_view import Json, dig
from gpupool.model.grant import Grant
from gpupool.model.names import SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from gpupool.remote import engine, names, networks
from gpupool.remote.containers import (
    container_named,
    mount,
    own_container,
    restricted_context,
    state_probe,
    volumes,
)
from gpupool.remote.settings import RemoteSettings

LABELS = {"app.kubernetes.io/name": "gpupool-remote-server", "app.kubernetes.io/managed-by": "gpupool"}
GRACE_S = 2
SCRATCH_VOLUME = "scratch"


def server_name(tenant_name: str, tenant_uid: str, node: str) -> str:
    """At most 63 characters. A tenant that is made again under its old name gets new servers."""
    digest = hashlib.sha256(f"{tenant_uid}/{node}".encode()).hexdigest()[:10]
    return f"{tenant_name[:48].rstrip('.-')}-gpu-{digest}"


def server_pod(tenant: Json, leg: Grant, settings: RemoteSettings) -> Json:
    return copy.deepcopy(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": _metadata(tenant, leg, settings),
            "spec": _spec(tenant, leg, settings),
        }
    )


def _metadata(tenant: Json, leg: Grant, settings: RemoteSettings) -> Json:
    name, uid = tenant["metadata"]["name"], tenant["metadata"]["uid"]
    metadata: Json = {
        "name": server_name(name, uid, leg.node),
        "namespace": tenant["metadata"]["namespace"],
        # A mesh's proxy would answer for a server that is gone.
        "labels": LABELS | {names.SERVES_LABEL: uid, "sidecar.istio.io/inject": "false"},
        "annotations": {"linkerd.io/inject": "disabled"},
        "ownerReferences": [
            {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": True}
        ],
    }
    if network := networks.network_of(tenant, settings):
        metadata["annotations"][networks.ATTACHMENTS_ANNOTATION] = network
    return metadata


def _spec(tenant: Json, leg: Grant, settings: RemoteSettings) -> Json:
    served = container_named(tenant, leg.containers[0].container)
    context = restricted_context(tenant, served)
    common = {"securityContext": context, "resources": settings.server_tunnel_resources}
    tunnel = own_container(names.TUNNEL_CONTAINER, ["server"], common, settings) | {
        "ports": [{"name": "tunnel", "containerPort": names.SERVER_PORT}],
        "readinessProbe": state_probe(period_s=5, failures=1),
    }
    tolerations = tenant["spec"].get("tolerations") or []
    inherited = ("priorityClassName", "imagePullSecrets")
    return {
        "nodeName": leg.node,
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": GRACE_S,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "tolerations": tolerations
        + [each for each in settings.server_tolerations if each not in tolerations],
        "initContainers": [own_container(names.PREPARE_CONTAINER, ["prepare-server"], common, settings)],
        "containers": [_engine(served, leg, settings) | {"securityContext": context}, tunnel],
        "volumes": [*volumes(), {"name": SCRATCH_VOLUME, "emptyDir": {}}],
        **{key: tenant["spec"][key] for key in inherited if tenant["spec"].get(key)},
    }


def _engine(served: Json, leg: Grant, settings: RemoteSettings) -> Json:
    shared = names.mount_path(names.SHARED_VOLUME)
    return {
        "name": served["name"],
        "image": settings.engine.server_image,
        "imagePullPolicy": settings.pull_policy,
        "command": [
            f"{shared}/{names.LAUNCHER}",
            f"{shared}/{names.ENGINE_SOCKET}",
            f"{engine.ROOT}/{engine.SERVER_PROGRAM}",
        ],
        # The driver keeps compiled kernels under the home folder.
        "env": [{"name": "HOME", "value": "/tmp"}],
        "resources": _engine_resources(served, leg, settings),
        "volumeMounts": [mount(names.SHARED_VOLUME), {"name": SCRATCH_VOLUME, "mountPath": "/tmp"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _engine_resources(served: Json, leg: Grant, settings: RemoteSettings) -> Json:
    """Where the settings name no limit the tenant's holds, since a ResourceQuota may demand one."""
    granted = leg.containers[0]
    cards = {WHOLE_CARD_RESOURCE if granted.whole else SHARE_RESOURCE: str(len(granted.cards))}
    requests = settings.server_resources.get("requests") or {}
    inherited = {
        key: limit
        for key in ("cpu", "memory")
        # It could be less than a request.
        if (limit := dig(served, "resources", "limits", key)) and str(requests.get(key)) == "0"
    }
    limits = inherited | (settings.server_resources.get("limits") or {})
    return {"requests": requests | cards, "limits": limits | cards}
