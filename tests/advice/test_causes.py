"""Each thing that can keep a pod out is named, with the change that gets round it."""

import asyncio

import pytest

from gpupool.advice.reading.sight import read_sight
from gpupool.advice.subjects.live import Adviser
from gpupool.advice.text import render
from tests.advice.pool import A100_MIB, Pool, ago, by_kind, codes, edits_of, memory, pod, workload

SMALL, GROUP = memory("1Gi"), "scheduling.x-k8s.io/pod-group"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
IN_ZONE_B = {
    "nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]
}
BY_DB = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}]


async def followed(pool, manifests, kind):
    """The advice, and its suggestion of that kind, which is seen to work."""
    (advice,) = await pool.why_file(*manifests)
    suggestion = by_kind(advice)[kind]
    (after,) = await pool.why_file(*pool.follow(suggestion, manifests))
    assert (advice.verdict, after.verdict) == ("blocked", "fits")
    return advice, suggestion


def full_pool(settings=None, **tenant):
    pool = Pool(settings).node("n1")
    pool.tenant("n1-0", 15360, name="holder", **tenant)
    for name, value in (("low", 10), ("high", 1000), ("top", 9000), ("system-node-critical", 2 * 10**9)):
        pool.add("PriorityClass", name, value=value)
    return pool


@pytest.mark.parametrize(
    ("fields", "code", "kind"),
    [
        ({"nodeSelector": {"zone": "b"}}, "NodeSelector", "selector"),
        ({"affinity": {"nodeAffinity": {REQUIRED: IN_ZONE_B}}}, "NodeAffinity", "affinity"),
        ({"affinity": {"podAntiAffinity": {REQUIRED: BY_DB}}}, "PodAffinity", "affinity"),
        ({"annotations": {"gpupool.io/models": "A100"}}, "NoMatchingCard", "model"),
        ({"annotations": {"nvidia.com/use-gputype": "A100"}}, "NoMatchingCard", "model"),
        ({"annotations": {"nvidia.com/nouse-gputype": "T4"}}, "NoMatchingCard", "model"),
        ({"annotations": {"nvidia.com/use-gpuuuid": "GPU-gone"}}, "NoMatchingCard", "uuid"),
    ],
)
async def test_a_condition_that_rules_out_the_room(fields, code, kind):
    pool = Pool().node("n1", labels={"zone": "a"})
    pool.tenant("n1-0", 1000, namespace="team", labels={"app": "db"})
    advice, _ = await followed(pool, [pod(SMALL, **fields)], kind)
    assert codes(advice) == [code]


async def test_a_taint_is_tolerated_unless_it_marks_a_broken_node():
    pool = Pool().node("n1", taints=[{"key": "team", "value": "vision", "effect": "NoSchedule"}])
    pool.node("n2", taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}])
    advice, suggestion = await followed(pool, [pod(SMALL)], "toleration")
    assert (codes(advice), len(advice.suggestions)) == (["Taint", "Taint"], 1)
    assert suggestion.edits[0].value == {"key": "team", "value": "vision", "effect": "NoSchedule"}


async def test_several_obstacles_at_once():
    pool = Pool().node("n1", taints=[{"key": "gpu", "effect": "NoSchedule"}], cpu="4")
    asker = pod(memory("20Gi"), nodeSelector={"zone": "b"}, requests={"cpu": "8"})
    advice, _ = await followed(pool, [asker], "memory+cpu+selector+toleration")
    assert set(codes(advice)) == {"InsufficientMemory", "NodeSelector", "Taint", "InsufficientCpu"}


async def test_suggestions_come_smallest_first():
    pool = Pool().node("n1").node("n2", model="NVIDIA A100", mib=A100_MIB)
    for size, kinds in (("16Gi", ["memory", "model"]), ("36Gi", ["model", "memory"])):
        (advice,) = await pool.why_file(pod(memory(size), annotations={"gpupool.io/models": "T4"}))
        assert list(by_kind(advice)) == kinds


async def test_elastic():
    pool = Pool().node("n1")
    pool.tenant("n1-0", 14000, elastic=True)
    _, suggestion = await followed(pool, [pod(memory("12Gi"))], "elastic")
    assert edits_of(suggestion) == {"annotation gpupool.io/elastic": (None, "true")}


