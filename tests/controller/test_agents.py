from datetime import UTC, datetime, timedelta

from gpupool.kube.leases import Lease, LeaseSpec
from gpupool.kube.objects import Metadata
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
