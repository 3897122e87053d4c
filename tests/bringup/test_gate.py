"""A node that fails validation, and the validators of nodes that take no shares."""

import json
import sys

import pytest

from gpupool.model.pool_names import RECORD_ANNOTATION
from tests.bringup.pool import node_status, wait_for_state
from tests.cluster.driving import memory, on_node, pod
from tests.cluster.validating import validate, validators, validators_with
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
SUBTRACTING = """
from gpupool.bringup.validation import cuda, probe
cuda.ADD_PTX = cuda.ADD_PTX.replace(b"add.u32", b"sub.u32")
raise SystemExit(probe.main())
"""


def test_a_node_that_adds_wrongly_takes_no_gpu_pod_until_it_passes(cluster):
    impostor = pod("impostor", memory(1024), **on_node("node3"))
    impostor["metadata"]["labels"] = {"app.kubernetes.io/component": "validator"}
    with validators_with(cluster, command=["python", "-c", SUBTRACTING]):
        cluster.kubectl("annotate", "node", "node3", f"{RECORD_ANNOTATION}-")
        eventually(lambda: node_status(cluster, "node3").get("stageMessage", "").startswith("WrongSum: "))
        assert cluster.api.report()["notes"][0].startswith("node3 is at the stage Validation: WrongSum")
        cluster.apply(impostor, pod("plain", **on_node("node3")))
        cluster.running("plain")
        assert "node3 (it has not passed validation" in cluster.event("impostor", "NodesNotServing")
        why = ("why", "impostor", "-n", cluster.namespace, "-o", "json")
        told = json.loads(cluster.run(sys.executable, "-m", "gpupool", *why, check=False).stdout)
        assert "has not passed validation" in json.dumps(told)
        assert "nodeName" not in cluster.pods()["impostor"]["spec"]
    (failed,) = validators(cluster)
    cluster.kubectl("delete", "pod", failed["metadata"]["name"], namespace=failed["metadata"]["namespace"])
    cluster.running("impostor")
    wait_for_state(cluster, "Ready")


def test_cards_that_take_no_shares_are_validated_with_no_limit(cluster):
    cluster.kubectl("label", "node", "node1", "gpupool.io/pool=whole")
    cluster.sandbox.inject_fault("node3", 0, "exclusive")
    try:
        cluster.event("node3", "CardExclusive", "default")
        eventually(lambda: node_status(cluster, "node3")["cards"][0].get("exclusive"))
        results = validate(cluster, "node1", "node3")
        cluster.apply(pod("share", memory(1024), **on_node("node3")))
        assert "exclusive-process compute mode" in cluster.event("share", "WrongNodePool")
    finally:
        cluster.kubectl("label", "node", "node1", "gpupool.io/pool-")
        cluster.sandbox.inject_fault("node3", 0, "clear")
    told = [(each["state"], each["steps"][-1]["reason"]) for each in results.values()]
    assert told == [("passed", "NoLimit")] * 2
    cluster.running("share")
