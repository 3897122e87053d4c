import json
import sys

import pytest

from tests.cluster.driving import container, pod
from tests.doctor.nodes import evidence, faults

pytestmark = pytest.mark.cluster
STALE = "virtaitech.com/gpu"


def doctor(cluster, *arguments):
    command = (sys.executable, "-m", "gpupool", "doctor", "-o", "json", *arguments)
    result = cluster.run(*command, check=False)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)["findings"]


def test_the_doctor_sees_what_only_the_cluster_shows(cluster):
    def patch(kind, name, body, *options):
        cluster.kubectl("patch", kind, name, "--type=merge", "-p", json.dumps(body), *options)

    def list_stale_resource(amount):
        status = {"capacity": {STALE: amount}, "allocatable": {STALE: amount}}
        patch("node", "node2", {"status": status}, "--subresource=status")

    def point_webhook_at(port):
        change = [{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": port}]
        cluster.kubectl(
            "patch", "mutatingwebhookconfiguration/zz-gpupool", "--type=json", "-p", json.dumps(change)
        )

    def label_chart(version):
        patch(
            "mutatingwebhookconfiguration",
            "zz-gpupool",
            {"metadata": {"labels": {"app.kubernetes.io/version": version}}},
        )

    before = doctor(cluster, "--cluster")
    # The sandbox's runc is the distribution's, and may be old.
    assert faults(before) <= {"runc-cve"}
    # Each agent's own examination: a simulated node has its host's kernel log, which may be out of reach.
    assert {each.get("node") for each in before if each["id"] == "not-checked"} <= {"node1", "node2"}
    assert "kubelet" not in evidence(before, "not-checked")

    sockets = [{"name": "sockets", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}]
    cluster.apply(
        pod("nvidia-device-plugin-x", nodeName="node1", volumes=sockets, containers=[container({})])
    )
    labels = cluster.get("mutatingwebhookconfiguration/zz-gpupool")["metadata"]["labels"]
    try:
        list_stale_resource("0")
        label_chart("0.0.1")
        point_webhook_at(444)
        found = doctor(cluster, "--cluster")
        (stale,) = [each for each in found if each["id"] == "stale-resource-capacity"]
        cluster.run("sh", "-c", stale["fix"].split("`")[1])
        assert STALE not in cluster.get("node", "node2")["status"]["capacity"]
    finally:
        point_webhook_at(443)
        label_chart(labels["app.kubernetes.io/version"])
        list_stale_resource(None)
        cluster.wait_for_webhook()
    assert {
        (each["id"], each.get("node")) for each in found if each["id"] in faults(found) - {"runc-cve"}
    } == {
        ("second-device-plugin", "node1"),
        ("stale-resource-capacity", "node2"),
        ("version-skew", None),
        ("webhook-unreachable", None),
    }
    assert "pods.gpupool.io" in evidence(found, "webhook-unreachable")
