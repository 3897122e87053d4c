from datetime import UTC, datetime, timedelta

import pytest

from gpupool.controller.placing.pool import Pool
from gpupool.controller.settings import ControllerSettings
from gpupool.kube.leases import AGENT_LEASE_LABELS, Lease, LeaseSpec
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Condition, Pod, PodSpec, PodStatus
from gpupool.picture.agents import AgentLiveness
from tests.support.builders import Clock


def lease(age_s):
    return Lease(Metadata(name="a"), LeaseSpec("a", 8, datetime.now(UTC) - timedelta(seconds=age_s)))


def test_an_agent_is_alive_until_its_lease_runs_out_on_our_clock():
    clock, fresh = Clock(), lease(0)
    agents = AgentLiveness(lambda _: None, clock)
    agents.changed(fresh)
    clock.now += 7
    agents.changed(fresh)
    assert agents.is_alive("a")
    clock.now += 2
    assert not agents.is_alive("a")


def test_a_node_whose_clock_is_behind_counts_from_its_first_renewal():
    revivals = []
    agents = AgentLiveness(lambda _: revivals.append(1), Clock())
    agents.changed(lease(3600))
    assert not agents.is_alive("a")
    revivals.clear()
    agents.changed(lease(3598))
    agents.changed(lease(3596))
    assert agents.is_alive("a")
    assert revivals == [1]


@pytest.mark.parametrize(
    ("namespace", "labels", "closes"),
    [
        ("gpupool-system", AGENT_LEASE_LABELS, True),
        ("team", AGENT_LEASE_LABELS, False),
        ("gpupool-system", {}, False),
    ],
)
def test_a_node_closes_when_its_agents_pod_stops_being_ready_until_the_next_renewal(
    namespace, labels, closes
):
    def report(ready):
        status = PodStatus("Running", (Condition("Ready", status=str(ready)),))
        pool.pod_changed(
            Pod(Metadata(name="x", namespace=namespace, uid="x", labels=labels), PodSpec("a"), status)
        )

    pool, last = Pool(ControllerSettings(), Clock()), lease(1)
    pool.agents.changed(last)
    report(ready=True)
    report(ready=False)
    pool.agents.changed(last)
    assert bool(pool.closed_reason("a")) == closes
    pool.agents.changed(lease(0))
    report(ready=False)  # its next probe is yet to come
    assert not pool.closed_reason("a")
