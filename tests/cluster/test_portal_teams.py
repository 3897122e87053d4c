"""The leader's portal, on real quotas and elastic pods."""

import json
import urllib.error
import urllib.request

import pytest

from tests.cluster.driving import container, memory, pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


def test_the_portal_shows_a_quota_and_its_advice_gets_a_pod_placed(cluster):
    access, namespace = cluster.sandbox.open_portal(), cluster.namespace

    def ask(path):
        headers = {"Authorization": f"Bearer {access.token}"}
        request = urllib.request.Request(f"{access.url}/api/v1/{path}", headers=headers)
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code not in (404, 503):
                raise
            return None

    def counted_quota():
        found = ask(f"namespaces/{namespace}")
        return found and next(
            (
                each
                for each in found["namespace"]["quotas"] or ()
                if each["pending_pods"] == 1 and each["used"]["memory_mib"]
            ),
            None,
        )

    spec = {"guarantee": {"memory": "1Gi"}, "ceiling": {"memory": "6Gi"}}
    quota = {"apiVersion": "gpupool.io/v1alpha1", "kind": "GpuQuota", "metadata": {"name": "q"}, "spec": spec}
    asleep = container(memory(4096), command=["sleep", "600"])
    cluster.apply(quota, pod("asleep", containers=[asleep], annotations={"gpupool.io/elastic": "true"}))
    cluster.running("asleep")
    cluster.apply(pod("big", memory(4096)))

    assert eventually(counted_quota)["borrowed"]["memory_mib"] == 3072
    eventually(lambda: ask(f"workloads/{namespace}/Pod/asleep")["shares"][0]["tenant"]["state"] == "idle")
    advice = eventually(lambda: ask(f"pending/{namespace}/big"))["advice"]
    assert [cause["code"] for cause in advice["causes"]] == ["QuotaExceeded"]
    for step in advice["suggestions"][0]["steps"]:
        cluster.run("sh", "-ec", "\n".join(step["commands"]))
    cluster.running("big")
