"""gpupool's Helm release: installing it, and knowing when it can place GPU pods."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpupool import assets
from gpupool.errors import GpupoolError
from gpupool.kube.gpu_nodes import GPU_NODES
from gpupool.kube.nodes import NODES
from gpupool.model.migration import Migration
from gpupool.model.pool_names import STAGE_LABEL, Stage
from gpupool.sandbox.cluster.api import Api
from gpupool.sandbox.cluster.node import Node
from gpupool.sandbox.cluster.waiting import NotYetError, wait_for
from gpupool.sandbox.images.catalogue import GPUPOOL_REPOSITORY, WORKLOAD_IMAGE
from gpupool.sandbox.isolation.machine import Machine, log_tail

RELEASE = "gpupool"
NAMESPACE = "gpupool-system"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
WORKLOADS = f"/apis/apps/v1/namespaces/{NAMESPACE}"
POOL_SETTINGS = f"/api/v1/namespaces/{NAMESPACE}/configmaps/gpupool-pool"
HOPELESS_RESTARTS = 3
HOPELESS_REASONS = {"CreateContainerConfigError", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
PROBE_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"generateName": "probe-"},
    "spec": {
        "containers": [
            {"name": "probe", "image": WORKLOAD_IMAGE, "resources": {"limits": {"nvidia.com/gpu": 1}}}
        ]
    },
}


@dataclass(frozen=True)
class Release:
    control: Machine
    nodes: Sequence[Node]

    def install(self, tag: str, values: Sequence[str]) -> None:
        self._run(
            *("helm", "upgrade", "--install", RELEASE, str(assets.chart_dir())),
            *("--namespace", NAMESPACE, "--create-namespace", "--force-conflicts"),
            *(f"--values={path}" for path in values),
            f"--set=image.repository={GPUPOOL_REPOSITORY},image.tag={tag},image.pullPolicy=IfNotPresent",
        )

    def upgrade(self, tag: str, values: Sequence[str]) -> None:
        """Also replaces the pods, and the custom resource definitions, which Helm installs only once."""
        own_code = f"{PODS}?labelSelector={quote('app.kubernetes.io/component notin (driver,toolkit)')}"
        old_pods = [pod["metadata"]["name"] for pod in Api(self.control).get(own_code)["items"]]
        if old_pods and (definitions := assets.chart_dir() / "crds").is_dir():
            self._run("kubectl", "apply", "--server-side", "--force-conflicts", "-f", str(definitions))
        self.install(tag, values)
        if old_pods:
            self._run("kubectl", "delete", "pod", "-n", NAMESPACE, "--ignore-not-found", *old_pods)

    def wait(self) -> None:
        api = Api(self.control)
        machines = [self.control, *(node.machine for node in self.nodes)]
        wait_for("gpupool", lambda: self._check(api), machines, lambda: self._evidence(api))

    def _run(self, *argv: str) -> None:
        command = self.control.command(argv, "network")
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        if result.returncode:
            raise GpupoolError(f"`{argv[0]} {argv[1]}` failed:\n{result.stderr.strip()}")

    def _check(self, api: Api) -> None:
        for pod in api.get(PODS)["items"]:
            if any(_is_hopeless(status) for status in _container_statuses(pod)):
                raise GpupoolError(f"gpupool's pod does not start.\n{self._describe(pod)}")
        for deployment in api.get(f"{WORKLOADS}/deployments")["items"]:
            _check_rollout(deployment, deployment["spec"]["replicas"], "updatedReplicas", "availableReplicas")
        for agents in api.get(f"{WORKLOADS}/daemonsets")["items"]:
            wanted = agents["status"].get("desiredNumberScheduled", 0)
            _check_rollout(agents, wanted, "updatedNumberScheduled", "numberReady")
        migration = Migration(json.loads(api.get(POOL_SETTINGS)["data"]["site.json"])["migration"])
        for node in self.nodes:
            _check_brought_up(api, node, migration)
        if migration is not Migration.NONE:  # beside another stack, the webhook leaves `default` alone
            return
        # The API server takes a moment to notice a new webhook, and until then lets pods by unchanged.
        admitted = api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", PROBE_POD)
        if b'"default-scheduler"' in admitted:
            raise NotYetError("the API server does not send GPU pods to the webhook")

    def _evidence(self, api: Api) -> str:
        try:
            pods = api.get(PODS)["items"]
        except NotYetError:
            return self.control.log_tail("kube-apiserver")
        unready = [pod for pod in pods if not all(each["ready"] for each in _container_statuses(pod))]
        return "\n".join(map(self._describe, unready or pods)) or self.control.log_tail(
            "kube-controller-manager"
        )

    def _describe(self, pod: dict[str, Any]) -> str:
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName", "no node")
        lines = [f"Pod {name}, on {node}, is {pod['status']['phase']}."]
        lines += [each["message"] for each in pod["status"].get("conditions", ()) if "message" in each][:1]
        statuses = _container_statuses(pod)
        suspects = list(filter(_is_hopeless, statuses)) or [each for each in statuses if not each["ready"]]
        for status in suspects or statuses:
            for state in (*status["state"].values(), *status.get("lastState", {}).values()):
                if "reason" in state:
                    lines.append(f"Container {status['name']}: {state['reason']}. {state.get('message', '')}")
            folder = self.control.state.logs / node / "pods" / f"{NAMESPACE}_{name}_{pod['metadata']['uid']}"
            logs = sorted((folder / status["name"]).glob("*.log"), key=_size_then_time)
            lines += [log_tail(path) for path in logs[-1:]]
        return "\n".join(lines)


def _size_then_time(log: Path) -> tuple[bool, float]:
    """Puts last the newest log that says anything."""
    return log.stat().st_size > 0, log.stat().st_mtime


def _container_statuses(pod: dict[str, Any]) -> list[dict[str, Any]]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def _is_hopeless(status: dict[str, Any]) -> bool:
    waiting = status["state"].get("waiting", {}).get("reason")
    return waiting in HOPELESS_REASONS or (
        not status["ready"] and status["restartCount"] >= HOPELESS_RESTARTS
    )


def _check_rollout(workload: dict[str, Any], wanted: int, *counters: str) -> None:
    status, name = workload["status"], workload["metadata"]["name"]
    if status.get("observedGeneration") != workload["metadata"]["generation"]:
        raise NotYetError(f"{name} has not been rolled out")
    if (ready := min(status.get(counter, 0) for counter in counters)) < wanted:
        raise NotYetError(f"{name} has {ready} of {wanted} pods ready")


def _check_brought_up(api: Api, node: Node, migration: Migration) -> None:
    found = api.get(f"{NODES}/{node.name}")
    if not migration.gives_us(found["metadata"]["labels"]):
        return
    stage = found["metadata"]["labels"].get(STAGE_LABEL, Stage.DISCOVERY)
    status = api.get(f"{GPU_NODES}/{node.name}").get("status", {}) if node.gpus else {}
    if stage != (Stage.READY if node.gpus else Stage.NO_GPU):
        raise NotYetError(
            f"{node.name} is at the stage {stage}: {status.get('stageMessage') or 'no message'}"
        )
    if stage == Stage.READY and not status.get("ready"):
        raise NotYetError(f"the GpuNode {node.name} is not ready")
    if stage == Stage.READY and not any(
        name.startswith("nvidia.com/") for name in found["status"]["allocatable"]
    ):
        raise NotYetError(f"{node.name} does not advertise its cards")
