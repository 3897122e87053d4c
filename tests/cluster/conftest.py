import os
import tempfile
from pathlib import Path

import pytest

from gpupool.sandbox import Sandbox
from tests.cluster.driving import SYSTEM, Cluster
from tests.support.nvidia_files import real_nvidia_smi
from tests.support.waiting import eventually

GPUS = ["4xT4", "2xA10", "none"]
FAILED = pytest.StashKey[bool]()


@pytest.fixture(scope="session")
def sandbox():
    """With GPUPOOL_TEST_SANDBOX set to a folder, the cluster there is kept from run to run."""
    kept = os.environ.get("GPUPOOL_TEST_SANDBOX")
    with tempfile.TemporaryDirectory(prefix="gpupool-") as scratch:
        sandbox = Sandbox(Path(kept or scratch))
        values = [Path(__file__).with_name("values.yaml")]
        sandbox.up(gpus=GPUS, nvidia_smi=real_nvidia_smi(), values=values, driver_memory_limits=["node2"])
        try:
            yield sandbox
        finally:
            if not kept:
                sandbox.down()


@pytest.fixture
def cluster(sandbox, request):
    """A namespace of its own, on cards that nobody holds."""
    cluster = Cluster.in_new_namespace(sandbox)
    yield cluster
    if request.node.stash.get(FAILED, False):
        describe(cluster)
    try:
        cluster.empty()
        eventually(lambda: all(card["healthy"] and not card["unaccounted_mib"] for card in cluster.cards()))
    except AssertionError:
        describe(cluster)
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        item.stash[FAILED] = True
    return report


def describe(cluster):
    for namespace in cluster.namespaces:
        print(cluster.kubectl("get", "pods,events", "-o", "wide", namespace=namespace).stdout)
    logs = ("logs", "-l", "app.kubernetes.io/name=gpupool", "--prefix", "--tail=15")
    print(cluster.kubectl(*logs, namespace=SYSTEM, check=False).stdout)
