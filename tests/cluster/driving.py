"""Drives a sandbox as a user would, with kubectl and gpupool. Waiting and tidying ask the API directly."""

import json
import re
import secrets
import subprocess
import sys
from contextlib import suppress
from functools import cached_property

from gpupool.agent.hardware.driver_files import MULTIARCH_DIR
from gpupool.sandbox.cluster.waiting import NotYetError
from tests.cluster.api import ClusterApi
from tests.support.waiting import eventually

WORKLOAD = "gpupool.local/workload"
SYSTEM = "gpupool-system"
CONTROLLER = "app.kubernetes.io/component=controller"
AGENT = "app.kubernetes.io/component=agent"
# Prints the cards that the container sees, and stays until it is told to stop.
REPORT_AND_STAY = ["sh", "-c", "trap 'exit 0' TERM; cuda-client info; sleep 3600 & wait"]


def container(limits, name="main", command=REPORT_AND_STAY, **fields):
    return {"name": name, "image": WORKLOAD, "command": command, "resources": {"limits": limits}, **fields}


def pod(name, limits=None, *, annotations=None, card=None, **spec):
    annotations = (annotations or {}) | ({"nvidia.com/use-gpuuuid": card} if card else {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"terminationGracePeriodSeconds": 1, "containers": [container(limits or {})], **spec},
    }


def on_node(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def stranger(name, node):
    """A pod that reaches the node's cards without asking for one."""
    fields = {
        "securityContext": {"privileged": True},
        "env": [{"name": "LD_LIBRARY_PATH", "value": f"/host{MULTIARCH_DIR}"}],
        "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": True}],
    }
    volumes = [{"name": "host", "hostPath": {"path": "/"}}]
    return pod(name, nodeName=node, containers=[container({}, **fields)], volumes=volumes)


def memory(mib):
    return {"gpupool.io/memory": f"{mib}Mi"}


def workload(kind, name, limits):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(name, limits)["spec"]}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        return {
            "apiVersion": "batch/v1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": {"template": template},
        }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def grant_of(pod):
    text = pod["metadata"].get("annotations", {}).get("gpupool.io/grant")
    return text and json.loads(text)


def granted_cards(pod, container_name="main"):
    own = next(each for each in grant_of(pod)["containers"] if each["container"] == container_name)
    return {card["uuid"]: card["memory_mib"] for card in own["cards"]}


def cards_in(output):
    return {card["uuid"]: card["total_mib"] for card in json.loads(output)["cards"]}


