"""MIG instances in `status`, `top` and the portal's sums."""

from gpupool.kube.gpu_nodes import GpuNodeStatus
from gpupool.overview.join import join_node, whole_report
from gpupool.overview.pods import BoundPod
from gpupool.overview.report import Owner
from gpupool.overview.table import show
from gpupool.overview.totals import totals_of
from gpupool.portal.answers.holdings import Holding
from gpupool.top.frame import whole_frame
from gpupool.top.selection import Selection
from tests.scheduling.test_instances_and_pools import instances
from tests.support.builders import container_grant


def report(**fields):
    held = (container_grant("a-0", 40448, 100, whole=True),)
    pod = BoundPod(
        uid="u",
        namespace="ml",
        name="p",
        node="a",
        owner=Owner("Pod", "p"),
        granted=held,
        current=held,
        problem=None,
    )
    cards = instances("a", "3g.40gb", "1g.10gb", "3g.40gb", **fields)
    status = GpuNodeStatus(ready=True, cards=cards[::-1])
    return whole_report([join_node("a", status, [pod], None, alive=True)], [])


def shown(capsys, **fields):
    show(report(**fields))
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_status_names_each_instance(capsys):
    lines = shown(capsys)
    assert lines[1:4] == [
        "a card 0 instance 0 MIG 3g.40gb 39.5 GiB of 39.5 GiB 100% [##########]",
        "ml/p (main) 39.5 GiB 100% MIG instance",
        "a card 0 instance 1 MIG 1g.10gb 0 of 9.7 GiB 0% [..........]",
    ]
    assert lines[-1].startswith("3 MIG instances, 2 free; 1 tenant")


def test_instances_that_are_to_go_are_not_free(capsys):
    *_, summary, note = shown(capsys, reshaping=True)
    assert "0 free" in summary
    assert "new MIG layout" in note
    first, *rest = whole_frame(report(reshaping=True), Selection(text="1g.10gb"), None)
    assert first.plain == "3 MIG instances, 0 free; 1 tenant; 3 reshaping"
    assert [line.plain.split("  ")[0] for line in rest if "card 0" in line.plain] == ["a card 0 instance 1"]


def test_a_fault_of_the_card_is_told_once(capsys):
    lines = shown(capsys, healthy=False, unhealthy_reason="Xid 79")
    assert [line for line in lines if "Xid" in line] == ["a card 0 is out of service: Xid 79"]


def test_sums_count_an_instance_as_its_part_of_the_card():
    cards, holding = report().cards, Holding()
    holding.add(cards[0], cards[0].tenants[0])
    assert (round(holding.cards, 2), holding.compute_percent) == (0.5, 50)
    assert round(totals_of(cards).booked_compute_percent) == 44
