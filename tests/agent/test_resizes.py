from types import SimpleNamespace

import msgspec
import pytest

from gpupool.agent import enforcer
from gpupool.agent.accounting.census import Holder
from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.hardware.nvml import Reading
from gpupool.agent.resizes import SETTLE_S, Resizes
from gpupool.agent.settings import AgentSettings
from gpupool.errors import GpupoolError
from gpupool.model import stored
from gpupool.model.enforcement import ResizeAnswer
from gpupool.model.grant import Grant
from gpupool.model.names import RESIZING_ANNOTATION
from gpupool.model.proposal import Proposal
from tests.agent.nodes import UID, tenant
from tests.support.builders import Clock, container_grant, pod

CARD = "GPU-00000000-0000-0000-0000-000000000000"
KEY = (UID, "main")
NO_SUCH_PID = 2**22 + 1


def sized(memory_mib, compute=30):
    return Grant(node="a", containers=(container_grant(CARD, memory_mib, compute),))


class Node:
    """One container with 4000 MiB, and the steps of the agent's look that concern its size."""

    def __init__(self, folder):
        self.folder, self.clock, self.pods, self.driver_limits = folder, Clock(), {}, []
        driver = SimpleNamespace(limit_cgroup=self._limit_cgroup)
        self.machine = SimpleNamespace(readings={}, driver=driver)
        TenantStore(folder).add(tenant(sized(4000).containers[0]))
        self.annotate(sized(4000))
        self.start_agent()

    def _limit_cgroup(self, _cgroup, shares):
        self.driver_limits.append(shares[0].memory_mib)
        return True

    def start_agent(self):
        self.store = TenantStore(self.folder)
        self.enforcer = enforcer.Enforcer(AgentSettings(), self.machine, self.store, self.pods)
        self.resizes = Resizes(self.machine, self.store, self.pods, self.clock)

    def annotate(self, granted, proposed=None, proposal_id="one"):
        self.pods[UID] = pod("p", uid=UID, granted=granted)
        if proposed:
            text = stored.encode(Proposal.of_grant(proposed, proposal_id))
            self.pods[UID].metadata.annotations[RESIZING_ANNOTATION] = text

    async def look(self, used_mib, after_s=0, key=KEY):
        self.clock.now += after_s
        memory = {NO_SUCH_PID: used_mib} if used_mib != 0 else {}
        self.machine.readings = {CARD: Reading(None, memory, lists_processes=True)}
        holders = {CARD: [Holder(pid, mib, UID, key) for pid, mib in memory.items()]}
        delivery = SimpleNamespace(driver_version="550.1", library_dirs=("/lib",))
        self.enforcer.follow_tenants(delivery, self.resizes.review(holders, self.clock()), {})
        self.resizes.note_limits_in_force(self.enforcer.has_current_limits)
        return self.resizes.with_answers(await self.enforcer.enforce(holders))[0].resize

    @property
    def limit(self):
        text = self.folder.joinpath("tenants", *KEY, "limits/limits").read_text()
        return tuple(map(int, text.partition(CARD)[2].split()[:2]))


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


async def test_a_larger_size_is_given_only_once_committed_and_outlives_the_agent(node):
    node.annotate(sized(4000), sized(6000, 50))
    assert await node.look(1000) is None
    assert (await node.look(1000)).agreed
    assert node.limit == (4000, 30)
    node.annotate(sized(6000, 50))
    assert await node.look(1000) is None
    assert node.limit == (6000, 50)
    assert [each.grant for each in TenantStore(node.folder)] == list(sized(6000, 50).containers)


async def test_a_smaller_limit_is_in_force_for_a_while_before_it_is_agreed_to(node):
    node.annotate(sized(4000), sized(2000, 10))
    assert await node.look(1000) is None
    assert node.limit == (2000, 30)
    assert node.resizes.next_answer_in_s() == pytest.approx(SETTLE_S)
    assert await node.look(1000, SETTLE_S / 2) is None
    assert await node.look(2000, SETTLE_S) == ResizeAnswer(proposal="one", agreed=True)
    node.start_agent()
    await node.look(2000)
    assert node.limit == (2000, 30)
    node.annotate(sized(4000))
    await node.look(2000)
    assert node.limit == (4000, 30)


@pytest.mark.parametrize(("used_mib", "key"), [(2001, KEY), (2001, None), (None, KEY)])
async def test_what_holds_more_or_may_do_so_is_refused_with_its_limit_untouched(node, used_mib, key):
    node.annotate(sized(4000), sized(2000))
    answer = await node.look(used_mib, key=key)
    assert answer == ResizeAnswer(proposal="one", agreed=False, uuid=CARD, used_mib=used_mib)
    assert node.limit == (4000, 30)


async def test_an_allocation_that_slips_in_before_the_smaller_limit_refuses_that_proposal_alone(node):
    node.annotate(sized(4000), sized(2000))
    await node.look(1000)
    assert not (await node.look(3000, SETTLE_S)).agreed
    assert not (await node.look(1000, SETTLE_S)).agreed
    assert node.limit == (4000, 30)
    node.annotate(sized(4000), sized(2000), "two")
    assert await node.look(1000) is None
    assert await node.look(1000, SETTLE_S) == ResizeAnswer(proposal="two", agreed=True)


async def test_a_limit_that_cannot_be_written_is_not_agreed_to(node, monkeypatch):
    def fail(*_):
        raise GpupoolError("disk full")

    monkeypatch.setattr(enforcer, "write_limits", fail)
    node.annotate(sized(4000), sized(2000))
    assert [await node.look(1000, SETTLE_S) for _ in range(3)] == [None] * 3


async def test_the_drivers_limit_follows_even_while_the_container_has_no_gpu_process(node, monkeypatch):
    monkeypatch.setattr(enforcer, "unified_cgroup", lambda *_: node.folder)
    await node.look(1000)
    await node.look(1000)
    node.annotate(sized(6000))
    await node.look(0)
    assert node.driver_limits == [4000, 6000]


async def test_a_proposal_for_a_sibling_gets_no_answer_here(node):
    both = (*sized(4000).containers, container_grant(CARD, 100, name="side"))
    node.annotate(sized(4000), msgspec.structs.replace(sized(4000), containers=both))
    assert [await node.look(1000, SETTLE_S) for _ in range(2)] == [None] * 2


async def test_a_container_that_was_served_as_reserved_stays_so(node):
    """An earlier agent served it, so its shim takes no turns."""
    elastic = msgspec.structs.replace(sized(5000).containers[0], elastic=True)
    node.annotate(Grant(node="a", containers=(elastic,)))
    await node.look(1000)
    assert [each.grant for each in node.store] == list(sized(5000).containers)


async def test_a_shrink_counts_what_is_parked(node):
    node.resizes = Resizes(node.machine, node.store, node.pods, node.clock, parked_mib=lambda _: 3000)
    node.annotate(sized(4000), sized(2000))
    assert await node.look(0) == ResizeAnswer(proposal="one", agreed=False, uuid=CARD, used_mib=3000)