async def test_a_host_port_that_is_taken():
    pool, asker = Pool().node("n1"), pod(SMALL)
    for each in (pool.tenant("n1-0", 1000), asker):
        each["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
    advice, _ = await followed(pool, [asker], "host-port")
    assert "has the host port 8080" in advice.causes[0].detail


async def test_volumes():
    pool = Pool().node("n1", labels={"zone": "a"}).node("n2", labels={"zone": "b"})
    pool.tenant("n2-0", 10240)
    asker = pod(memory("8Gi"), volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    (advice,) = await pool.why_file(asker)
    assert (codes(advice), advice.suggestions) == (["VolumeMissing"], [])
    (advice,) = await pool.why_file(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}, asker
    )
    assert advice.ok
    pool.add("PersistentVolumeClaim", "data", "team", spec={"volumeName": "disk"})
    pool.add("PersistentVolume", "disk", spec={"nodeAffinity": {"required": IN_ZONE_B}})
    advice, suggestion = await followed(pool, [asker], "memory")
    assert (codes(advice), suggestion.nodes) == (["InsufficientMemory", "VolumeAffinity"], ["n2"])


async def test_a_pod_that_kube_scheduler_keeps_from_its_volume_is_not_said_to_evict():
    pool, in_use = full_pool(), "0/1 nodes are available: 1 node has pod using PersistentVolumeClaim"
    pool.add(
        "PersistentVolumeClaim", "d", "team", spec={"volumeName": "d", "accessModes": ["ReadWriteOncePod"]}
    )
    pool.add("PersistentVolume", "d", spec={})
    volumes = [{"name": "d", "persistentVolumeClaim": {"claimName": "d"}}]
    asker = pool.pending(pod(SMALL, priorityClassName="high", priority=1000, volumes=volumes))
    assert (await pool.why()).leaving == ["other/holder"]
    asker["status"]["conditions"] = [{"type": "PodScheduled", "reason": "Unschedulable", "message": in_use}]
    advice = await pool.why()
    assert (advice.verdict, advice.leaving, advice.causes[0].detail) == ("blocked", [], in_use)


async def test_only_the_cordons_that_are_needed_are_opened():
    pool = Pool().node("n1", 2, cordoned=["n1-0", "n1-1"]).node("n2", unschedulable=True)
    (advice,) = await pool.why_file(pod(SMALL))
    assert codes(advice) == ["CardsCordoned", "NodeCordoned"]
    commands = [command for each in advice.suggestions for step in each.steps for command in step.commands]
    assert commands == ["gpupool uncordon n1 n1-0", "kubectl uncordon n2"]


async def test_an_unhealthy_card_and_a_silent_agent():
    pool = Pool().node("n1").node("n2")
    pool.find("GpuNode", "n1")["status"]["cards"][0] |= {"healthy": False, "unhealthyReason": "Xid 79"}
    pool.lease("n2", age_s=600)
    (advice,) = await pool.why_file(pod(SMALL))
    assert (codes(advice), advice.suggestions) == (["CardsUnhealthy", "NodesNotServing"], [])
    assert "Xid 79" in advice.causes[0].detail


@pytest.mark.parametrize(
    ("ceiling", "smaller", "raised"),
    [
        ({"memory": "10Gi"}, "6Gi", {"ceiling.memory": ("10Gi", "12Gi")}),
        ({"cards": 0.5}, "3584Mi", {"ceiling.cards": (0.5, 0.8)}),
    ],
)
async def test_a_ceiling(ceiling, smaller, raised):
    pool = Pool().node("n1", 2)
    pool.add("GpuQuota", "gpus", "team", spec={"ceiling": ceiling})
    pool.tenant("n1-0", 4096, namespace="team")
    advice, suggestion = await followed(pool, [pod(memory("8Gi"))], "ceiling")
    assert (codes(advice), edits_of(suggestion), suggestion.needs_administrator) == (
        ["QuotaExceeded"],
        raised,
        True,
    )
    assert by_kind(advice)["memory"].edits[0].value == smaller


async def test_the_lowest_priority_class_that_would_do():
    _, suggestion = await followed(full_pool(priority=100), [pod(SMALL)], "priority")
    assert (edits_of(suggestion), suggestion.evicts) == (
        {"priorityClassName": (None, "high")},
        ["other/holder"],
    )


@pytest.mark.parametrize("spec", [None, {"ceiling": {"cards": 2}}, {"guarantee": {"cards": 0.1}}])
async def test_a_guarantee_that_would_take_cards_back(spec):
    pool = full_pool(priority=10**6)
    if spec:
        pool.add("GpuQuota", "gpus", "team", spec=spec)
    _, suggestion = await followed(pool, [pod(memory("7680Mi"))], "guarantee")
    assert (suggestion.edits[0].value, suggestion.evicts) == (0.5, ["other/holder"])


async def test_a_new_guarantee_covers_what_the_namespace_holds_already():
    pool = full_pool(priority=10**6).node("n2")
    pool.tenant("n2-0", 15360, namespace="team", priority=10**6)
    _, suggestion = await followed(pool, [pod(memory("7680Mi"))], "guarantee")
    assert suggestion.steps[0].manifest["spec"] == {"guarantee": {"cards": 1.5}}


async def test_nothing_is_promised_for_more_pods_than_are_tried(monkeypatch):
    monkeypatch.setattr("gpupool.advice.supposing.cases.MOST_PODS", 4)
    small, large = [
        (await Pool().node("n1").why_file(workload("Deployment", pod(memory(size)), replicas=10**9)))[0]
        for size in ("1Gi", "5Gi")
    ]
    assert small.verdict == "unknown"
    assert list(map(edits_of, large.suggestions)) == [{"replicas": (10**9, 3)}]


async def test_a_priority_class_is_found_by_name_in_the_cluster_or_the_file():
    pool = full_pool()
    (advice,) = await pool.why_file(pod(SMALL, priorityClassName="high"))
    assert (advice.verdict, advice.leaving) == ("fits", ["other/holder"])
    asker = pod(SMALL, priorityClassName="own")
    assert codes((await pool.why_file(asker))[0]) == ["PriorityClassMissing"]
    own = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "own"},
        "value": 5,
    }
    assert (await pool.why_file(asker, own))[0].ok


