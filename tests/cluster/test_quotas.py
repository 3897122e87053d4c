import json

import pytest

from tests.cluster.driving import CONTROLLER, grant_of, memory, pod
from tests.cluster.teams import (
    WHOLE,
    add_priority_classes,
    bound,
    create,
    delete,
    on_a10,
    quota,
    quota_status,
    recorded,
    set_quota,
    staying,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
ASKS = [
    memory(5000),
    {"nvidia.com/gpu": 2, "nvidia.com/gpumem-percentage": 20},
    WHOLE,
    {"nvidia.com/gpu": "0.5"},
    {"aliyun.com/gpu-mem": 3, "aliyun.com/gpu-core.percentage": 40},
]


def use(pods, namespace, cards):
    """Worked out from the Grants alone."""
    shares = [
        (share, cards[share["uuid"]])
        for each in pods
        if each["metadata"]["namespace"] == namespace
        for share in grant_of(each)["containers"][0]["cards"]
    ]
    return {
        "cards": sum(
            max(s["memory_mib"] / card["memory_mib"], (s["compute_percent"] or 0) / 100) for s, card in shares
        ),
        "memory": sum(share["memory_mib"] for share, _ in shares),
        "a10": sum(share["memory_mib"] for share, card in shares if "A10" in card["model"]),
    }


def test_a_burst_from_two_namespaces_passes_no_ceiling_across_a_restart(cluster):
    other, cards = cluster.neighbour(), {card["uuid"]: card for card in cluster.cards()}
    set_quota(cluster, ceiling={"cards": 1.5})
    set_quota(other, ceiling={"memory": "26Gi"})
    set_quota(other, "a10", model="A10", ceiling={"memory": "6Gi"})
    # Gates, as Kueue sets them, make the burst go on while the webhook is away.
    gated = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
    teams, names = (cluster, other), [f"pod-{number}" for number in range(7)]
    for team in teams:
        create(team, *(pod(name, ASKS[number % len(ASKS)], **gated) for number, name in enumerate(names)))

    def release(team, some):
        team.kubectl("patch", "pod", *some, "--type=merge", "-p", '{"spec": {"schedulingGates": null}}')

    def told(team):
        waiting = [each for each in team.pods().values() if not each["spec"].get("nodeName")]
        return waiting and all("QuotaExceeded" in str(each["status"]) for each in waiting)

    with recorded(cluster) as moments:
        kill = cluster.killer(CONTROLLER, "gpupool controller")
        assert not staying(cluster)
        for team in teams:
            release(team, names[:2])
        kill()
        for team in teams:
            release(team, names[2:])
        eventually(lambda: all(map(told, teams)))
        first = staying(cluster)
        now = use([cluster.pods()[name] for name in first], cluster.namespace, cards)
        eventually(lambda: quota_status(cluster)["used"]["memory"] == f"{now['memory']}Mi")
        assert quota_status(cluster)["used"]["cards"] == pytest.approx(now["cards"], abs=0.006)
        eventually(lambda: quota_status(cluster)["pendingPods"] == len(names) - len(first))
        assert "1.5 cards" in cluster.kubectl("get", "gpuquotas").stdout
        delete(cluster, *first)
        eventually(lambda: staying(cluster))
    assert 1 < max(use(pods, cluster.namespace, cards)["cards"] for pods in moments) <= 1.5
    assert 13 * 1024 < max(use(pods, other.namespace, cards)["memory"] for pods in moments) <= 26 * 1024
    assert max(use(pods, other.namespace, cards)["a10"] for pods in moments) <= 6 * 1024
    cluster.wait_for_webhook()


def test_an_idle_guarantee_is_lent_and_taken_back_whatever_the_borrowers_priority(cluster):
    add_priority_classes(cluster)
    borrower = cluster.neighbour()
    set_quota(cluster, model="A10", guarantee={"cards": 1})
    create(borrower, on_a10("old", WHOLE, "test-high"), on_a10("new", WHOLE, "test-high"))
    bound(borrower, "old", "new")

    create(cluster, on_a10("owner", WHOLE), on_a10("beyond", WHOLE))
    (owner,) = eventually(lambda: staying(cluster))
    cluster.running(owner)
    (kept,) = staying(borrower)
    (evicted,) = {"old", "new"} - {kept}
    assert "borrowed" in borrower.event(evicted, "Reclaimed")

    create(borrower, on_a10("again", WHOLE, "test-high"))
    borrower.event("again", "NoFreeCard")
    cluster.kubectl(
        "patch", "gpuquota", "gpus", "--type=merge", "-p", '{"spec": {"guarantee": {"cards": 2}}}'
    )
    bound(cluster, "owner", "beyond")
    assert not staying(borrower)


INVALID = [
    ({}, "give a guarantee, a ceiling, or both"),
    ({"ceiling": {}}, "spec.ceiling"),
    ({"ceiling": {"cards": -1}}, "spec.ceiling.cards"),
    ({"ceiling": {"memory": "8000"}}, "such as 80Gi"),
    ({"ceiling": {"memory": "8GB"}}, "such as 80Gi"),
    ({"ceiling": {"compute": 1.5}}, "spec.ceiling.compute"),
    ({"ceiling": {"gpus": 1}}, "spec.ceiling.gpus"),
    ({"model": "T4,A10", "ceiling": {"cards": 1}}, "must name one model"),
    ({"guarantee": {"cards": 2}, "ceiling": {"cards": 1.5}}, "more than ceiling.cards"),
    ({"guarantee": {"memory": "1Ti"}, "ceiling": {"memory": "900Gi"}}, "more than ceiling.memory"),
    ({"guarantee": {"compute": 101}, "ceiling": {"compute": 100}}, "more than ceiling.compute"),
]


def test_the_api_server_refuses_invalid_quotas(cluster):
    quotas = [quota(f"bad-{number}", **spec) for number, (spec, _) in enumerate(INVALID)]
    # As documents and not as a List, which kubectl would judge by itself.
    documents = "\n".join(map(json.dumps, [*quotas, quota("good", guarantee={"cards": 0.5})]))
    result = cluster.kubectl("create", "-f", "-", stdin=documents, check=False)
    assert result.stdout.split() == ["gpuquota.gpupool.io/good", "created"]
    assert [text for _, text in INVALID if text not in result.stderr] == []


def test_a_namespaces_administrator_can_read_its_quota_and_not_raise_it(cluster):
    set_quota(cluster, ceiling={"cards": 1})
    cluster.kubectl("create", "rolebinding", "lead", "--clusterrole=admin", "--user=lead")
    eventually(lambda: "1 card" in cluster.kubectl("get", "gpuquotas", "--as=lead", check=False).stdout)
    raised = json.dumps({"spec": {"ceiling": {"cards": 9}}})
    patch = ("patch", "gpuquota", "gpus", "--type=merge", "-p", raised, "--as=lead")
    assert "forbidden" in cluster.kubectl(*patch, check=False).stderr
