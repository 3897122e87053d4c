"""The samples that scrapes of a scripted pool would have left."""

from collections import defaultdict
from dataclasses import dataclass

from gpupool.model.enforcement import ElasticState
from gpupool.model.sizes import MIB

END = 1_699_999_200  # on the hour, so that samples fall on the edges of buckets
CARD_MIB = 16384


def at(hours):
    """Hours count from a day before END."""
    return END + (hours - 24) * 3600


@dataclass
class Tenant:
    """A figure of use may be a function of the hour. None is unknown."""

    namespace: str
    hours: tuple = (0, 24)
    memory_mib: int = 8192
    compute: float | None = 0.5
    memory_used_mib: object = 2048
    compute_used: object = 0.1
    refused: object = 0
    throttled_s: object = 0
    pod: str = "web-1"
    workload: str = "Deployment/web"
    dialect: str = "native"
    mode: str = "shared"
    # Of an elastic share: a function of the hour that gives its state, and whether it holds the card.
    standing: object = None

    def figures(self, hour):
        def now(figure, unit=1):
            figure = figure(hour) if callable(figure) else figure
            return None if figure is None else figure * unit

        state, holding = self.standing(hour) if self.standing else (None, None)
        return {
            **{f"state {each}": int(each == state) for each in ElasticState if state},
            "holding": holding,
            "info": 1,
            "card_ratio": max(self.memory_mib / CARD_MIB, self.compute or 0),
            "memory_granted_bytes": self.memory_mib * MIB,
            "compute_granted_ratio": self.compute,
            "memory_used_bytes": now(self.memory_used_mib, MIB),
            "compute_used_ratio": now(self.compute_used),
            "refused_allocations_total": now(self.refused),
            "throttled_seconds_total": now(self.throttled_s),
        }


def scrapes(node, *tenants, hours=(0, 24), every_s=120, gpu=0, model="T4", honor_labels=True, **target):
    """Of one card, by one target."""
    card = {"node": node, "uuid": f"GPU-{node}-{gpu}", "gpu": gpu, "model": model, "instance": node} | target
    agents = {} if honor_labels else {"namespace": "gpupool-system", "pod": "agent", "container": "agent"}
    times = range(round(at(hours[0])), round(at(hours[1])) + 1, every_s)
    yield "gpupool_card_healthy", card | agents, [(time, 1) for time in times]
    yield "gpupool_card_memory_total_bytes", card | agents, [(time, CARD_MIB * MIB) for time in times]
    for tenant in tenants:
        points = defaultdict(list)
        for time in (time for time in times if at(tenant.hours[0]) < time <= at(tenant.hours[1])):
            for name, value in tenant.figures((time - at(0)) / 3600).items():
                points[name] += [] if value is None else [(time, value)]
        names = {"namespace": tenant.namespace, "pod": tenant.pod, "container": "main"}
        labels = card | agents | {"exported_" * bool(agents) + key: name for key, name in names.items()}
        kind = {"workload": tenant.workload, "dialect": tenant.dialect, "mode": tenant.mode, "role": "app"}
        for key, own in points.items():
            name, _, state = key.partition(" ")
            more = kind if name == "info" else {"state": state} if state else {}
            yield f"gpupool_container_{name}", labels | more, own
