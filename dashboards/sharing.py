"""The panels about quotas, evictions and elastic shares."""

from dashboards.grafana import Column, Json, chart, table
from dashboards.queries import NOTHING, RATE, RATIO, TENANT, Scope

QUOTA = "namespace, quota, model"
FIGURES = {
    "Cards": ("cards", "none"),
    "Memory": ("memory_bytes", "bytes"),
    "Compute": ("compute_ratio", RATIO),
}
SIDES = {"granted": "used", "guaranteed": "guarantee", "ceiling": "ceiling"}


def quota_table(scope: Scope) -> Json:
    columns = []
    for title, (name, unit) in FIGURES.items():
        sides = {side: _quota(scope, name, figure) for side, figure in SIDES.items()}
        sides["borrowed"] = _borrowed(scope, name)
        columns += [Column(f"{title} {side}", query, unit) for side, query in sides.items()]
    return table("Quotas", QUOTA, columns, empty="-")


def quota_charts(scope: Scope) -> list[Json]:
    return [
        chart(
            f"{title} against the quota",
            unit,
            {f"{{{{quota}}}} {side}": _quota(scope, name, figure) for side, figure in SIDES.items()},
            width=8,
            empty=NOTHING,
        )
        for title, (name, unit) in FIGURES.items()
    ]


def lending_charts(pool: Scope) -> list[Json]:
    evictions = f"sum by (reason) (max by (instance, reason) (increase(gpupool_evictions_total{RATE})))"
    borrowed = {"{{namespace}}/{{quota}}": _borrowed(pool, "cards")}
    return [
        chart("Cards borrowed", "none", borrowed, empty=NOTHING),
        chart("Evictions", "none", {"{{reason}}": evictions}),
    ]


def elastic_panels(scope: Scope) -> list[Json]:
    states = f"max by ({TENANT}, state) ({scope.series('gpupool_container_state')})"
    granted, holding = scope.tenant("memory_granted_bytes"), scope.tenant("holding")
    memory = {"held now": f"sum({granted} * {holding})", "granted": f"sum({granted} and {holding})"}
    of_state = f"({states} == 1) * ignoring (state) group_left () {granted}"
    return [
        chart("Elastic shares by state", "none", {"{{state}}": f"sum by (state) ({states})"}, empty=NOTHING),
        chart("Memory of elastic shares", "bytes", memory, empty=NOTHING),
        table("Elastic shares", f"{TENANT}, state", [Column("Memory granted", of_state, "bytes")], empty="-"),
    ]


def _quota(scope: Scope, name: str, figure: str) -> str:
    series = scope.series(f"gpupool_quota_{name}", f'figure="{figure}"')
    return f"max by ({QUOTA}) ({series})"


def _borrowed(scope: Scope, name: str) -> str:
    """With no guarantee at all, everything is borrowed."""
    used = _quota(scope, name, "used")
    promised = " or ".join(_quota(scope, each, "guarantee") for each, _ in FIGURES.values())
    return f"clamp_min({used} - {_quota(scope, name, 'guarantee')}, 0) or ({used} unless ({promised}))"
