"""What the pods of the driver and of the toolkit have in common, and the DaemonSet around each."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from gpupool.bringup.state.objects import REVISION_LABEL, Manifest
from gpupool.bringup.state.snapshot import Snapshot
from gpupool.errors import GpupoolError
from gpupool.model.images import mirrored
from gpupool.model.names import COMPONENT_LABEL, GROUP, NAME_LABELS
from gpupool.model.pool import Operand

SERVICE_ACCOUNT = "gpupool-bringup"
VALIDATIONS_DIR = "/run/nvidia/validations"
DRIVER_READY_FILE = f"{VALIDATIONS_DIR}/.driver-ctr-ready"
DRIVER_ROOT = "/run/nvidia/driver"
MADE = "DirectoryOrCreate"
FROM_HOST = "HostToContainer"
PROBE_PERIOD_S = 2


class CannotRenderError(GpupoolError):
    """Something that the pod needs is missing from the cluster or the node."""


@dataclass(frozen=True)
class Revision:
    """One DaemonSet for each distinct pod. A node moves between them by a label, once it has been drained."""

    id: str
    image: str
    manifest: Manifest

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])


@dataclass
class Volumes:
    """Collects a pod's volumes as its containers mount them."""

    sources: list[Manifest] = field(default_factory=list)

    def mount(self, source: Manifest, at: str, **options: object) -> Manifest:
        if source not in self.sources:
            self.sources.append(source)
        return {"name": f"v{self.sources.index(source)}", "mountPath": at, **options}

    def host(self, path: str, at: str = "", kind: str = "", **options: object) -> Manifest:
        return self.mount({"hostPath": {"path": path, "type": kind}}, at or path, **options)

    def host_root(self) -> Manifest:
        return self.host("/", "/host", readOnly=True, mountPropagation=FROM_HOST)

    def listed(self) -> list[Manifest]:
        return [{"name": f"v{index}", **source} for index, source in enumerate(self.sources)]


def digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:10]


def daemon_set_name(component: str, revision: str) -> str:
    return f"gpupool-{component}-{revision}"


def image_of(operand: Operand, snapshot: Snapshot, tag_suffix: str = "") -> str:
    pinned = operand.version.startswith("sha256:")
    reference = f"@{operand.version}" if pinned else f":{operand.version}{tag_suffix}"
    return mirrored(f"{operand.repository}/{operand.image}{reference}", snapshot.site.registry)


def container(name: str, image: str, operand: Operand, variables: Mapping[str, str | Manifest]) -> Manifest:
    """NVIDIA's runtime must leave these containers alone, since they are what makes it work."""
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": operand.image_pull_policy,
        "env": [
            {"name": key, "value" if isinstance(value, str) else "valueFrom": value}
            for key, value in {"NVIDIA_VISIBLE_DEVICES": "void", **variables}.items()
        ],
        "resources": operand.resources,
        "securityContext": {"privileged": True, "seLinuxOptions": {"level": "s0"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def startup_probe(script: str, timeout_s: int) -> Manifest:
    return {
        "exec": {"command": ["sh", "-ec", script]},
        "periodSeconds": PROBE_PERIOD_S,
        "timeoutSeconds": 60,
        "failureThreshold": timeout_s // PROBE_PERIOD_S,
    }


def revision_of(component: str, operand: Operand, snapshot: Snapshot, pod: Manifest) -> Revision:
    common = snapshot.spec.daemonsets
    family = NAME_LABELS | {COMPONENT_LABEL: component}
    secrets = dict.fromkeys((*snapshot.site.image_pull_secrets, *operand.image_pull_secrets))
    # A successor waits until the pod before it has gone.
    apart = [{"labelSelector": {"matchLabels": family}, "topologyKey": "kubernetes.io/hostname"}]
    pod = pod | {
        "serviceAccountName": SERVICE_ACCOUNT,
        "automountServiceAccountToken": False,
        "hostPID": True,
        "hostNetwork": operand.host_network,
        "dnsPolicy": "ClusterFirstWithHostNet" if operand.host_network else "ClusterFirst",
        "priorityClassName": common.priority_class_name,
        "tolerations": [{"operator": "Exists"}] if common.tolerations is None else list(common.tolerations),
        "imagePullSecrets": [{"name": name} for name in secrets if name],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
    }
    revision = digest([pod, common.labels, common.annotations])
    selector = family | {REVISION_LABEL: revision}
    metadata = {"labels": common.labels | selector, "annotations": common.annotations}
    template = {"metadata": metadata, "spec": pod | {"nodeSelector": {f"{GROUP}/{component}": revision}}}
    manifest = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": daemon_set_name(component, revision), **metadata},
        # So that an edit by hand restarts no driver before it is undone.
        "spec": {
            "selector": {"matchLabels": selector},
            "updateStrategy": {"type": "OnDelete"},
            "template": template,
        },
    }
    return Revision(revision, pod["containers"][0]["image"], manifest)
