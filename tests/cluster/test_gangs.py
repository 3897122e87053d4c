import pytest

from tests.cluster.driving import memory, on_node, pod
from tests.cluster.teams import WHOLE, add_priority_classes, bound, create, delete, on_a10, recorded, staying
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
COSCHEDULING, VOLCANO = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def definition(api):
    group, version = api.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {
            "name": f"podgroups.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture
def pod_groups(cluster):
    """Installed under a running controller, as it would be with a training operator."""
    present = {each["metadata"]["name"] for each in cluster.api.get(DEFINITIONS)["items"]}
    for wanted in map(definition, (COSCHEDULING, VOLCANO)):
        if wanted["metadata"]["name"] not in present:
            cluster.api.request("POST", DEFINITIONS, wanted)
    eventually(lambda: all(each["status"]["conditions"] for each in cluster.api.get(DEFINITIONS)["items"]))


def add_group(cluster, api, name, size):
    group = {"apiVersion": api, "kind": "PodGroup", "metadata": {"name": name}, "spec": {"minMember": size}}
    cluster.api.request("POST", f"/apis/{api}/namespaces/{cluster.namespace}/podgroups", group)


def member(api, group, number, limits=WHOLE, **spec):
    """With the keys and the scheduler's name that Kubeflow's training operator writes."""
    if api == VOLCANO:
        annotations = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": "worker"}
        return pod(f"{group}-{number}", limits, annotations=annotations, schedulerName="volcano", **spec)
    made = pod(f"{group}-{number}", limits, schedulerName="scheduler-plugins-scheduler", **spec)
    made["metadata"]["labels"] = {"scheduling.x-k8s.io/pod-group": group}
    return made


def names(group, size):
    return {f"{group}-{number}" for number in range(size)}


def gangs_among(pods):
    return {each["metadata"]["name"].partition("-")[0] for each in pods}


@pytest.mark.usefixtures("pod_groups")
def test_two_gangs_that_each_need_most_of_the_pool_run_in_turn(cluster):
    apis = {"red": COSCHEDULING, "blue": VOLCANO}
    with recorded(cluster) as moments:
        add_group(cluster, COSCHEDULING, "huge", 7)
        create(cluster, *(member(COSCHEDULING, "huge", number) for number in range(7)))
        create(cluster, *(member(api, group, number) for number in range(3) for group, api in apis.items()))
        assert "no PodGroup blue" in cluster.event("blue-0", "PodGroupMissing")
        for group, api in apis.items():
            add_group(cluster, api, group, 4)
        create(cluster, *(member(api, group, 3) for group, api in apis.items()))

        (first,) = gangs_among(cluster.pods()[name] for name in eventually(lambda: staying(cluster)))
        (second,) = apis.keys() - {first}
        bound(cluster, *names(first, 4))
        create(cluster, pod("single", {"nvidia.com/gpu": 1}), pod("single-too", WHOLE))
        bound(cluster, "single", "single-too")
        delete(cluster, *names(first, 4))
        cluster.running(*names(second, 4))
    eventually(lambda: "needs 7 pods at once" in str(cluster.pods()["huge-6"]["status"]))
    assert not any({"red", "blue"} <= gangs_among(pods) or "huge" in gangs_among(pods) for pods in moments)


def test_a_gang_with_a_pod_that_kube_scheduler_refuses_starts_none(cluster):
    def stated(number, **spec):
        labels = {
            "pod-group.scheduling.sigs.k8s.io/name": "job",
            "pod-group.scheduling.sigs.k8s.io/min-available": "2",
        }
        return on_a10(f"job-{number}", WHOLE, labels=labels, **spec)

    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    with recorded(cluster) as moments:
        create(cluster, stated(0), stated(1, volumes=volumes))
        assert "job-1" in cluster.event("job-0", "GangMemberBlocked")
        create(cluster, on_a10("both", {"nvidia.com/gpu": 2}))
        bound(cluster, "both")
    assert not any("job" in gangs_among(pods) for pods in moments)


@pytest.mark.usefixtures("pod_groups")
def test_a_gang_preempts_as_one_and_is_evicted_whole(cluster):
    add_priority_classes(cluster)
    here = on_node("node2")
    add_group(cluster, VOLCANO, "low", 3)
    add_group(cluster, COSCHEDULING, "high", 2)
    launcher = member(VOLCANO, "low", 2, {}, priorityClassName="test-low")
    del launcher["spec"]["schedulerName"]
    workers = (
        member(VOLCANO, "low", n, memory(20000), priorityClassName="test-low", **here) for n in range(2)
    )
    create(cluster, launcher, *workers)
    bound(cluster, *names("low", 3))

    # Both fit on one card, yet the pods on the other card and on no card go too.
    create(
        cluster,
        *(
            member(COSCHEDULING, "high", n, memory(8000), priorityClassName="test-high", **here)
            for n in range(2)
        ),
    )
    cluster.running(*names("high", 2))
    assert staying(cluster) == names("high", 2)
    assert "with its gang low" in cluster.event("low-2", "Preempted")
