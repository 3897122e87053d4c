"""Which cards a pod that allows remote ones gets, and what they count against."""

import msgspec
import pytest

from gpupool.kube.nodes import Node
from gpupool.model.request import CardFilter
from gpupool.remote import engine
from gpupool.scheduling.remote import MAX_LEGS
from tests.controller.remote_stage import RemoteStage, anywhere
from tests.controller.scenes import CARD, HIGH
from tests.controller.stage import Stage
from tests.support.builders import request, share


async def placed(stage, name, asks, on=None, **fields):
    if on:
        stage.pinned[name] = on
        fields["nodeSelector"] = {"kubernetes.io/hostname": on}
    stage.add(name, asks, **fields)
    await stage.settle()
    return stage.pod(name).grant()


def change_node(stage, name, **sections):
    for section, fields in sections.items():
        stage.nodes[name][section] |= fields
    stage.term.pool.node_changed(msgspec.convert(stage.nodes[name], Node))


async def test_local_cards_come_first():
    stage = await RemoteStage(a=2, cpu=0).lead()
    grant = await placed(stage, "p", anywhere(gpus=2))
    assert (grant.node, grant.legs, len(grant.containers[0].cards)) == ("a", (), 2)
    assert not stage.served()


async def test_cards_stranded_on_a_node_with_no_cpu_are_used():
    stage = await RemoteStage(a=2, b=1, cpu=0).lead()
    await placed(stage, "hog-a", CARD, "a", cpu=8)
    await placed(stage, "hog-b", CARD, "b", cpu=1)
    grant = await placed(stage, "p", anywhere(4000, 30), cpu=4)
    assert (grant.node, stage.legs("p")) == ("cpu", {"a": 1})
    (card,) = grant.legs[0].containers[0].cards
    assert (card.memory_mib, card.compute_percent) == (4000, 30)


@pytest.mark.parametrize(
    ("gpus", "on", "legs"),
    [
        (3, "cpu", {"c": 3}),
        (5, "cpu", {"c": 4, "a": 1}),
        (3, "b", {"b": 2, "a": 1}),
        (7, None, {"c": 4, "b": 2, "a": 1}),
    ],
)
async def test_its_own_node_and_then_as_few_as_possible(gpus, on, legs):
    stage = await RemoteStage(a=1, b=2, c=4, cpu=0).lead()
    grant = await placed(stage, "p", anywhere(gpus=gpus), on)
    assert grant.node == (on or "c")
    assert list(stage.legs("p").values()) == list(legs.values())
    assert next(iter(stage.legs("p"))) == next(iter(legs))


async def test_remote_and_local_shares_fill_one_card_and_no_more():
    stage = await RemoteStage(a=1, cpu=0).lead()
    assert await placed(stage, "far", anywhere(8000), "cpu")
    assert await placed(stage, "near", request(share(8000)))
    await stage.lead()
    assert not await placed(stage, "late", anywhere(100), "cpu")
    assert stage.refusals["late"].code == "InsufficientMemory"
    assert "Cards on other nodes were considered" in stage.refusals["late"].detail
    stage.end("far")
    await stage.settle()
    assert stage.legs("late") == {"a": 1}


async def test_cards_stay_booked_until_the_server_has_gone_too():
    stage = await RemoteStage(a=1, cpu=0).lead()
    await placed(stage, "far", anywhere(), "cpu")
    stage.end("far")
    stage.add("next", CARD)
    await stage.settle(victims_end=False)
    assert stage.leaving() == stage.served().keys() != set()
    assert "next" not in stage.bound()
    await stage.settle()
    assert "next" in stage.bound()


async def test_the_quota_counts_every_leg_once():
    stage = await RemoteStage(a=2, b=2, cpu=0).lead()
    stage.set_quota("team", ceiling={"memory": "36000Mi"})
    assert not await placed(stage, "too-many", anywhere(gpus=4))
    assert stage.refusals["too-many"].code == "QuotaExceeded"
    assert await placed(stage, "three", anywhere(11000, gpus=3))
    assert len(stage.served()) == 2
    assert await placed(stage, "the-rest", request(share(3000)))
    assert not await placed(stage, "more", anywhere(1))


async def test_too_few_cards_are_counted():
    stage = await RemoteStage(a=2, b=1).lead()
    assert not await placed(stage, "p", anywhere(gpus=10**6))
    assert "There is room on 3 cards in the whole pool" in stage.refusals["p"].detail


