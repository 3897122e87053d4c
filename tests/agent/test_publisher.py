import asyncio

import msgspec
import pytest

from gpupool.agent.main import Agent
from gpupool.agent.reporting.checkup import Checkup
from gpupool.agent.reporting.publisher import REWRITE_S, Node, Publisher
from gpupool.agent.settings import AgentSettings
from gpupool.kube.client import ApiError
from gpupool.kube.gpu_nodes import GpuNodeStatus
from gpupool.kube.objects import Metadata
from gpupool.model.names import CORDON_ANNOTATION
from tests.doctor.nodes import CASES
from tests.support.builders import Clock, cards

# What the first release's CRD declares.
FIRST_FIELDS = {
    "ready",
    "message",
    "driverVersion",
    "driverDelivery",
    "cardCount",
    "healthyCardCount",
    "models",
    "cards",
    "tenants",
}
FIRST_CARD_FIELDS = {
    "uuid",
    "index",
    "model",
    "memoryMiB",
    "unaccountedMiB",
    "numaNode",
    "healthy",
    "unhealthyReason",
}


class Applied(dict):
    async def apply(self, _path, body):
        self[body["kind"]] = body


async def test_a_node_closes_while_its_agent_gets_no_fresh_look_at_the_cards():
    applied, clock = Applied(), Clock()
    publisher = Publisher(applied, Node(Metadata(name="a")), "gpupool-system", clock)

    async def is_open():
        await publisher.flush()
        assert bool(applied["Lease"]["spec"]["holderIdentity"]) == applied["GpuNode"]["status"].ready
        return applied["GpuNode"]["status"].ready

    publisher.update(GpuNodeStatus(ready=True))
    assert await is_open()
    clock.now += 21
    assert not await is_open()
    publisher.update(GpuNodeStatus(ready=True))
    assert await is_open()


async def test_a_cordon_is_published_and_leaves_the_card_healthy():
    applied, node = Applied(), Node(Metadata(name="a", annotations={CORDON_ANNOTATION: "a-1"}))
    publisher = Publisher(applied, node, "gpupool-system", Clock())
    publisher.update(GpuNodeStatus(ready=True, cards=cards("a", 16000, 16000)))

    async def published():
        await publisher.flush()
        return [(card.healthy, card.cordoned) for card in applied["GpuNode"]["status"].cards]

    assert await published() == [(True, False), (True, True)]
    publisher.update_cordons(Node(Metadata(name="a")))
    assert await published() == [(True, False), (True, False)]


class UnderFirstDefinition(Applied):
    is_upgraded, refusals = False, 0

    async def apply(self, path, body):
        status = msgspec.to_builtins(body).get("status", {})
        new = (
            status.keys() - FIRST_FIELDS
            | {key for card in status.get("cards", ()) for key in card} - FIRST_CARD_FIELDS
        )
        if new and not self.is_upgraded:
            self.refusals += 1
            raise ApiError(
                500, f"failed to create typed patch object: .{min(new)}: field not declared in schema"
            )
        await super().apply(path, body)


async def test_a_node_stays_open_under_the_old_crd_and_says_all_once_that_is_replaced(caplog):
    applied, clock = UnderFirstDefinition(), Clock()
    publisher = Publisher(applied, Node(Metadata(name="a")), "gpupool-system", clock)

    async def published():
        publisher.update(GpuNodeStatus(ready=True, cards=tuple(cards("a", 16000))))
        await publisher.flush()
        assert applied["Lease"]["spec"]["holderIdentity"] == "a"
        return msgspec.to_builtins(applied["GpuNode"]["status"])

    assert await published() == await published()
    assert (await published())["cards"][0]["memoryMiB"] == 16000
    assert (applied.refusals, caplog.text.count("CRD is too old")) == (2, 1)
    applied.is_upgraded = True
    clock.now += REWRITE_S
    assert (await published())["agentVersion"]


@pytest.mark.parametrize(("case", "has_gpu"), [("kernel-upgraded-no-module", True), ("cpu-only", False)])
async def test_a_node_with_no_driver_has_a_gpunode_only_if_it_has_a_gpu(case, has_gpu):
    applied, node, root = Applied(), Node(Metadata(name="a")), CASES / "nodes" / case
    publisher = Publisher(applied, node, "gpupool-system", Clock())
    checkup, stopping = Checkup(root, publisher.update_findings), asyncio.Event()
    agent = Agent(AgentSettings(host_root=str(root), driver_root="/nowhere"), "a", "")
    await checkup._examine()
    stopping.set()
    assert await agent._wait_for_driver(node, publisher, checkup, stopping) is None
    await publisher.flush()
    assert agent.is_ready()
    assert applied.keys() == ({"GpuNode", "Lease"} if has_gpu else set())
    if has_gpu:
        status = applied["GpuNode"]["status"]
        assert (status.ready, applied["Lease"]["spec"]["holderIdentity"]) == (False, "")
        assert "no NVIDIA driver" in status.message
        assert any(each.severity == "error" for each in status.findings)
