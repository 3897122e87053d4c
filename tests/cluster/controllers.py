"""The controller's pods: which one leads, and signals to their containers."""

from tests.cluster.driving import CONTROLLER, SYSTEM
from tests.support.waiting import eventually

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases"
GATE = {"schedulingGates": [{"name": "example.com/held"}]}


def controllers(cluster):
    return {
        each["metadata"]["name"]: each for each in cluster.api.items("pods", SYSTEM, labelSelector=CONTROLLER)
    }


def leader(cluster):
    """The name of the pod whose kube-scheduler holds the Lease, or ""."""
    holder = cluster.api.get(f"{LEASES}/gpupool-scheduler")["spec"].get("holderIdentity", "")
    return holder.rpartition("_")[0]


def settled(cluster, replicas):
    """The leader's pod, once there are that many, all ready."""

    def leading():
        pods = controllers(cluster)
        return len(pods) == replicas and all(map(_is_up, pods.values())) and pods.get(leader(cluster))

    return eventually(leading)


def send_signal(cluster, pod, container, signal, check=True):
    (status,) = [each for each in pod["status"]["containerStatuses"] if each["name"] == container]
    task = status["containerID"].removeprefix("containerd://")
    kill = ("ctr", "-n", "k8s.io", "task", "kill", "--signal", signal, task)
    cluster.run(*kill, node=pod["spec"]["nodeName"], check=check)


def ungate(cluster, name):
    cluster.kubectl("patch", "pod", name, "--type=merge", "-p", '{"spec": {"schedulingGates": null}}')


def _is_up(pod):
    statuses = pod["status"].get("containerStatuses", ())
    return statuses and all(each["ready"] for each in statuses) and "deletionTimestamp" not in pod["metadata"]
