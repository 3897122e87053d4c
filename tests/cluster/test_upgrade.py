"""`helm upgrade` to a release with another shim and another GpuNode definition, and `helm rollback`."""

import pytest

from gpupool import assets
from tests.cluster import releases
from tests.cluster.controllers import settled
from tests.cluster.driving import pod
from tests.cluster.releases import assert_held, helm, restart, shim_of, shims_on, tenant
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
DEFINITION = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpunodes.gpupool.io"


@pytest.fixture
def todays_definition_afterwards(cluster):
    """A rollback leaves the newer one."""
    yield
    cluster.kubectl("replace", "-f", str(assets.chart_dir() / "crds/gpunodes.yaml"))


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("todays_definition_afterwards")
def test_tenants_keep_running_and_keep_their_limits_through_an_upgrade_and_a_rollback(cluster, tmp_path):
    elastic = tenant("elastic", annotations={"gpupool.io/elastic": "true"})
    whole = pod("whole", {"nvidia.com/gpu": 1}, nodeSelector=elastic["spec"]["nodeSelector"])
    cluster.apply(tenant("old"), tenant("restarted"), elastic, whole)
    chart, tag = releases.next_release(cluster.sandbox, tmp_path)
    cluster.running("old", "restarted", "elastic", "whole")
    first = shim_of(cluster, "old")

    try:
        helm(cluster, "upgrade", "gpupool", str(chart), "--reuse-values", f"--set=image.tag={tag}")
        cluster.apply(tenant("new"), tenant("new-restarted"))
        restart(cluster, "restarted")
        cluster.running("new", "new-restarted")
        second = shim_of(cluster, "new")
        assert shim_of(cluster, "restarted") == first != second
        for name in ("old", "restarted", "new"):
            assert_held(cluster, name)
        # The files of an earlier test's tenant keep the first there until the agent has tidied.
        eventually(lambda: shims_on(cluster, "node2") == {second})
        assert shims_on(cluster, "node1") == {first, second}
        assert "addedLater" in releases.status_fields(cluster.api.get(DEFINITION))
    finally:
        helm(cluster, "rollback", "gpupool")

    cluster.apply(tenant("last"))
    restart(cluster, "new-restarted")
    cluster.running("last")
    assert (shim_of(cluster, "last"), shim_of(cluster, "new-restarted")) == (first, second)
    for name in ("old", "elastic", "new", "new-restarted", "last"):
        assert_held(cluster, name)
    restarts = releases.restart_counts(cluster)
    assert restarts == dict.fromkeys(restarts, 0) | {"restarted": 1, "new-restarted": 1}

    cluster.kubectl("delete", "pod", "new", "new-restarted", "--wait=false")
    eventually(lambda: shims_on(cluster, "node1") == {first})
    settled(cluster, 1)
