"""Pods whose trouble is not room, and users who may not see the pool."""

import pytest

from tests.advice.pool import Pool, codes, memory, pod, workload

SMALL = memory("1Gi")
REFUSAL = "asks 20 GiB on one card. The most free is 15 GiB, on n1 card 0."
REFUSED = {
    "conditions": [
        {
            "type": "PodScheduled",
            "reason": "Unschedulable",
            "message": f"0/1 nodes are available: 1 {REFUSAL}",
        }
    ]
}


def waiting(reason):
    return {
        "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason, "message": "no"}}}]
    }


@pytest.mark.parametrize(
    ("status", "verdict", "causes"),
    [
        ({"phase": "Running"}, "runs", []),
        ({"phase": "Succeeded"}, "ended", []),
        ({"phase": "Pending", **waiting("ContainerCreating")}, "waits", []),
        ({"phase": "Pending", **waiting("ImagePullBackOff")}, "blocked", ["ImagePullBackOff"]),
        ({"phase": "Running", **waiting("CrashLoopBackOff")}, "blocked", ["CrashLoopBackOff"]),
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError"}, "blocked", ["UnexpectedAdmissionError"]),
    ],
)
async def test_a_bound_pod_is_answered_without_reading_the_pool(status, verdict, causes):
    pool = Pool().node("n1")
    pool.tenant("n1-0", 4096, name="asker", namespace="team")["status"] = status
    advice = await pool.why()
    assert (advice.verdict, codes(advice), advice.nodes) == (verdict, causes, ["n1"])
    assert "/api/v1/pods" not in pool.requests


@pytest.mark.parametrize(("state", "verdict"), [("waiting", "waits"), ("parked", "runs")])
async def test_an_elastic_tenant_has_its_state_told(state, verdict):
    pool = Pool().node("n1")
    uid = pool.tenant("n1-0", 4096, name="asker", namespace="team", elastic=True)["metadata"]["uid"]
    tenant = {"podUID": uid, "container": "main", "layer": "shim", "state": state, "note": "a note"}
    pool.find("GpuNode", "n1")["status"]["tenants"] = [tenant]
    advice = await pool.why()
    assert (advice.verdict, advice.summary) == (verdict, "runs on n1, with 4 GiB of card 0")
    assert advice.causes[0].detail == f"container main is elastic, and {state}: a note."
    pool.forbidden.add("gpunodes")
    assert "unknown" in (await pool.why()).notes[0]


async def test_a_pod_that_fits_while_the_controller_is_away():
    pool = Pool().node("n1")
    pool.pending(pod(SMALL))
    assert (await pool.why()).verdict == "fits"
    pool.lease("gpupool-scheduler", age_s=300)
    advice = await pool.why()
    assert (advice.verdict, codes(advice)) == ("blocked", ["ControllerAway"])
    assert advice.notes == ["But for that, it fits on n1."]


async def test_a_scheduling_gate():
    pool = Pool().node("n1")
    pool.pending(pod(memory("20Gi"), schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]))
    advice = await pool.why()
    assert codes(advice) == ["SchedulingGated", "InsufficientMemory"]
    assert "Kueue" in advice.causes[0].detail
    assert "SchedulingGated must be cleared too" in advice.notes[0]


async def test_a_gate_on_another_pod_of_its_gang():
    pool, labels = Pool().node("n1"), {"scheduling.x-k8s.io/pod-group": "job"}
    pool.add("PodGroup", "job", "team", spec={"minMember": 2})
    pool.pending(pod(SMALL, labels=labels))
    pool.pending(pod(SMALL, "mate", labels=labels, schedulingGates=[{"name": "example.com/data"}]))
    advice = await pool.why()
    assert (advice.verdict, codes(advice)) == ("blocked", ["SchedulingGated"])
    assert "mate" in advice.causes[0].detail


async def test_a_job_that_kueue_has_suspended():
    pool, job = Pool().node("n1"), workload("Job", pod(SMALL), suspend=True, parallelism=1)
    pool.put(job, labels={"kueue.x-k8s.io/queue-name": "night"})
    advice = await pool.why_workload("job")
    assert (advice.verdict, codes(advice)) == ("blocked", ["Suspended"])
    assert "queue night" in advice.causes[0].detail


async def test_a_workload_that_something_else_refuses():
    pool = Pool().node("n1")
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "PodSecurity"}
    pool.put(workload("Deployment", pod(SMALL), replicas=1) | {"status": {"conditions": [failure]}})
    advice = await pool.why_workload("deployment")
    assert (advice.verdict, advice.causes[0].detail) == ("blocked", "PodSecurity")


async def test_pods_that_gpupool_does_not_place():
    pool = Pool().node("n1")
    pool.pending(pod({"cpu": "1"}, "plain"))
    pool.pending(pod({"cpu": "100"}, "large"), status=REFUSED)
    pool.put(pod({"nvidia.com/gpu": "1"}, "older"))
    answers = [await pool.why(name) for name in ("plain", "large", "older")]
    assert [(each.verdict, codes(each)) for each in answers] == [
        ("no-gpu", []),
        ("blocked", ["Unschedulable"]),
        ("blocked", ["NotAdmitted"]),
    ]
    assert (await pool.why_file(pod({"cpu": "1"})))[0].verdict == "no-gpu"


async def test_a_manifest_that_would_be_refused():
    (advice,) = await Pool().node("n1").why_file(pod({"gpupool.io/compute": 150}))
    assert (advice.verdict, codes(advice)) == ("blocked", ["OutOfRange"])
    (advice,) = await Pool().node("n1").why_file(pod(SMALL, tolerations="all"))
    assert (advice.verdict, codes(advice)) == ("blocked", ["InvalidField"])


def seen_by_a_tenant():
    pool = Pool().node("n1")
    pool.forbidden |= {"nodes", "gpunodes", "leases", "configmaps", "priorityclasses"}
    status = {"used": {"cards": 0.5, "memory": "7680Mi", "compute": 50}, "summary": {"used": "0.5 cards"}}
    pool.add("GpuQuota", "gpus", "team", spec={"ceiling": {"cards": 2}}, status=status)
    return pool


async def test_a_tenant_gets_the_schedulers_last_word_and_their_quotas():
    pool = seen_by_a_tenant()
    uid = pool.pending(pod(memory("20Gi")), status=REFUSED)["metadata"]["uid"]
    event = {"type": "Warning", "reason": "InsufficientMemory", "message": REFUSAL}
    pool.add("Event", "one", "team", involvedObject={"uid": uid}, source={"component": "gpupool"}, **event)
    advice = await pool.why()
    assert (advice.verdict, codes(advice), advice.suggestions) == ("blocked", ["InsufficientMemory"], [])
    assert advice.notes[0] == "GpuQuota gpus: ceiling 2 cards; used 0.5 cards."
    assert "the right to list nodes" in advice.notes[1]


async def test_a_tenants_manifest_is_unknown_unless_it_passes_a_ceiling():
    pool = seen_by_a_tenant()
    (small,), (large,) = [await pool.why_file(pod({"nvidia.com/gpu": count})) for count in (1, 2)]
    assert (small.verdict, small.ok, large.verdict, codes(large)) == (
        "unknown",
        False,
        "blocked",
        ["QuotaExceeded"],
    )


async def test_what_could_not_be_read_is_told():
    pool = Pool().node("n1")
    pool.forbidden |= {"leases", "configmaps", "poddisruptionbudgets"}
    (advice,) = await pool.why_file(pod(SMALL))
    assert advice.verdict == "fits"
    assert [
        word for word in ("leases", "configmap", "poddisruptionbudgets") if word not in str(advice.notes)
    ] == []