async def test_no_more_nodes_than_the_engine_reaches():
    assert MAX_LEGS == engine.MOST_SERVERS
    stage = await RemoteStage(**{f"n{number}": 1 for number in range(MAX_LEGS + 1)}).lead()
    assert not await placed(stage, "p", anywhere(gpus=MAX_LEGS + 1))
    assert "the most for one pod" in stage.refusals["p"].detail
    assert await placed(stage, "q", anywhere(gpus=MAX_LEGS))


async def test_one_numa_node_means_one_node():
    stage = await RemoteStage(a=1, b=1).lead()
    assert not await placed(stage, "p", anywhere(gpus=2, cards=CardFilter(same_numa_node=True)))


@pytest.mark.parametrize(
    ("taint", "tolerations", "lends"),
    [
        ("nvidia.com/gpu", [], True),
        ("team", [], False),
        ("team", [{"key": "team", "operator": "Exists"}], True),
    ],
)
async def test_a_taint_keeps_a_node_from_lending(taint, tolerations, lends):
    stage = await RemoteStage(a=1, cpu=0).lead()
    change_node(stage, "a", spec={"taints": [{"key": taint, "effect": "NoSchedule"}]})
    assert bool(await placed(stage, "p", anywhere(), "cpu", tolerations=tolerations)) == lends
    if not lends:
        assert "Not lending, for a taint, a cordon or lack of CPU: a" in stage.refusals["p"].detail
        change_node(stage, "a", spec={"taints": []})
        await stage.settle()
        assert stage.legs("p") == {"a": 1}


async def test_it_does_not_go_where_the_kubelet_would_reject_it():
    stage = await RemoteStage(a=1, once_had_cards=0).lead()
    allocatable = stage.nodes["a"]["status"]["allocatable"] | {"gpupool.io/vgpu": "0"}
    change_node(stage, "once_had_cards", status={"allocatable": allocatable})
    assert not await placed(stage, "p", anywhere(), "once_had_cards")
    assert "once_had_cards (it offers no shares)" in stage.refusals["p"].detail


async def test_with_the_engine_off_or_no_tunnel_cards_are_local():
    off, on = await Stage(a=1, cpu=0).lead(), await RemoteStage(a=1, cpu=0).lead()
    assert not await placed(off, "p", anywhere(), "cpu")
    assert not await placed(on, "p", request(share(1000), remote=True), "cpu")


async def test_a_gang_starts_on_remote_cards_together_or_not_at_all():
    stage = await RemoteStage(a=1, b=1, cpu=0).lead()
    for size in (3, 2):
        stage.pinned |= {f"g{size}-{number}": "cpu" for number in range(size)}
        stage.add_gang(f"g{size}", size, anywhere(), nodeSelector={"kubernetes.io/hostname": "cpu"})
        await stage.settle()
    assert sorted(stage.served().values()) == ["g2-0", "g2-1"]


async def test_a_preemptor_evicts_the_tenant_and_never_its_server():
    stage = await RemoteStage(a=1, b=1, cpu=0).lead()
    await placed(stage, "far", anywhere(gpus=2), "cpu")
    assert await placed(stage, "urgent", CARD, **HIGH)
    assert (stage.evicted, stage.served()) == (["far"], {})


async def test_a_remote_pod_preempts_on_several_nodes():
    stage = await RemoteStage(a=1, b=2, cpu=0).lead()
    for name, priority in (("low-0", 0), ("low-1", 0), ("equal", 100)):
        await placed(stage, name, CARD, priority=priority)
    assert not await placed(stage, "three", anywhere(gpus=3), "cpu", **HIGH)
    assert not stage.evicted
    assert await placed(stage, "two", anywhere(gpus=2), "cpu", **HIGH)
    assert sorted(stage.evicted) == ["low-0", "low-1"]


async def test_a_guarantee_is_taken_back_from_a_node_with_no_card():
    stage = await RemoteStage(a=1, cpu=0).lead()
    stage.set_quota("owner", guarantee={"cards": 1})
    await placed(stage, "borrower", CARD)
    assert await placed(stage, "p", anywhere(), "cpu", namespace="owner")
    assert ("borrower", "Reclaimed") in stage.events
