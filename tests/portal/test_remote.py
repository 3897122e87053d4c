"""A pod with cards on two nodes, whose link is lost."""

import pytest

from gpupool.model import names, stored
from gpupool.model.grant import Grant
from tests.portal.simulated_pool import SimulatedPool
from tests.portal.stand_in import StandIn
from tests.portal.test_access import sign_in


@pytest.fixture
def stand_in():
    pool, legs = SimulatedPool(), []
    for node in ("node1", "node2"):
        pool.add_node(node)
        pool.pods.clear()
        pod = pool.add_tenant("wide", node, 0, (4000, 30), (0, 0))
        legs.append(stored.decode(pod["metadata"]["annotations"][names.GRANT_ANNOTATION], Grant))
    grant = Grant(node="node1", containers=(), legs=tuple(legs))
    pod["metadata"]["annotations"][names.GRANT_ANNOTATION] = stored.encode(grant)
    pod["spec"]["nodeName"] = grant.node
    return StandIn(pool)


async def test_it_counts_as_one_pod_and_stands_out_on_the_first_page(ask, client, portal):
    holding = (await ask("/namespaces/team"))["namespace"]["holding"]
    assert (holding["pods"], holding["memory_mib"]) == (1, 8000)
    assert [card["index"] for card in (await ask("/overview?q=remote"))["cards"]] == [0, 0]
    cookies = (await sign_in(client, portal.password)).cookies
    page = await (await client.get("/", cookies=cookies)).text()
    assert page.count(">unreachable</span>") == 2
