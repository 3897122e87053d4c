"""Every suggestion, applied to the manifest and passed through the webhook's code, then fits."""

import random
from collections import Counter

import msgspec

from gpupool.advice.reading.sight import read_sight
from gpupool.kube.pods import Pod
from gpupool.picture.bids import bid_of
from tests.advice.pool import A100_MIB, T4_MIB, Pool, pod, workload

SEEDS = range(60)
PRIORITIES = {"low": 10, "high": 1000}


def random_pool(rng):
    pool = Pool()
    for name, value in PRIORITIES.items():
        pool.add("PriorityClass", name, value=value)
    for node in ("n1", "n2", "n3")[: rng.randint(1, 3)]:
        (model, mib), count = rng.choice([("Tesla T4", T4_MIB), ("NVIDIA A100", A100_MIB)]), rng.randint(1, 2)
        taints = [{"key": "team", "effect": "NoSchedule"}] * (rng.random() < 0.25)
        pool.node(node, count, model=model, mib=mib, labels={"zone": rng.choice("ab")}, taints=taints)
        for index in range(count):
            for _ in range(rng.randint(0, 2)):
                pool.tenant(
                    f"{node}-{index}",
                    rng.randint(mib // 8, mib // 2),
                    rng.choice([None, 20, 45]),
                    namespace=rng.choice(["team", "other"]),
                    elastic=rng.random() < 0.3,
                    priority=rng.choice([0, 100]),
                    requests={"cpu": "3"},
                )
    if rng.random() < 0.4:
        ceiling = rng.choice([{"cards": 1}, {"memory": "20Gi"}, {"compute": 90, "cards": 1.5}])
        pool.add("GpuQuota", "gpus", "team", spec={"ceiling": ceiling})
    return pool


def random_deployment(rng):
    gib, compute, cards = rng.randint(4, 48), str(rng.randint(10, 100)), rng.choice([1, 1, 2, 3])
    mib, count = str(gib * 1024), str(cards)
    syntaxes = [
        {
            "limits": {
                "gpupool.io/vgpu": count,
                "gpupool.io/memory": f"{gib}Gi",
                "gpupool.io/compute": compute,
            }
        },
        {"limits": {"nvidia.com/gpu": count}},
        {"limits": {"nvidia.com/gpu": rng.choice(["0.5", "0.9"])}},
        {"limits": {"nvidia.com/gpu.shared": count}},
        {"limits": {"nvidia.com/gpu": count, "nvidia.com/gpumem": mib, "nvidia.com/gpucores": compute}},
        {"limits": {"volcano.sh/vgpu-number": count, "volcano.sh/vgpu-memory-percentage": compute}},
        {"limits": {"aliyun.com/gpu": count}},
        {"limits": {"aliyun.com/gpu-mem": str(gib * cards)}, "labels": {"aliyun.com/gpu-count": count}},
        {"limits": {"virtaitech.com/gpu": count}, "env": {"ORION_GMEM": mib, "ORION_RATIO": compute}},
        {"limits": {}, "annotations": {"gpu-memory": mib, "gpu-fraction-num-devices": count}},
    ]
    fields = rng.choice(syntaxes) | {"requests": {"cpu": str(rng.choice([1, 1, 12]))}}
    if rng.random() < 0.3:
        fields["annotations"] = fields.get("annotations", {}) | {"gpupool.io/models": "T4"}
    if rng.random() < 0.3:
        fields["nodeSelector"] = {"zone": "a"}
    return workload("Deployment", pod(**fields), replicas=rng.choice([1, 1, 2, 3]))


async def all_get_room(pool, deployment):
    """One pod at a time, as the controller does it, with none of the advice's code but its reader."""
    picture = (await read_sight(pool, None)).picture
    for stored in pool.pods_of(pool.put(deployment), deployment["spec"]["replicas"]):
        stored["spec"]["priority"] = PRIORITIES.get(stored["spec"].get("priorityClassName"), 0)
        picture.pod_changed(msgspec.convert(stored, Pod))
        member = picture.unbound[stored["metadata"]["uid"]]
        rooms = picture.allotter.place_gang(picture.applicants([member]), 1)
        if not rooms:
            bid = bid_of(picture, member)
            if not (plan := bid and bid.plan()):
                return False
            for victim in plan.displaced:
                picture.books.release(victim.claim.uid)
            rooms = plan.rooms
        picture.books.hold(rooms[0])
    return True


async def test_every_suggestion_fits_and_every_verdict_holds():
    kinds = Counter()
    for seed in SEEDS:
        deployment = random_deployment(random.Random(-seed))
        (advice,) = await random_pool(random.Random(seed)).why_file(deployment)
        assert advice.ok == await all_get_room(random_pool(random.Random(seed)), deployment), seed
        assert advice.ok or advice.causes, seed
        for suggestion in advice.suggestions:
            pool = random_pool(random.Random(seed))
            assert await all_get_room(pool, *pool.follow(suggestion, [deployment])), (seed, suggestion)
            kinds.update(suggestion.kinds)
    assert {"memory", "compute", "cards", "share", "model", "selector", "ceiling", "priority"} <= set(kinds)
