"""The controller's absence and return, and a standby's takeover."""

import json
import subprocess

import pytest

from tests.cluster.controllers import GATE, controllers, leader, send_signal, settled, ungate
from tests.cluster.driving import SYSTEM, cards_in, granted_cards, memory, pod, workload
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
# Makes kube-scheduler's calls, a line each, so that a test decides what comes between filter and bind.
CALLER = """
import http.client, sys
extender = http.client.HTTPConnection("127.0.0.1", 9402)
for line in sys.stdin:
    extender.request("POST", *line.split(" ", 1), {"Content-Type": "application/json"})
    print("sent", flush=True)
    print(extender.getresponse().read().decode(), flush=True)
"""


def test_without_the_controller_cpu_pods_start_and_afterwards_late_bindings_fail(cluster):
    card = cluster.cards("node1")[0]["uuid"]
    cluster.apply(pod("holder", memory(10240), card=card))
    cluster.running("holder")
    cluster.apply(pod("waiter", memory(8192), card=card))
    refusal = cluster.event("waiter", "InsufficientMemory")
    assert refusal.startswith("asks 8 GiB on one card. The most free is 4.6 GiB, on node1 card 0.")

    cluster.scale_controller(0)
    try:
        cluster.apply(
            pod("cpu"), pod("zero", {"nvidia.com/gpu": 0}), workload("Deployment", "web", {"cpu": "10m"})
        )
        cluster.running("cpu", "zero")
        cluster.kubectl("rollout", "status", "deployment/web")
        assert "pods.gpupool.io" in cluster.apply(pod("gpu", memory(1024)), check=False).stderr
        assert list(cards_in(cluster.exec("holder", "cuda-client", "info").stdout).values()) == [10240]
        cluster.kubectl("label", "pod", "holder", "edits=still-work")
        before = cluster.pods()["waiter"]["metadata"]
    finally:
        cluster.scale_controller(1)

    def epoch(metadata):
        return metadata["annotations"].get("gpupool.io/epoch")

    eventually(lambda: epoch(cluster.pods()["waiter"]["metadata"]) != epoch(before))
    late = {
        "metadata": {key: before[key] for key in ("name", "uid", "resourceVersion")},
        "target": {"name": "node1"},
    }
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/waiter/binding"
    assert (
        "Conflict"
        in cluster.kubectl("create", "--raw", path, "-f-", stdin=json.dumps(late), check=False).stderr
    )
    assert "nodeName" not in cluster.pods()["waiter"]["spec"], "the new ledger knows of the holder"
    cluster.kubectl("delete", "pod", "holder")
    cluster.running("waiter")


@pytest.fixture
def first_of_two(cluster):
    """The leader's pod, beside a standby."""
    cluster.scale_controller(2)
    yield settled(cluster, 2)
    cluster.scale_controller(1)
    settled(cluster, 1)


def test_a_leader_frozen_between_reserving_and_binding_is_replaced_and_books_nothing(cluster, first_of_two):
    old, card = first_of_two["metadata"]["name"], cluster.cards("node1")[0]["uuid"]
    assert len({each["spec"]["nodeName"] for each in controllers(cluster).values()}) == 2
    # No node has that label, so the real kube-scheduler never brings this pod to an extender.
    late = pod("late", memory(10240), card=card, nodeSelector={"example.com/nowhere": "true"})
    cluster.apply(late, pod("rival", memory(10240), card=card, **GATE))
    late = eventually(lambda: (found := cluster.pods()["late"])["status"].get("conditions") and found)
    command = ["kubectl", "exec", "-i", "-n", SYSTEM, old, "--", "python", "-c", CALLER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(cluster.sandbox.command(command), **pipes) as caller:

        def call(verb, **arguments):
            caller.stdin.write(f"/{verb} {json.dumps(arguments)}\n")
            assert caller.stdout.readline() == "sent\n"

        call("filter", Pod=late, NodeNames=["node1"])
        assert json.loads(caller.stdout.readline()) == {"NodeNames": ["node1"]}
        # Its kube-scheduler runs on, and would keep the Lease.
        send_signal(cluster, first_of_two, "controller", "SIGSTOP")
        try:
            uid = late["metadata"]["uid"]
            call("bind", PodName="late", PodNamespace=cluster.namespace, PodUID=uid, Node="node1")
            ungate(cluster, "rival")
            cluster.apply(pod("cpu"))
            cluster.running("cpu")
            rival = eventually(lambda: (found := cluster.pods()["rival"])["spec"].get("nodeName") and found)
            assert granted_cards(rival) == {card: 10240}
            assert leader(cluster) != old
        finally:
            send_signal(cluster, first_of_two, "controller", "SIGCONT", check=False)
        # It refuses, or stops before it answers.
        assert caller.communicate()[0].strip() != "{}"

    assert "silent for 8 s" in cluster.event(old, "ControllerSilent", namespace=SYSTEM)
    eventually(lambda: old not in controllers(cluster))
    assert "nodeName" not in cluster.pods()["late"]["spec"]
    assert [each["pod"] for each in cluster.cards("node1")[0]["tenants"]] == ["rival"]


def test_the_webhook_makes_a_new_certificate_when_its_secret_is_emptied(cluster):
    def authority():
        return cluster.get("secret", "gpupool-webhook", namespace=SYSTEM).get("data", {}).get("ca.crt")

    def bundle():
        return cluster.get("mutatingwebhookconfiguration", "zz-gpupool")["webhooks"][0]["clientConfig"][
            "caBundle"
        ]

    old = authority()
    cluster.kubectl(
        "patch", "secret", "gpupool-webhook", "--type=merge", "-p", '{"data": null}', namespace=SYSTEM
    )
    eventually(lambda: authority() == bundle() != old)
    cluster.wait_for_webhook()
