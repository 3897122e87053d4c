"""What the conftest.py of each shared sandbox imports."""

import pytest

from tests.cluster.driving import AGENT, SYSTEM, Cluster
from tests.support.shared_sandbox import require_alive
from tests.support.waiting import eventually

FAILED = pytest.StashKey[bool]()


@pytest.fixture
def cluster(sandbox, request):
    """A namespace of its own, on cards that nobody holds."""
    require_alive(sandbox)
    cluster = Cluster.in_new_namespace(sandbox)
    yield cluster
    require_alive(sandbox)
    if request.node.stash.get(FAILED, False):
        describe(cluster)
    try:
        cluster.empty()
        if cluster.api.items("pods", SYSTEM, labelSelector=AGENT):  # there is none after an uninstall
            eventually(
                lambda: all(each["healthy"] and not each["unaccounted_mib"] for each in cluster.cards())
            )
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
    print(cluster.kubectl("get", "gpunodes,pods", "-o", "wide", namespace=SYSTEM, check=False).stdout)
    logs = ("logs", "-l", "app.kubernetes.io/name=gpupool", "--prefix", "--tail=15", "--ignore-errors")
    print(cluster.kubectl(*logs, namespace=SYSTEM, check=False).stdout)
