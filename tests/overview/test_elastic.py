"""Elastic shares and cordons in `status` and `top`."""

import re
from datetime import UTC, datetime

import msgspec
import pytest

from gpupool.kube.gpu_nodes import GpuNode
from gpupool.kube.leases import Lease
from gpupool.model.usage import NodeUsage
from gpupool.overview.cluster import build_report
from gpupool.overview.join import join_node, whole_report
from gpupool.overview.pods import OwnedPod, bound_pod
from gpupool.overview.table import show
from gpupool.top.frame import whole_frame
from gpupool.top.selection import Order, Selection, View
from tests.portal.simulated_pool import teams
from tests.top.pool import HOSTILE

STATES = {"ada": "active", "bo": "parked", "cy": "waiting", "di": "idle", "api": None}


@pytest.fixture
def pool():
    return teams()


def status_of(pool):
    nodes = msgspec.convert(list(pool.nodes.values()), list[GpuNode])
    pods = msgspec.convert(list(pool.pods.values()), list[OwnedPod])
    return build_report(nodes, pods, msgspec.convert(pool.leases(), list[Lease]), datetime.now(UTC))


def measured(pool):
    pods = [
        bound_pod(msgspec.convert(pod, OwnedPod)) for pod in pool.pods.values() if "nodeName" in pod["spec"]
    ]
    node, usage = (
        msgspec.convert(pool.nodes["node1"], GpuNode),
        msgspec.convert(pool.usages["node1"], NodeUsage),
    )
    return whole_report([join_node("node1", node.status, pods, usage, alive="node1" not in pool.silent)], [])


def states(report):
    return {tenant.pod: tenant.state for tenant in report.cards[0].tenants}


def top(pool, **selection):
    return "\n".join(line.plain for line in whole_frame(measured(pool), Selection(**selection), None))


def test_status_tells_reserved_from_elastic(pool, capsys):
    report = status_of(pool)
    card = report.cards[0]
    assert (card.booked_memory_mib, card.booked_compute_percent) == (4000, 30)
    assert (card.elastic_memory_mib, card.elastic_compute_percent) == (24000, 140)
    assert states(report) == STATES
    show(report)
    text = capsys.readouterr().out
    assert re.search(r"3\.9 GiB of 15\.6 GiB +30% +\[###\+{7}\] +\+23\.4 GiB, 140%", text)
    assert re.search(r"card 1 .* cordoned", text)
    assert "3 cards, 1 free, 1 cordoned;" in text
    assert "take turns: 1 active, 1 idle, 1 parked, 1 waiting." in text
    assert "research/cy (main) waits for 7.8 GiB on its card" in text


@pytest.mark.parametrize("read", [status_of, measured])
def test_a_silent_agents_states_are_unknown(pool, read, capsys):
    pool.silent.add("node1")
    assert set(states(read(pool)).values()) == {None}
    show(read(pool))
    text = capsys.readouterr().out
    assert "take turns: 4 unknown." in text
    assert "waits for" not in text


def test_under_an_older_crd_the_states_come_from_the_agent(pool):
    for tenant in pool.nodes["node1"]["status"]["tenants"]:
        tenant.pop("state", None)
    assert states(measured(pool)) == STATES


def test_top_keeps_an_oversubscribed_card_within_its_bar(pool):
    text = top(pool)
    assert re.search(r" 8\.8/27\.3 ######\+{4} +60/170 ######\+{4}  shared 15\.6 GiB \(23\.4 elastic\)", text)
    assert re.search(r"research/cy \(main\) +0\.0/7\.8 \+{5}\.{5} .* waiting, .*and is next", text)
    assert "3 cards, 1 free; 5 tenants; 1 cordoned" in text


def test_top_finds_states_and_does_not_rank_a_released_share_as_idle(pool):
    assert re.findall(r"research/(\w+)", top(pool, text="parked")) == ["bo"]
    assert re.findall(r"node1 card (\d)", top(pool, text="cordoned")) == ["1"]
    assert re.findall(r"/(\w+) \(main", top(pool, view=View.TENANTS, order=Order.IDLE))[:2] == ["ada", "api"]


def test_an_agents_words_stay_text(pool, capsys):
    pool.add_tenant("odd", "node1", 2, (1000, 10), (0, 0), state=HOSTILE, note=HOSTILE)
    show(status_of(pool))
    for text in (capsys.readouterr().out, top(pool)):
        assert text.count("[red]") == 3
        assert "\x1b" not in text
