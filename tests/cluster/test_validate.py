"""`gpupool validate` and `helm test`."""

import signal
import subprocess

import pytest

from tests.cluster.driving import SYSTEM, pod
from tests.cluster.validating import VALIDATE, validate, validators, validators_with
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
HELM_TEST = ("helm", "test", "gpupool", "--namespace", SYSTEM, "--logs")
# The probe then loads the driver's own library, as a process would whose node lost the shim.
WITHOUT_SHIM = """
import ctypes, glob, os
from gpupool.bringup.validation import probe
load, (driver, *_) = ctypes.CDLL, glob.glob("/usr/lib/*-gnu/libcuda.so.*.*")
ctypes.CDLL = lambda name: load(driver)
raise SystemExit(probe.main())
"""


def test_free_cards_are_tested_and_tenants_are_left_alone(cluster):
    taken = cluster.cards("node1")[0]["uuid"]
    cluster.apply(
        pod("one", {"nvidia.com/gpu": 1}, card=taken),
        pod("all", {"nvidia.com/gpu": 2}, nodeName="node2"),
    )
    cluster.running("one", "all")
    nodes = validate(cluster)
    assert {name: each["state"] for name, each in nodes.items()} == {"node1": "passed", "node2": "untested"}
    cards = {(step["name"], step["state"]): step["cards"] for step in nodes["node1"]["steps"]}
    assert cards["room", "untested"] == [taken]
    assert len(cards["sum", "passed"]) == len(cards["limit", "passed"]) == 3
    cluster.running("one", "all")
    eventually(lambda: not validators(cluster))
    assert cluster.run(*VALIDATE, "node2", check=False).returncode == 1
    wrong = cluster.run(*VALIDATE, "node3", check=False)
    assert (wrong.returncode, "Those are node1, node2" in wrong.stderr) == (2, True)


def test_helm_test_passes_and_fails_with_the_cause(cluster):
    try:
        assert "2 nodes passed" in cluster.run(*HELM_TEST).stdout
        with validators_with(cluster, image="gpupool.local/absent", imagePullPolicy="Never"):
            failed = cluster.run(*HELM_TEST, check=False)
    finally:
        cluster.kubectl("delete", "pod", "gpupool-test", "--ignore-not-found", namespace=SYSTEM)
    assert failed.returncode == 1
    assert "ImageNotPulled" in failed.stdout


def test_a_share_without_the_shim_fails_and_the_node_stays_open(cluster):
    with validators_with(cluster, command=["python", "-c", WITHOUT_SHIM]):
        assert validate(cluster, "node1")["node1"]["reason"] == "ShimAbsent"
    assert cluster.get("node/node1")["metadata"]["labels"]["gpupool.io/validated"] == "true"


def test_ctrl_c_removes_the_pods(cluster):
    eventually(lambda: not validators(cluster))
    with validators_with(cluster, command=["sh", "-c", "trap exit TERM; sleep 600 & wait"]):
        # A shell's background job ignores SIGINT, and so would its children.
        command = ["env", "--default-signal=INT", *cluster.sandbox.command(VALIDATE)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
            eventually(lambda: len(validators(cluster)) == 2)
            running.send_signal(signal.SIGINT)
            assert "Traceback" not in running.communicate()[1]
        assert running.returncode == 130
        assert all("deletionTimestamp" in each["metadata"] for each in validators(cluster))
    eventually(lambda: not validators(cluster))
