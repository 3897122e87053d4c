import msgspec
import pytest

from gpupool.kube.nodes import Node
from gpupool.kube.pods import Pod
from tests.cluster.driving import container, granted_cards, memory
from tests.cluster.teams import WHOLE, add_priority_classes, bound, create, on_a10, staying
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


@pytest.fixture
def a10s(cluster):
    add_priority_classes(cluster)
    return [card["uuid"] for card in cluster.cards("node2")]


def free_cpu_milli(cluster):
    node = msgspec.convert(cluster.api.get("/api/v1/nodes/node2"), Node)
    pods = cluster.api.get("/api/v1/pods?fieldSelector=spec.nodeName%3Dnode2")["items"]
    return node.status.allocatable.host.cpu_milli - sum(
        msgspec.convert(each, Pod).host.cpu_milli for each in pods
    )


def with_cpu(limits, milli):
    return {"containers": [container(limits | {"cpu": f"{milli}m"})]}


def test_only_one_cards_victims_go_and_the_room_is_kept_for_the_preemptor(cluster, a10s):
    # The victims stay until they are let go, since the nomination ends with them.
    slow = ["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.2; done"]
    lingering = {"containers": [container(memory(11000), command=slow)], "terminationGracePeriodSeconds": 50}
    victims = {f"low-{card}-{number}": uuid for card, uuid in enumerate(a10s) for number in range(2)}
    create(cluster, *(on_a10(name, {}, "test-low", card=uuid, **lingering) for name, uuid in victims.items()))
    cluster.running(*victims)
    create(
        cluster, on_a10("patient", memory(20000), "test-patient"), on_a10("small", memory(8000), "test-low")
    )
    cluster.event("patient", "InsufficientMemory")

    create(cluster, on_a10("urgent", memory(20000), "test-high"))
    assert "evicting 2 pods" in cluster.event("urgent", "Preempting")
    eventually(lambda: cluster.pods()["urgent"]["status"].get("nominatedNodeName") == "node2")
    eventually(lambda: len(staying(cluster)) == 2)
    for name in victims.keys() - staying(cluster):
        cluster.exec(name, "touch", "/tmp/go", check=False)
    (taken,) = granted_cards(cluster.running("urgent")["urgent"])
    assert staying(cluster) == {"urgent", *(name for name, uuid in victims.items() if uuid != taken)}
    evicted = next(name for name, uuid in victims.items() if uuid == taken)
    assert "for urgent" in cluster.event(evicted, "Preempted")


def test_a_whole_card_is_cleared_where_no_disruption_budget_forbids_it(cluster, a10s):
    guarded = on_a10("guarded", memory(1000), "test-low", card=a10s[0], labels={"app": "guarded"})
    create(
        cluster, guarded, *(on_a10(name, memory(1000), "test-low", card=a10s[1]) for name in ("one", "two"))
    )
    budget = {
        "metadata": {"name": "all"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    }
    cluster.api.request(
        "POST", f"/apis/policy/v1/namespaces/{cluster.namespace}/poddisruptionbudgets", budget
    )
    cluster.running("guarded", "one", "two")

    # Both cards cannot be had, so nobody goes for the larger pod, although it comes first.
    create(cluster, on_a10("greedy", {"nvidia.com/gpu": 2}, "test-high"))
    cluster.event("greedy", "NoFreeCard")
    create(cluster, on_a10("urgent", WHOLE, "test-high"))
    assert list(granted_cards(cluster.running("urgent")["urgent"])) == [a10s[1]]
    assert staying(cluster) == {"guarded", "urgent"}
    assert "for urgent" in cluster.event("one", "Preempted")


def test_a_node_that_is_short_of_cpu_gives_up_the_victim_that_frees_it(cluster, a10s):
    most = free_cpu_milli(cluster) * 3 // 4
    create(cluster, on_a10("hog", {}, "test-low", card=a10s[0], **with_cpu(memory(20000), most)))
    create(cluster, on_a10("lean", memory(15000), "test-low", card=a10s[1]))
    bound(cluster, "hog", "lean")

    # Neither of these could run there, for reasons that kube-scheduler does not pass on.
    apart = {
        "labelSelector": {"matchLabels": {"app.kubernetes.io/component": "agent"}},
        "namespaceSelector": {},
    }
    terms = {
        "requiredDuringSchedulingIgnoredDuringExecution": [apart | {"topologyKey": "kubernetes.io/hostname"}]
    }
    shy = on_a10("shy", {}, "test-high", affinity={"podAntiAffinity": terms}, **with_cpu(memory(20000), most))
    needy = on_a10("needy", {}, "test-high", **with_cpu(memory(20000) | {"example.com/dongle": 1}, most))
    create(cluster, shy, needy)
    cluster.event("needy", "FailedScheduling")
    create(cluster, on_a10("urgent", {}, "test-high", **with_cpu(memory(20000), most)))
    cluster.running("urgent")
    assert staying(cluster) == {"lean", "urgent"}
    assert "for urgent" in cluster.event("hog", "Preempted")
