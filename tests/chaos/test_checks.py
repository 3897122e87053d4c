"""Each check passes a sound scene, and fails it once one thing is wrong."""

import ast
import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.chaos import faults, nodes, workloads
from tests.chaos.checks import ending, growth, overbooking
from tests.chaos.checks.facts import Ask, Card, Container, Look

CARD = Card(0, "GPU-a", minor=1, usable_mib=10000)
ON_CARD = frozenset([CARD.minor])
SLICE = frozenset(["nvidia-cap30", "nvidia-cap31"])


def share(name, mib, compute=0, kind="share"):
    ask, limits = Ask(kind, mib=mib, compute=compute), {CARD.uuid: (mib, compute or 100)}
    return Container(name, 1, name, name, "main", ask, ON_CARD, limits=limits, elastic=kind == "elastic")


def whole(name, **fields):
    return replace(Container(name, 1, name, name, "main", Ask("whole"), ON_CARD), **fields)


def instance(name, capabilities=SLICE):
    return whole(name, ask=Ask("mig"), capabilities=capabilities)


def look(*containers, **held_mib):
    card = replace(CARD, used_mib=sum(held_mib.values()), processes=dict(enumerate(held_mib.values())))
    return Look("node1", [card], list(containers), dict(enumerate(held_mib)))


def pod(name, mib=None, *, kind="native", gib=1, phase="Running", pods=1, **grant):
    made = workloads.Workload(name, kind, gib, pods=pods).manifest()["spec"]["template"]
    made["metadata"] |= {"name": name, "uid": name}
    if mib is not None:
        cards = [{"uuid": CARD.uuid, "memory_mib": mib, "compute_percent": None}]
        part = {"node": "node1", "containers": [{"role": "app", "whole": kind == "whole", "cards": cards}]}
        grant = {"node": "node3", "containers": [], "legs": [part]} if kind == "remote" else part | grant
        made["metadata"]["annotations"]["gpupool.io/grant"] = json.dumps(grant)
        made["spec"]["nodeName"] = "node1"
    return made | {"status": {"phase": phase}}


def server(tenant, mib):
    made = pod("server", mib, serves={"name": tenant, "uid": tenant})
    made["metadata"]["labels"] = {ending.SERVES: tenant}
    return made


def details(findings):
    return " | ".join(f"{each.check}: {each.detail}" for each in findings)


@pytest.mark.parametrize(
    "scene",
    [
        look(share("a", 6000, 60), share("b", 4000, 40), a=6000, b=4000),
        look(share("a", 1000), share("b", 1000)),
        look(share("a", 4000), share("b", 6000, kind="elastic"), share("c", 6000, kind="elastic")),
        look(whole("a"), a=10000),
        look(instance("a"), instance("b", frozenset(["nvidia-cap39", "nvidia-cap40"]))),
    ],
)
def test_a_full_card_is_not_overbooked(scene):
    assert not list(overbooking.in_containers(scene))


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        (look(share("a", 6000), share("b", 4001)), "overbooked: containers hold 10001 of 10000 MiB"),
        (look(share("a", 1, 60), share("b", 1, 41)), "101% of its compute"),
        (look(whole("a"), share("b", 1)), "a whole card is shared"),
        (look(whole("a"), whole("b")), "a whole card is shared"),
        (look(instance("a"), instance("b")), "held by a/main, b/main"),
        (look(share("a", 4001), share("b", 6000, kind="elastic")), "10001 of 10000"),
        (look(*(share(name, 7000, kind="elastic") for name in "abc")), "10500 of 10000"),
        (look(share("a", 1000), a=1002), "holds 1002 MiB under a limit of 1000"),
        (look(share("a", 1000), stranger=300), "leaked: 300 MiB are held from stranger"),
        (look(replace(share("a", 1000), limits=None)), "has 1 cards with the limits None"),
        (look(replace(share("a", 1000), ask=Ask(mib=500))), "has 1000 MiB"),
        (look(replace(share("a", 1000), ask=Ask(mib=1000, compute=30))), "and 100% of card 0"),
        (look(replace(share("a", 1000), minors=frozenset([1, 2]))), "has 2 cards"),
        (look(whole("a", limits={CARD.uuid: (1, 1)})), "has 1 with the limits"),
    ],
)
def test_containers_that_hold_too_much_are_found(scene, words):
    assert words in details(overbooking.in_containers(scene))


@pytest.mark.parametrize(
    ("command", "has_root", "counts"),
    [("tenant", True, True), ("tenant", False, False), ("runc:[2:INIT]", True, False)],
)
def test_a_container_counts_from_its_programs_start_to_its_end(tmp_path, command, has_root, counts):
    (tmp_path / "comm").write_text(f"{command}\n")
    if has_root:
        (tmp_path / "root").symlink_to("/")
    assert nodes.runs(tmp_path) == counts


def test_a_departed_pods_container_counts_for_what_it_still_holds():
    containers = share("old", 8000), share("new", 8000)
    assert not list(overbooking.in_containers(look(*containers, old=2000), {"old"}))
    assert "10500 of" in details(overbooking.in_containers(look(*containers, old=2500), {"old"}))


