from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from click.testing import CliRunner

from gpupool.cli.main import main
from gpupool.kube.gpu_nodes import GpuNode, GpuNodeStatus
from gpupool.kube.leases import Lease, LeaseSpec
from gpupool.kube.objects import Metadata
from gpupool.model.card import Outsider
from gpupool.model.grant import Grant
from gpupool.model.request import Role
from gpupool.overview.cluster import build_report
from gpupool.overview.pods import OwnedPod
from gpupool.overview.table import show
from tests.support.builders import cards, container_grant, grant, pod_json

NOW = datetime(2026, 1, 1, tzinfo=UTC)
NODE = GpuNode(Metadata(name="a"), GpuNodeStatus(ready=True, cards=cards("a", 16000)))


def pod(name, **fields):
    return msgspec.convert(pod_json(name, **fields), OwnedPod)


def report(*pods, lease_age_s=0):
    lease = Lease(Metadata(name="a"), LeaseSpec("a", 8, NOW - timedelta(seconds=lease_age_s)))
    return build_report([NODE], pods, [lease], NOW)


def test_the_json_has_the_promised_fields():
    card = msgspec.to_builtins(report(pod("p", granted=grant("a-0", 4096, 30))))["cards"][0]
    expected = {"node": "a", "uuid": "a-0", "model": "Tesla T4", "healthy": True, "memory_mib": 16000}
    assert card.items() >= expected.items()
    tenant = {"namespace": "team", "pod": "p", "container": "main", "memory_mib": 4096, "compute_percent": 30}
    assert card["tenants"][0].items() >= tenant.items()


def test_health_is_unknown_while_the_agent_is_silent():
    silent = report(lease_age_s=600)
    assert silent.cards[0].healthy is None
    assert silent.notes == ["a takes no GPU pods: its agent is silent"]


@pytest.mark.parametrize(("state", "listed"), [({"running": {}}, "warm"), ({"terminated": {}}, "main")])
def test_an_init_container_and_its_successor_are_not_both_listed(state, listed):
    containers = (container_grant("a-0", 12000, name="warm", role=Role.INIT), container_grant("a-0", 8000))
    status = {"initContainerStatuses": [{"name": "warm", "state": state}]}
    card = report(pod("p", granted=Grant(node="a", containers=containers), status=status)).cards[0]
    assert [tenant.container for tenant in card.tenants] == [listed]
    assert card.booked_memory_mib == 12000


def test_messages_are_printed_as_text(capsys):
    show(report(pod("p", status={"conditions": [{"type": "PodScheduled", "message": "[/bold] no room"}]})))
    assert "team/p is waiting: [/bold] no room" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "expected"),
    [(None, "no kubeconfig at"), ("{", "cannot use the kubeconfig"), ("", "cannot use")],
)
def test_a_bad_kubeconfig_gets_a_message(tmp_path, content, expected):
    if content is not None:
        (tmp_path / "config").write_text(content)
    result = CliRunner().invoke(main, ["status", "--kubeconfig", str(tmp_path / "config")])
    assert result.exit_code == 1
    assert expected in result.stderr


def test_use_without_a_grant_is_named_with_its_cause(capsys):
    outsiders = (Outsider(cause="host-process", owner="mi\x1b[2Jner", memory_mib=2048),)
    status = GpuNodeStatus(ready=True, cards=cards("a", 16000, unaccounted_mib=2048, outsiders=outsiders))
    found = build_report([GpuNode(Metadata(name="a"), status)], [], None, NOW)
    assert [(use.cause, use.memory_used_mib) for use in found.cards[0].unaccounted] == [
        ("host-process", 2048)
    ]
    show(found)
    printed = capsys.readouterr().out
    assert r"a card 0: 2 GiB is held without a Grant, by mi\x1b[2Jner (host-process)" in printed
    assert "1 card, 0 free" in printed


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (
            "0/3 nodes are available: 1 node(s) had a taint {a: b}, 2 NoFreeCard: asks 1 whole card.",
            "NoFreeCard",
        ),
        ("0/3 nodes are available: 3 Insufficient cpu. preemption: not eligible.", None),
    ],
)
def test_a_pending_pod_has_gpupools_reason_code(message, code):
    waiting = pod("p", status={"conditions": [{"type": "PodScheduled", "message": message}]})
    assert report(waiting).pending[0].code == code


def test_what_a_node_says_of_its_card_cannot_steer_the_terminal(capsys):
    text = "a\x1b[2J\nb"
    broken = msgspec.structs.replace(NODE.status.cards[0], model=text, healthy=False, unhealthy_reason=text)
    show(build_report([GpuNode(NODE.metadata, GpuNodeStatus(ready=True, cards=(broken,)))], [], None, NOW))
    assert capsys.readouterr().out.count(r"a\x1b[2J\nb") == 2
