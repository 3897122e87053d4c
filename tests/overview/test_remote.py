"""Remote use shows on the card's node, under the tenant's name."""

from datetime import timedelta

import msgspec
import pytest

from gpupool.admission import AdmissionSettings
from gpupool.controller.remote.server_pods import server_for
from gpupool.doctor.facts import Cluster
from gpupool.doctor.remote import remote_tenants
from gpupool.doctor.rules.cluster import judge_cluster
from gpupool.model.grant import Grant
from gpupool.model.names import TUNNEL_CONTAINER
from gpupool.overview.pods import OwnedPod
from gpupool.overview.report import Owner
from gpupool.overview.table import show
from tests.overview.test_status import NOW, report
from tests.support.builders import grant, pod_json

LEG = grant("a-0", 4096, 30)
PULLING = {"waiting": {"reason": "ImagePullBackOff", "message": "not found"}}


def pods(*, ready=True, phase="Running", server_state=None):
    status = {"phase": phase, "initContainerStatuses": [{"name": TUNNEL_CONTAINER, "ready": ready}]}
    tenant = pod_json("p", granted=Grant(node="cpu", containers=(), legs=(LEG,)), status=status)
    tenant["status"]["startTime"] = NOW.isoformat()
    tenant["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "controller": True}]
    server = server_for(tenant, LEG, AdmissionSettings())
    server["metadata"]["uid"] = "uid-server"
    server["status"] = {
        "phase": "Running",
        "containerStatuses": [{"name": "main", "state": server_state or {}}],
    }
    return [msgspec.convert(each, OwnedPod) for each in (tenant, server)]


@pytest.mark.parametrize(
    ("present", "link", "has_server"),
    [((0,), "connected", False), ((0, 1), "connected", True), ((1,), None, True)],
)
def test_a_leg_is_listed_once_whichever_of_its_pods_exist(present, link, has_server):
    shown = report(*(pods()[each] for each in present))
    (card,) = shown.cards
    (tenant,) = card.tenants
    assert (tenant.pod, tenant.container, tenant.owner) == ("p", "main", Owner("Job", "train"))
    assert (tenant.remote.pod_node, tenant.remote.link, bool(tenant.remote.server_pod)) == (
        "cpu",
        link,
        has_server,
    )
    assert (card.booked_memory_mib, shown.notes) == (4096, [])


def test_the_table_says_when_the_link_is_lost(capsys):
    show(report(*pods(ready=False)))
    assert "team/p (main)  remote from cpu, unreachable" in capsys.readouterr().out


STARTING = {"ready": False, "phase": "Pending"}


@pytest.mark.parametrize(
    ("found", "alive", "minutes", "expected", "evidence"),
    [
        (pods(), {"a"}, 0, "in-use", "pod team/p on cpu has 1 card of a"),
        (pods(**STARTING), {"a"}, 1, "in-use", "team/p"),
        (pods(**STARTING)[:1], {"a"}, 6, "unreachable", "there is no server pod"),
        (pods(**STARTING, server_state=PULLING), {"a"}, 1, "unreachable", "ImagePullBackOff: not found"),
        (pods(ready=False), set(), 1, "unreachable", "the node may be lost"),
        (pods(ready=False), {"a"}, 1, "unreachable", "suspect the network"),
    ],
)
def test_the_doctor_names_the_tenant_and_the_cause(found, alive, minutes, expected, evidence):
    tenants = remote_tenants(found, alive, NOW + timedelta(minutes=minutes))
    (finding,) = judge_cluster(Cluster(remote_tenants=tenants))
    assert finding.id == f"remote-cards-{expected}"
    assert evidence in " ".join(finding.evidence)
