"""A smaller size comes in the manifest's own syntax, field and unit."""

import jsonpatch
import pytest

from tests.advice.pool import Pool, by_kind, codes, edits_of, memory, pod, workload

GPU, ORION = "nvidia.com/gpu", "virtaitech.com/gpu"
KAI_OWN = "nvidia.com/container.main.gpu-memory.request"

# 5,360 MiB are free.
MEMORY = {
    "native": (pod(memory("8Gi")), {"gpupool.io/memory": ("8Gi", "5248Mi")}),
    "native, by its compute": (pod({"gpupool.io/compute": "50"}), {"gpupool.io/memory": (None, "5248Mi")}),
    "hami": (pod({GPU: "1", "nvidia.com/gpumem": "8000"}), {"nvidia.com/gpumem": ("8000", "5248")}),
    "hami with a unit": (
        pod({GPU: "1", "nvidia.com/gpumem": "8Gi"}),
        {"nvidia.com/gpumem": ("8Gi", "5248Mi")},
    ),
    "hami percent": (
        pod({GPU: "1", "nvidia.com/gpumem-percentage": "50"}),
        {"nvidia.com/gpumem-percentage": ("50", "34")},
    ),
    "hami cores alone": (pod({GPU: "1", "nvidia.com/gpucores": "20"}), {"nvidia.com/gpumem": (None, "5248")}),
    "volcano": (
        pod({"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "8000"}),
        {"volcano.sh/vgpu-memory": ("8000", "5248")},
    ),
    "alibaba": (pod({"aliyun.com/gpu-mem": "8"}), {"aliyun.com/gpu-mem": ("8", "5")}),
    "alibaba whole": (
        pod({"aliyun.com/gpu": "1"}),
        {"aliyun.com/gpu": ("1", None), "aliyun.com/gpu-mem": (None, "5")},
    ),
    "orionx": (pod({ORION: "1"}, env={"ORION_GMEM": "8000"}), {"env ORION_GMEM": ("8000", "5248")}),
    "kai fraction": (
        pod({}, annotations={"gpu-fraction": "0.5"}),
        {"annotation gpu-fraction": ("0.5", "0.34")},
    ),
    "kai memory": (pod({}, annotations={"gpu-memory": "8000"}), {"annotation gpu-memory": ("8000", "5248")}),
    "kai container": (pod({}, annotations={KAI_OWN: "8Gi"}), {f"annotation {KAI_OWN}": ("8Gi", "5248Mi")}),
    "fraction": (pod({GPU: "0.5"}), {GPU: ("0.5", "0.34")}),
    "whole": (pod({GPU: "1"}), {"gpupool.io/memory": (None, "5248Mi")}),
}
# The node has two cards.
CARDS = {
    "native": (pod({"gpupool.io/vgpu": "3", **memory("1Gi")}), {"gpupool.io/vgpu": ("3", "2")}),
    "whole": (pod({GPU: "4"}), {GPU: ("4", "2")}),
    "hami": (pod({GPU: "3", "nvidia.com/gpumem": "1000"}), {GPU: ("3", "2")}),
    "volcano": (pod({"volcano.sh/vgpu-number": "3"}), {"volcano.sh/vgpu-number": ("3", "2")}),
    "time slices": (pod({f"{GPU}.shared": "3"}), {f"{GPU}.shared": ("3", "2")}),
    "alibaba": (
        pod({"aliyun.com/gpu-mem": "12"}, labels={"aliyun.com/gpu-count": "3"}),
        {"label aliyun.com/gpu-count": ("3", "2"), "aliyun.com/gpu-mem": ("12", "8")},
    ),
    "orionx": (pod({ORION: "3"}, env={"ORION_VGPU": "3"}), {ORION: ("3", "2"), "env ORION_VGPU": ("3", "2")}),
    "kai": (
        pod({}, annotations={"gpu-fraction": "0.5", "gpu-fraction-num-devices": "3"}),
        {"annotation gpu-fraction-num-devices": ("3", "2")},
    ),
}


async def in_file(pool, manifest):
    (advice,) = await pool.why_file(manifest)
    (after,) = await pool.why_file(*pool.follow(advice.suggestions[0], [manifest]))
    return advice, after


async def as_pod(pool, manifest):
    stored = pool.pending(manifest)
    advice = await pool.why()
    pool.pending(jsonpatch.apply_patch(stored, advice.suggestions[0].steps[0].patch))
    return advice, await pool.why()


async def as_deployment(pool, manifest):
    deployment = pool.put(workload("Deployment", manifest, replicas=1))
    pool.pods_of(deployment, 1)
    advice = await pool.why_workload("deployment")
    pool.follow(advice.suggestions[0], [])
    pool.pods_of(deployment, 1)
    return advice, await pool.why_workload("deployment")


WAYS = pytest.mark.parametrize("way", [in_file, as_pod, as_deployment])


def own_edits(advice, kind=None):
    return edits_of(by_kind(advice)[kind] if kind else advice.suggestions[0])


@WAYS
@pytest.mark.parametrize("name", MEMORY)
async def test_less_memory(name, way):
    pool, (manifest, expected) = Pool().node("n1"), MEMORY[name]
    pool.tenant("n1-0", 10000)
    advice, after = await way(pool, manifest)
    assert advice.verdict == "blocked"
    assert expected in [edits_of(each) for each in advice.suggestions]
    assert after.verdict == "fits"


@WAYS
@pytest.mark.parametrize("name", CARDS)
async def test_fewer_cards(name, way):
    manifest, expected = CARDS[name]
    advice, after = await way(Pool().node("n1", 2), manifest)
    assert (codes(advice), own_edits(advice), after.verdict) == (["TooFewCards"], expected, "fits")


@pytest.mark.parametrize(
    ("manifest", "field"),
    [
        (pod({"gpupool.io/compute": "50", **memory("1Gi")}), "gpupool.io/compute"),
        (pod({GPU: "1", "nvidia.com/gpumem": "1000", "nvidia.com/gpucores": "50"}), "nvidia.com/gpucores"),
        (
            pod({"aliyun.com/gpu-mem": "1", "aliyun.com/gpu-core.percentage": "50"}),
            "aliyun.com/gpu-core.percentage",
        ),
        (pod({ORION: "1"}, env={"ORION_GMEM": "1000", "ORION_RATIO": "50"}), "env ORION_RATIO"),
    ],
)
async def test_less_compute(manifest, field):
    pool = Pool().node("n1")
    pool.tenant("n1-0", 1000, 70)
    advice, after = await in_file(pool, manifest)
    assert (codes(advice), own_edits(advice)) == (["InsufficientCompute"], {field: ("50", "30")})
    assert after.ok


async def test_memory_and_compute_at_once():
    pool = Pool().node("n1")
    pool.tenant("n1-0", 10240, 70)
    advice, after = await in_file(pool, pod({"gpupool.io/compute": 50, **memory("8Gi")}))
    assert own_edits(advice) == {"gpupool.io/memory": ("8Gi", "5Gi"), "gpupool.io/compute": (50, "30")}
    assert after.ok


async def test_the_charts_units_are_used():
    pool = Pool({"admission": {"dialects": {"hamiMemoryFactor": 1000}}}).node("n1")
    pool.tenant("n1-0", 10000)
    advice, _ = await in_file(pool, pod({GPU: 1, "nvidia.com/gpumem": 8}))
    assert own_edits(advice) == {"nvidia.com/gpumem": (8, "5")}


async def test_a_request_follows_its_limit_and_each_edit_has_its_line():
    pool = Pool().node("n1")
    advice, after = await in_file(pool, pod(memory("20Gi"), requests=memory("20Gi")))
    edits = [(each.field, each.value, each.line) for each in advice.suggestions[0].edits]
    assert edits == [("gpupool.io/memory", "15Gi", 14), ("requests.gpupool.io/memory", "15Gi", 17)]
    assert after.ok


async def test_only_the_container_that_is_too_large_is_cut():
    manifest = pod(memory("1Gi"))
    manifest["spec"]["containers"].append({"name": "big", "resources": {"limits": memory("15Gi")}})
    advice, _ = await in_file(Pool().node("n1"), manifest)
    assert [(each.container, each.value) for each in advice.suggestions[0].edits] == [("big", "14Gi")]


@WAYS
@pytest.mark.parametrize(
    ("requests", "code", "expected"),
    [
        ({"cpu": "8"}, "InsufficientCpu", {"requests.cpu": ("8", "6")}),
        ({"memory": "40Gi"}, "InsufficientRam", {"requests.memory": ("40Gi", "32Gi")}),
    ],
)
async def test_less_cpu_or_ram(requests, code, expected, way):
    pool = Pool().node("n1")
    pool.tenant("n1-0", 1000, requests={"cpu": "10", "memory": "32Gi"})
    advice, after = await way(pool, pod(memory("1Gi"), requests=requests))
    assert (codes(advice), own_edits(advice), after.verdict) == ([code], expected, "fits")


async def test_replicas_are_counted():
    pool = Pool().node("n1")
    (advice,) = await pool.why_file(workload("Deployment", pod(memory("4Gi")), replicas=4))
    assert codes(advice) == ["TooManyReplicas", "InsufficientMemory"]
    assert [edits_of(each) for each in advice.suggestions[:2]] == [
        {"gpupool.io/memory": ("4Gi", "3840Mi")},
        {"replicas": (4, 3)},
    ]
