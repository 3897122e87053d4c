"""Each node's stage, for the controller's /metrics. Only the leader has a plan to report."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpupool.bringup.planning.plan import Plan


class StageCollector(Collector):
    def __init__(self) -> None:
        self.plan: Plan | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if (plan := self.plan) is None:
            return
        stages = GaugeMetricFamily(
            "gpupool_node_stage", "1 for a GPU node's stage.", labels=["node", "stage"]
        )
        failures = GaugeMetricFamily(
            "gpupool_node_stage_failed",
            "1 for a node whose stage has failed.",
            labels=["node", "stage", "reason"],
        )
        outdated = GaugeMetricFamily(
            "gpupool_node_outdated", "Whether a GPU node awaits an upgrade, or is in one.", labels=["node"]
        )
        for each in plan.gpu_nodes:
            stages.add_metric([each.view.name, each.stage], 1)
            outdated.add_metric([each.view.name], bool(each.outdated or each.record.upgrade))
        for each in (each for each in plan.verdicts if each.standing.failed):
            failures.add_metric([each.view.name, each.stage, each.standing.reason], 1)
        yield from (stages, failures, outdated)
        is_stopped = plan.rollout.reason in ("Stopped", "Held")
        yield GaugeMetricFamily("gpupool_upgrade_stopped", "Whether an upgrade cannot go on.", is_stopped)


STAGES = StageCollector()
