"""Containers keep their cards when their cgroup is updated, and the agent tells of those that do not."""

import json
import os

import pytest
import yaml

from gpupool import __version__
from tests.cluster.driving import cards_in, memory, on_node, pod
from tests.cluster.strangers import HAS_DEVICE_LISTS, cgroup_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
ON_NODE2 = on_node("node2")
KUBELET_CONFIG = "/etc/kubernetes/kubelet.yaml"


def lost(cluster):
    findings = cluster.get("gpunode", "node2")["status"]["findings"] or ()
    return [line for each in findings if each["id"] == "container-lost-card" for line in each["evidence"]]


@pytest.fixture
def static_cpu_manager(cluster):
    original = cluster.run("cat", KUBELET_CONFIG, node="node2").stdout

    def restart_with(text):
        # A kubelet refuses to start on another policy's state, which a running one could write again.
        script = f"""cat > {KUBELET_CONFIG}
            kill $(cat /var/log/kubelet.pid)
            until [ -s /var/log/kubelet.exit ]; do sleep 0.05; done
            rm /var/lib/kubelet/cpu_manager_state"""
        cluster.run("sh", "-c", script, stdin=text, node="node2")
        cluster.restart_kubelet("node2")

    static = {
        "cpuManagerPolicy": "static",
        "cpuManagerReconcilePeriod": "1s",
        "kubeReserved": {"cpu": "100m"},
    }
    restart_with(json.dumps(yaml.safe_load(original) | static))
    yield
    cluster.kubectl("delete", "pods", "--all")
    restart_with(original)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a CPU must be left to set aside")
def test_pods_keep_their_cards_through_a_cpuset_change(cluster, static_cpu_manager):
    def cpus(name):
        return cluster.exec(name, "grep", "Cpus_allowed_list", "/proc/1/status").stdout

    cluster.apply(pod("share", memory(1024), **ON_NODE2), pod("whole", {"nvidia.com/gpu": 1}, **ON_NODE2))
    before = {name: (cpus(name), cards_in(cluster.logs(name))) for name in cluster.running("share", "whole")}
    cluster.apply(pod("pinned", {"cpu": 1, "memory": "100Mi"}, **ON_NODE2))
    for name, (first_cpus, cards) in before.items():
        eventually(lambda: cpus(name) != first_cpus)  # noqa: B023
        assert cards_in(cluster.exec(name, "cuda-client", "info").stdout) == cards != {}
    assert lost(cluster) == []


@pytest.mark.skipif(not HAS_DEVICE_LISTS, reason="tests/agent covers cgroup v2")
def test_a_container_that_loses_its_card_is_reported_until_it_has_it_again(cluster):
    cluster.apply(pod("victim", memory(1024), **ON_NODE2), pod("neighbour", memory(1024), **ON_NODE2))
    cgroup = cgroup_of(cluster.running("victim", "neighbour")["victim"], "devices")

    def write_rule(file):
        cluster.run("sh", "-ec", f"cd {cgroup}; echo 'c 120:255 rw' > {file}", node="node2")

    write_rule("devices.deny")
    assert cluster.exec("victim", "nvidia-smi", check=False).returncode != 0
    assert "container main can no longer open /dev/nvidiactl" in cluster.event("victim", "CardAccessLost")
    (evidence,) = eventually(lambda: lost(cluster))
    assert evidence.startswith(f"{cluster.namespace}/victim container main")
    assert cluster.get("gpunode", "node2")["status"]["agentVersion"] == __version__
    write_rule("devices.allow")
    eventually(lambda: not lost(cluster))
