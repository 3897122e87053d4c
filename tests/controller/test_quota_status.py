"""What the controller tells of a quota."""

from gpupool.controller import metrics
from gpupool.controller.quota_status import statuses
from tests.controller.scenes import HALF, full
from tests.controller.test_placing import samples


async def test_a_quotas_status_and_metrics():
    stage = await full(a=2)
    stage.set_quota("team", guarantee={"cards": 1.5}, ceiling={"memory": "20Gi"})
    stage.set_quota("other", guarantee={"cards": 1})
    stage.set_quota("third", model="H100", ceiling={"cards": 1})
    stage.add("more", HALF)
    await stage.settle()
    team, other, third = (status for _, status in statuses(stage.term.pool, list(stage.quotas.values())))
    assert (team.used.memory, team.borrowed.cards, team.pending_pods) == ("32000Mi", 0.5, 1)
    assert team.message.startswith("Over the ceiling in memory")
    assert other.message == "Guarantees add up to 2.5 cards, and the pool has 2 cards."
    assert third.message == "No card of the pool is of the model H100."
    with metrics.leading(stage.term.pool, stage.term.waiting):
        series = await samples()
    assert series["gpupool_quota_cards", "guarantee", "", "team", "gpus"] == 1.5
    assert series["gpupool_quota_memory_bytes", "used", "", "team", "gpus"] == 32000 * 2**20
    assert series["gpupool_pending_pods", "team", "QuotaExceeded"] == 1