async def test_what_stops_a_preemption():
    asker = pod(SMALL, priorityClassName="high")
    guarded = full_pool(labels={"app": "db"})
    selector = {"matchLabels": {"app": "db"}}
    guarded.add(
        "PodDisruptionBudget", "db", "other", spec={"selector": selector}, status={"disruptionsAllowed": 0}
    )
    polite = full_pool()
    polite.find("PriorityClass", "high")["preemptionPolicy"] = "Never"
    off = full_pool({"preemption": {"enabled": False}})
    for pool, code, kinds in (
        (guarded, "DisruptionBudget", []),
        (polite, "PreemptionNever", ["priority"]),
        (off, "PreemptionOff", []),
    ):
        (advice,) = await pool.why_file(asker)
        assert (codes(advice), list(by_kind(advice))) == (["InsufficientMemory", code], kinds)


def gang(count, size):
    members = [pod({"nvidia.com/gpu": 1}, f"worker-{n}", labels={GROUP: "job"}) for n in range(count)]
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "job"}}
    return members + ([group | {"spec": {"minMember": size}}] if size else [])


@pytest.mark.parametrize(
    ("count", "size", "code", "kind", "min_member"),
    [
        (2, None, "PodGroupMissing", "pod-group", (None, 2)),
        (2, 4, "GangIncomplete", "gang", (4, 2)),
        (3, 3, "GangDoesNotFit", "gang", (3, 2)),
    ],
)
async def test_gangs(count, size, code, kind, min_member):
    advice, suggestion = await followed(Pool().node("n1", 2), gang(count, size), kind)
    assert (advice.subject, codes(advice)[0], edits_of(suggestion)) == (
        "Gang/job",
        code,
        {"minMember": min_member},
    )
    live = Pool().node("n1", 2)
    for each in gang(count, size):
        live.pending(each) if each["kind"] == "Pod" else live.put(each)
    advice = await live.why("worker-1")
    live.follow(by_kind(advice)[kind], [])
    assert (codes(advice)[0], (await live.why("worker-0")).verdict) == (code, "fits")


async def test_a_size_that_a_gangs_pods_state_is_changed_in_place():
    pool, size = Pool().node("n1"), "pod-group.scheduling.sigs.k8s.io/min-available"
    for name in ("asker", "mate"):
        pool.pending(pod(SMALL, name, labels={GROUP: "job", size: "3"}))
    (suggestion,) = (await pool.why()).suggestions
    assert [(each.name, each.action) for each in suggestion.steps] == [("asker", "patch"), ("mate", "patch")]
    pool.follow(suggestion, [])
    assert (await pool.why()).verdict == "fits"


async def test_an_operators_job_is_changed_in_the_template_of_the_right_role():
    pool = Pool().node("n1")
    roles = {
        role: {
            "replicas": 1,
            "template": {
                "metadata": {"labels": {"training.kubeflow.org/replica-type": role.lower()}},
                "spec": pod(memory("20Gi"))["spec"],
            },
        }
        for role in ("Master", "Worker")
    }
    job = pool.add("PyTorchJob", "train", "team", spec={"pytorchReplicaSpecs": roles})
    pool.pods_of(job, 1, roles["Worker"]["template"])
    (step,) = (await pool.why("train-0")).suggestions[0].steps
    assert {each["path"].split("/")[3] for each in step.patch} == {"Worker"}
    assert step.commands[1] == "kubectl -n team delete pod train-0 --ignore-not-found"
    (advice,) = await Pool().node("n1").why_file(job)
    assert [each.value for each in advice.suggestions[0].edits] == ["7680Mi", "7680Mi"]


