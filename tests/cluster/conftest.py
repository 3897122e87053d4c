import os
import secrets
import tempfile
from pathlib import Path

import pytest

from gpupool.sandbox import Sandbox
from tests.cluster.driving import SYSTEM, Cluster
from tests.support.nvidia_files import real_nvidia_smi
from tests.support.waiting import eventually

GPUS = ["4xT4", "2xA10", "none"]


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
def cluster(sandbox):
    """A namespace of its own, on cards that nobody holds."""
    cluster = Cluster(sandbox, f"test-{secrets.token_hex(3)}")
    cluster.kubectl("create", "namespace", cluster.namespace)
    eventually(lambda: cluster.get("serviceaccounts")["items"])
    yield cluster
    # pytest shows this only for a test that failed.
    print(cluster.kubectl("get", "pods,events", "-o", "wide").stdout)
    logs = ("logs", "-l", "app.kubernetes.io/name=gpupool", "--prefix", "--tail=15")
    print(cluster.kubectl(*logs, namespace=SYSTEM, check=False).stdout)
    cluster.kubectl("delete", "deployments,jobs,pods", "--all", "--wait=false")
    eventually(lambda: not cluster.pods())
    eventually(lambda: all(card["healthy"] and not card["unaccounted_mib"] for card in cluster.cards()))
