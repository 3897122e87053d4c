"""What `gpupool import` prints, given to kubectl as it is."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
POLICY = Path(__file__).parents[1] / "importing/samples/cluster-policy.yaml"
POOL = "/apis/gpupool.io/v1alpha1/gpupools/default"


def reconciled(cluster):
    pool = cluster.api.get(POOL)
    status = pool.get("status", {})
    is_current = status.get("observedGeneration") == pool["metadata"]["generation"]
    return is_current and status["readyNodes"] == status["nodes"] > 0 and pool


def test_a_cluster_policy_is_imported_applied_and_reconciled(cluster):
    before = cluster.api.get(POOL)["spec"]
    imported = cluster.run(sys.executable, "-m", "gpupool", "import", str(POLICY)).stdout
    cluster.kubectl("apply", "--validate=strict", "-f", "-", stdin=imported)
    try:
        spec = eventually(lambda: reconciled(cluster))["spec"]
        assert spec["upgrade"]["drain"] == {"force": True, "timeoutSeconds": 600}
        assert spec["driver"]["version"] == before["driver"]["version"]
    finally:
        undo = json.dumps([{"op": "replace", "path": "/spec", "value": before}])
        cluster.kubectl("patch", "gpupools", "default", "--type=json", "-p", undo)
        eventually(lambda: reconciled(cluster))