async def test_an_owner_that_cannot_be_read_gets_words_and_no_command():
    pool = Pool().node("n1")
    pool.pods_of(pool.put(workload("StatefulSet", pod(memory("20Gi")))), 1)
    pool.forbidden.add("statefulsets")
    suggestion = (await pool.why("serve-0")).suggestions[0]
    assert (suggestion.edits[0].object, suggestion.edits[0].value) == ("StatefulSet/serve", "15Gi")
    assert (suggestion.steps[0].patch, suggestion.steps[0].commands) == (None, [])


async def test_a_resource_quota_that_refuses_a_workloads_pods():
    pool, key = Pool().node("n1"), "requests.gpupool.io/memory"
    pool.add("ResourceQuota", "gpus", "team", spec={"hard": {key: "6Gi"}}, status={"used": {key: "2Gi"}})
    pool.put(workload("Deployment", pod(memory("8Gi")), replicas=1))
    advice = await pool.why_workload("deploy")
    assert (advice.summary, codes(advice)) == ("cannot create 1 pod", ["ResourceQuotaExceeded"])
    assert list(map(edits_of, advice.suggestions)) == [
        {"gpupool.io/memory": ("8Gi", "4Gi")},
        {f"hard.{key}": ("6Gi", "10Gi")},
    ]


async def test_a_limit_range_gives_a_new_pod_its_cpu():
    pool = Pool().node("n1", cpu="2")
    pool.add(
        "LimitRange",
        "usual",
        "team",
        spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "4"}}]},
    )
    assert codes((await followed(pool, [pod(SMALL)], "cpu"))[0]) == ["InsufficientCpu"]


async def test_objects_of_one_file_share_the_pool_and_one_applied_before_is_not_counted_twice():
    pool = Pool().node("n1")
    pool.tenant("n1-0", 10240, name="first", namespace="team")
    first, second = await pool.why_file(pod(memory("10Gi"), "first"), pod(memory("10Gi"), "second"))
    assert (first.verdict, second.verdict, second.suggestions[0].edits[0].value) == ("fits", "blocked", "5Gi")


async def test_room_that_is_being_made_is_the_preemptors_alone():
    pool = full_pool()
    pool.find("Pod", "holder", "other")["metadata"] |= {"deletionTimestamp": ago(-30)}
    pool.pending(pod(memory("2Gi")))
    advice = await pool.why()
    assert (advice.verdict, advice.leaving) == ("waits", ["other/holder"])
    pool.pending(pod(memory("15Gi"), "urgent", priority=1000), status={"nominatedNodeName": "n1"})
    advice = await pool.why("urgent")
    assert (advice.verdict, advice.nodes, advice.leaving) == ("waits", ["n1"], ["other/holder"])
    assert (await pool.why()).verdict == "blocked"


async def test_a_pod_long_overdue_is_not_waited_for():
    pool = full_pool()
    pool.find("Pod", "holder", "other")["metadata"] |= {"deletionTimestamp": ago(600)}
    assert (await pool.why_file(pod(SMALL)))[0].verdict == "blocked"


async def test_a_picture_is_left_as_it_was_found():
    pool = full_pool(labels={"app": "db"}).node("n2", cordoned=["n2-0"])
    pool.add("PodDisruptionBudget", "db", "other", spec={"selector": {}}, status={"disruptionsAllowed": 1})
    pool.tenant("n2-0", 1000, namespace="team")
    pool.pending(pod(memory("8Gi")))
    sight = await read_sight(pool, None)
    picture, books = sight.picture, sight.picture.books

    def state():
        cards = {node: picture.ledger.cards(node) for node in picture.ledger.nodes()}
        charges = {uid: books.quotas.charged(uid) for uid in books.tenancies}
        return (
            picture.version,
            dict(books.tenancies),
            cards,
            charges,
            list(books.quotas.namespaces),
            repr(books.budgets),
        )

    before = state()
    picture.room_appeared.clear()
    advice = await Adviser(pool, lambda: asyncio.sleep(0, sight), budget_s=120).pod("team", "asker")
    assert list(by_kind(advice)) == ["uncordon", "priority", "guarantee"]
    assert state() == before
    assert not picture.room_appeared.is_set()


async def test_a_search_that_runs_out_of_time_says_so():
    pool = full_pool()
    pool.pending(pod(SMALL))
    advice = await Adviser(pool, lambda: read_sight(pool, None), budget_s=0).pod("team", "asker")
    assert (codes(advice), advice.suggestions) == (["InsufficientMemory"], [])
    assert "stopped after" in advice.notes[0]


async def test_other_peoples_text_cannot_drive_the_terminal():
    (advice,) = await Pool().node("n1").why_file(pod(SMALL, "a\x1b[2J", nodeSelector={"x\x1b[2J": "\x1b[2J"}))
    assert "\x1b[2J" not in render([advice])
