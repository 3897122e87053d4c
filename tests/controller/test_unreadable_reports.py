"""What one node's agent writes must not stop the pool, even if only the API server's schema accepts it."""

import asyncio
import json

import msgspec
import pytest

from gpupool.bringup.state import objects as bringup
from gpupool.kube.gpu_nodes import GpuNode, StagedGpuNode
from gpupool.kube.leases import Lease
from gpupool.kube.pods import Pod
from gpupool.kube.watch import Watch, list_all
from gpupool.picture.agents import AgentLiveness

CARD = {"uuid": "u", "index": 0, "model": "T4", "memoryMiB": 1000}
GUEST = {"namespace": "n", "pod": "p", "podUID": "u", "container": "c", "memoryMiB": 5}
SOUND = {"ready": True, "cards": [CARD]}
UNREADABLE = {
    "a later release's severity": {"findings": [{"id": "x", "severity": "dire", "evidence": [], "fix": ""}]},
    "a guest with no name": {"cards": [CARD | {"guests": [{}]}]},
    "a guest that gives compute": {"cards": [CARD | {"guests": [GUEST | {"computePercent": -1}]}]},
    "endless links": {"cards": [CARD | {"links": ["X", "NV" + "9" * 5000]}]},
}


def named(name, **fields):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": "1"}, **fields}


class Api:
    def __init__(self, listed, modified=()):
        self._listed, self._modified, self.drained = listed, modified, asyncio.Event()

    async def get(self, _path, kind, _query):
        return msgspec.json.decode(json.dumps({"items": self._listed}), type=kind)

    async def lines(self, *_):
        for each in self._modified:
            yield json.dumps({"type": "MODIFIED", "object": each}).encode()
        self.drained.set()
        await asyncio.Future()


async def watched(api, kind):
    """The last that a watch says of each."""
    seen = {}
    watch = Watch(api, "/", kind, changed=lambda each: seen.update({each.metadata.name: each}), removed=id)
    running = asyncio.create_task(watch.run())
    try:
        await asyncio.wait_for(api.drained.wait(), 30)
    finally:
        running.cancel()
    return seen


@pytest.mark.parametrize("kind", [GpuNode, StagedGpuNode])
@pytest.mark.parametrize("damage", UNREADABLE.values(), ids=UNREADABLE)
async def test_a_node_whose_report_cannot_be_read_has_no_cards_and_says_why(kind, damage):
    first = [named("a", status=SOUND | damage), named("b", status=SOUND), named("c", status={})]
    seen = await watched(Api(first, [named("b", status=SOUND | damage), named("c", status=SOUND)]), kind)
    for status in (seen["a"].status, seen["b"].status):
        assert (status.ready, status.cards, type(status)) == (False, (), type(kind().status))
        assert "cannot read its report" in status.message
        assert "$.status." in status.message
    assert len(seen["c"].status.cards) == 1


async def test_the_reconciler_sees_the_other_nodes():
    api = Api([named("a", status={"conditions": [{}]}), named("b", status=SOUND)])
    assert [each.status.ready for each in (await watched(api, bringup.GpuNode)).values()] == [False, True]


async def test_a_lease_that_cannot_be_read_is_held_by_nobody():
    def lease(name, year):
        spec = {"holderIdentity": name, "leaseDurationSeconds": 10, "renewTime": f"{year}-01-01T00:00:00Z"}
        return named(name, spec=spec)

    agents = AgentLiveness(lambda _: None)
    for each in (await list_all(Api([lease("a", "0000"), lease("b", "9000")]), "/", Lease))[0]:
        agents.changed(each)
    assert agents.alive() == {"b"}


async def test_no_pod_is_passed_over_since_it_may_hold_a_card():
    with pytest.raises(msgspec.ValidationError):
        await list_all(Api([named("a", spec={"priority": "high"})]), "/", Pod)
