"""Which nodes have cards: by Node Feature Discovery's labels, by the agent's word, or by a probe pod."""

from collections.abc import Mapping

from gpupool.bringup.operands.pod_parts import FROM_HOST, SERVICE_ACCOUNT, digest
from gpupool.bringup.planning.verdict import Standing, Verdict
from gpupool.bringup.state.objects import PROBE, Manifest, Pod, created_at
from gpupool.bringup.state.record import HostFacts
from gpupool.bringup.state.snapshot import NodeView, Site, Snapshot
from gpupool.model import stored
from gpupool.model.names import COMPONENT_LABEL, NAME_LABELS
from gpupool.model.pool_names import DRIVER_LABEL, PROBE_ANNOTATION, TOOLKIT_LABEL

NFD_PCI = "feature.node.kubernetes.io/pci-"
NFD_NVIDIA = tuple(f"{NFD_PCI}{name}.present" for name in ("10de", "0300_10de", "0302_10de"))
MAX_PROBES = 50
# After this long a probe gives up its turn, and one that has failed is tried again.
PROBE_S = 60


def nfd_says(labels: Mapping[str, str]) -> bool | None:
    """None where it does not run, or is set to leave vendors out of its labels."""
    if any(labels.get(key) == "true" for key in NFD_NVIDIA):
        return True
    devices = [key.removeprefix(NFD_PCI) for key in labels if key.startswith(NFD_PCI)]
    unclear = any("10de" in each or each.startswith(("0300.", "0302")) for each in devices)
    return False if devices and not unclear else None


def probe_name(view: NodeView) -> str:
    """Changes whenever the node may have gained a card or a driver."""
    node = view.node
    asked = node.metadata.annotations.get(PROBE_ANNOTATION)
    occasion = [node.metadata.uid, node.status.node_info.boot_id, bool(nfd_says(view.labels)), asked]
    return f"gpupool-probe-{digest(occasion)}"


def discover(verdict: Verdict, snapshot: Snapshot) -> Standing:
    view, name = verdict.view, probe_name(verdict.view)
    pod = next((each for each in view.pods.get(PROBE, ()) if each.metadata.name == name), None)
    if verdict.record.probed != name and pod and (found := _result(pod)):
        verdict.remember(host=found, probed=name)
    host, by_nfd = verdict.record.host, nfd_says(view.labels)
    verdict.has_cards = bool(view.report.card_count or by_nfd or (host and host.cards))
    if host and verdict.record.probed == name:
        if verdict.has_cards or host.cards == 0:
            return Standing("Probed", done=True)
        return Standing("Unknown", "the node's PCI bus cannot be read; waiting for its agent to find cards")
    asked = PROBE_ANNOTATION in view.node.metadata.annotations
    if by_nfd is False and not verdict.has_cards and not asked:
        return Standing("NodeFeatureDiscovery", done=True)
    installs = snapshot.spec.toolkit.with_host_driver or {DRIVER_LABEL, TOOLKIT_LABEL} & view.labels.keys()
    verdict.needs_probe = view.node.ready
    if view.agent_serves and not installs and not asked:
        return Standing("AgentServes", done=True)
    return _probing(pod, snapshot.refusals.get(name))


def probe_changes(verdicts: list[Verdict], now: int) -> tuple[list[NodeView], list[Pod]]:
    """The nodes to start a probe on, and the probes to delete. A result is recorded before its pod goes."""
    waiting, spent, running = [], [], 0
    for verdict in verdicts:
        view = verdict.view
        pods = view.pods.get(PROBE, ())
        needed = verdict.needs_probe or verdict.record.probed != view.record.probed
        for pod in pods:
            is_old = now - created_at(pod) >= PROBE_S
            is_wasted = pod.status.phase in ("Succeeded", "Failed") and is_old and not _result(pod)
            if not needed or pod.metadata.name != probe_name(view) or is_wasted:
                spent += [] if pod.metadata.deletion_timestamp else [pod]
            elif not is_old:
                running += 1
        if verdict.needs_probe and not pods:
            waiting.append(verdict)
    waiting.sort(key=lambda verdict: not verdict.has_cards)
    return [verdict.view for verdict in waiting[: max(MAX_PROBES - running, 0)]], spent


def probe_pod(view: NodeView, site: Site) -> Manifest:
    """It asks for no CPU, RAM or priority, so that it never takes another pod's place."""
    probe = {
        "name": PROBE,
        "image": site.image,
        "imagePullPolicy": site.image_pull_policy,
        "command": ["gpupool", "probe-node", "--root=/host", "--output=/dev/termination-log"],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsUser": 0,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seLinuxOptions": {"type": "spc_t"},
        },
        "volumeMounts": [
            {"name": "host", "mountPath": "/host", "readOnly": True, "mountPropagation": FROM_HOST}
        ],
    }
    return {
        "metadata": {"name": probe_name(view), "labels": NAME_LABELS | {COMPONENT_LABEL: PROBE}},
        "spec": {
            "nodeName": view.name,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "serviceAccountName": SERVICE_ACCOUNT,
            "automountServiceAccountToken": False,
            "imagePullSecrets": [{"name": name} for name in site.image_pull_secrets],
            "tolerations": [{"operator": "Exists"}],
            "containers": [probe],
            "volumes": [{"name": "host", "hostPath": {"path": "/", "type": "Directory"}}],
        },
    }


def _result(pod: Pod) -> HostFacts | None:
    for container in pod.status.container_statuses:
        if (ended := container.state.terminated) and ended.exit_code == 0:
            try:
                return stored.decode(ended.message, HostFacts)
            except stored.UnreadableError:
                return None
    return None


def _probing(pod: Pod | None, refusal: str | None) -> Standing:
    if pod and (trouble := pod.trouble):
        return Standing("ProbeFailed", f"the probe for cards failed: {trouble.message}", failed=True)
    if pod and pod.status.phase == "Succeeded":
        return Standing("ProbeFailed", f"the pod {pod.metadata.name} gave no readable result", failed=True)
    if refusal and not pod:
        return Standing("ProbeFailed", f"cannot create the probe for cards: {refusal}", failed=True)
    return Standing("Probing", "looking for cards")