def test_an_elastic_share_may_start_beside_a_departed_pod_and_counts_for_what_it_takes():
    def found(elastic_mib, **held):
        containers = share("old", 8000), share("kept", 1000), share("new", elastic_mib, kind="elastic")
        return details(overbooking.in_containers(look(*containers, old=8000, **held), {"old"}))

    assert not found(2000)
    assert "11000 of" in found(2000, new=2000)
    assert "10500 of" in found(9500)


def test_what_elastic_shares_hold_at_once_is_not_divided_by_the_ratio():
    containers = share("kept", 4000), share("a", 6000, kind="elastic"), share("b", 6000, kind="elastic")
    assert not list(overbooking.in_containers(look(*containers, a=6000)))
    assert "12000 of" in details(overbooking.in_containers(look(*containers, a=4000, b=4000)))


@pytest.mark.parametrize(
    ("pods", "words"),
    [
        ([pod("a", 6000), pod("b", 4000), pod("c", 9000, phase="Succeeded"), pod("d")], ""),
        ([pod("a", 6000, kind="remote"), server("a", 6000), pod("b", 4000)], ""),
        ([pod("a", 6000), pod("b", 4001)], "10001 of"),
        ([pod("a", 6000, kind="remote"), pod("b", 4001)], "10001 of"),
        ([server("gone", 6000), pod("b", 4001)], "10001 of"),
        ([pod("a", 1, kind="whole"), pod("b", 1)], "a whole card is shared"),
    ],
)
def test_grants_are_added_up(pods, words):
    found = details(overbooking.in_grants(pods, {CARD.uuid: CARD.usable_mib}))
    assert words in found
    assert bool(words) == bool(found)


@pytest.mark.parametrize(
    ("other", "replicas", "words"),
    [
        (pod("b", gib=4), {"a": 1}, ""),
        (pod("b", kind="whole"), {}, ""),
        (pod("b", kind="multi-card"), {}, ""),
        (pod("b", kind="gang", pods=2), {}, ""),
        (pod("b", gib=3), {}, "stuck: fits, and is not placed"),
        (pod("b", kind="mig"), {}, "stuck: fits, and is not placed"),
        (pod("b", 1000), {}, "stuck: is bound to node1 and does not run"),
        (pod("b", gib=4), {"a": 2}, "stuck: has 1 of 2 pods"),
    ],
)
def test_a_pod_that_fits_must_run(other, replicas, words):
    scene = [pod("a", 6000), other], replicas, [look(share("a", 6000))], {("a", "main"), ("b", "main")}
    found = details(ending.not_running(*scene, instance_count=1))
    assert words in found
    assert bool(words) == bool(found)


def test_whatever_outlives_its_workload_has_leaked():
    assert not list(ending.leftovers([], look(), []))
    assert "is still on node1" in details(ending.leftovers([pod("a", 1)], look(), []))
    assert "still has a card" in details(ending.leftovers([], look(whole("a")), []))
    assert "300 MiB are still in use" in details(ending.leftovers([], look(a=300), []))
    assert "tenant folder" in details(ending.leftovers([], look(), ["uid"]))
    assert not list(ending.idle_servers([pod("a", 1), server("a", 1)]))
    assert "tenant has ended" in details(ending.idle_servers([pod("a", 1, phase="Failed"), server("a", 1)]))


def samples(role, mib_at, working=True, descriptors=20):
    return [growth.Sample(role, role, role, working, n, mib_at(n), descriptors) for n in range(0, 1000, 10)]


def test_descriptors_must_return_to_their_number():
    before = samples("agent", float)
    assert not list(ending.open_descriptors(before, samples("agent", float, descriptors=22)))
    assert "has 30 descriptors" in details(
        ending.open_descriptors(before, samples("agent", float, descriptors=30))
    )
    assert "has 40 connections" in details(
        ending.open_descriptors(before, [replace(before[0], connections=40)])
    )


def test_growth_is_told_from_warming_up():
    def judged(*series):
        return details(growth.growing(list(growth.trends(each for one in series for each in one)), 2000))

    steady = samples("controller", lambda pods: 60 + min(pods, 100) / 5)
    assert not judged(steady, samples("agent", lambda _: 50))
    assert "growth: went from" in judged(steady, samples("agent", lambda pods: 50 + pods * 8 / 1024))
    assert "none lived long enough" in judged(steady, samples("agent", lambda _: 50, working=False))


def test_the_plan_follows_from_the_seed_and_begins_with_every_kind():
    cards = {"node1": 5, "node2": 4, "node3": 0}
    assert faults.plan(1, 200, cards) == faults.plan(1, 200, cards) != faults.plan(2, 200, cards)
    assert {each.kind for each in faults.plan(3, len(faults.KINDS), cards)} == set(faults.KINDS)


def test_the_run_takes_nothing_from_gpupool_but_the_sandbox():
    trees = [ast.parse(path.read_text()) for path in Path(__file__).parent.rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    parts = {".".join(name.split(".")[:2]) for name in imported if name.startswith("gpupool")}
    assert parts == {"gpupool.sandbox", "gpupool.errors"}