class Cluster:
    def __init__(self, sandbox, namespace="default"):
        self.sandbox, self.namespace = sandbox, namespace
        self.namespaces = [namespace]  # its own and its neighbours'

    @classmethod
    def in_new_namespace(cls, sandbox):
        cluster = cls(sandbox, f"test-{secrets.token_hex(3)}")
        cluster.api.create_namespace(cluster.namespace)
        eventually(lambda: cluster.api.items("serviceaccounts", cluster.namespace))
        return cluster

    @cached_property
    def api(self):
        return ClusterApi(self.sandbox)

    def neighbour(self):
        """Another namespace, which is emptied with this one."""
        other = self.in_new_namespace(self.sandbox)
        self.namespaces.append(other.namespace)
        other.namespaces = self.namespaces
        return other

    def empty(self):
        """Returns when no pod is left here or in a neighbour."""

        def emptied(namespace):
            # An owner may make one last pod while it is being deleted.
            pods = self.api.items("pods", namespace)
            if any("deletionTimestamp" not in each["metadata"] for each in pods):
                self.api.empty(namespace)
            return not pods

        for namespace in self.namespaces:
            self.api.empty(namespace)
        eventually(lambda: all(map(emptied, self.namespaces)))

    def run(self, *argv, stdin="", node=None, check=True):
        command = self.sandbox.command(argv, node)
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=200)
        assert not check or result.returncode == 0, f"{argv}: {result.stdout}{result.stderr}"
        return result

    def kubectl(self, *arguments, namespace=None, **options):
        return self.run("kubectl", "-n", namespace or self.namespace, *arguments, **options)

    def apply(self, *objects, check=True):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "-f", "-", stdin=listed, check=check)

    def get(self, *arguments, namespace=None):
        return json.loads(self.kubectl("get", *arguments, "-o", "json", namespace=namespace).stdout)

    def pods(self, *arguments, namespace=None):
        if arguments:
            found = self.get("pods", *arguments, namespace=namespace)["items"]
        else:
            found = self.api.items("pods", namespace or self.namespace)
        return {each["metadata"]["name"]: each for each in found}

    def running(self, *names):
        def all_running():
            pods = self.pods()
            failed = [pods[name]["status"] for name in names if pods[name]["status"]["phase"] == "Failed"]
            assert not failed, failed
            return all(pods[name]["status"]["phase"] == "Running" for name in names) and pods

        return eventually(all_running)

    def exec(self, name, *argv, container_name="main", check=True):
        return self.kubectl("exec", name, "-c", container_name, "--", *argv, check=check)

    def logs(self, name, container_name="main"):
        path = f"/api/v1/namespaces/{self.namespace}/pods/{name}/log?container={container_name}"

        def printed():
            with suppress(NotYetError):
                return self.api.request("GET", path).decode()

        return eventually(printed)

    def event(self, name, reason, namespace=None, saying=""):
        """A node keeps the events of earlier tests, so name what the wanted one says."""
        selector = f"involvedObject.name={name},reason={reason}"

        def messages():
            events = self.api.items("events", namespace or self.namespace, fieldSelector=selector)
            return [event["message"] for event in events if saying in event["message"]]

        return eventually(messages)[-1]

    def status(self):
        return json.loads(self.run(sys.executable, "-m", "gpupool", "status", "-o", "json").stdout)

    def cards(self, node=None):
        return [card for card in self.api.report()["cards"] if node in (None, card["node"])]

    def killer(self, selector, command, *pod_filters):
        """A function that kills the main process of one of gpupool's pods, by its PID on its node."""
        (target,) = self.pods("-l", selector, *pod_filters, namespace=SYSTEM).values()
        node = target["spec"]["nodeName"]
        lines = self.run("ps", "-o", "pid,args", node=node).stdout.splitlines()
        (pid,) = [line.split()[0] for line in lines if command in line]
        return lambda: self.run("kill", "-KILL", pid, node=node)

    def agent_killer(self, node):
        return self.killer(AGENT, "gpupool agent", f"--field-selector=spec.nodeName={node}")

    def restart_agent(self, node):
        """Kills it, and returns when it is ready again."""

        def agent():
            (found,) = self.api.items(
                "pods", SYSTEM, labelSelector=AGENT, fieldSelector=f"spec.nodeName={node}"
            )
            return found["status"]["containerStatuses"][0]

        before = agent()["restartCount"]
        self.agent_killer(node)()
        eventually(lambda: (status := agent())["restartCount"] > before and status["ready"])

    def restart_kubelet(self, node):
        """Returns when the agent is back with it. Until the agent notices, its node looks open."""

        def registrations():
            metrics = self.api.request("GET", f"/api/v1/nodes/{node}/proxy/metrics").decode()
            return set(re.findall(r'device_plugin_registration_total\{resource_name="(.+?)"', metrics))

        self.sandbox.restart_kubelet(node)
        eventually(lambda: registrations() >= {"nvidia.com/gpu", "gpupool.io/vgpu"})
        eventually(lambda: all(card["healthy"] for card in self.cards(node)))

    def scale_controller(self, replicas):
        self.kubectl("scale", "deployment/gpupool-controller", f"--replicas={replicas}", namespace=SYSTEM)
        eventually(lambda: len(self.api.items("pods", SYSTEM, labelSelector=CONTROLLER)) == replicas)
        if replicas:
            self.wait_for_webhook()

    def wait_for_webhook(self):
        path = f"/api/v1/namespaces/{self.namespace}/pods?dryRun=All"

        def admitted():
            with suppress(NotYetError):
                return self.api.request("POST", path, pod("probe", memory(1024)))

        eventually(admitted)
