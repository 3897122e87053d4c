"""What each dashboard shows."""

from collections.abc import Callable

from dashboards.grafana import Column, Json, chart, dashboard, stat, table
from dashboards.queries import CARD, NOTHING, RATE, RATIO, STRANGER, TENANT, Scope, or_zero
from dashboards.sharing import elastic_panels, lending_charts, quota_charts, quota_table

LEADER = "gpupool_leader == 1"
PER_CARD = "card {{gpu}}"
PER_TENANT = "{{namespace}}/{{pod}} ({{container}}) card {{gpu}}"


def files() -> dict[str, str]:
    return {
        "gpupool-cluster.json": _cluster(),
        "gpupool-node.json": _node(),
        "gpupool-namespace.json": _namespace(),
    }


def _cluster() -> str:
    pool = Scope()
    card, tenant, cards = pool.card, pool.tenant, pool.card("healthy")
    modes = "sum by (mode) (max by (uuid, mode) (gpupool_card_mode))"
    cards_of_zero = f"0 * count by (node) ({cards}) and on () {LEADER}"
    nodes = [
        Column("Cards", f"count by (node) ({cards})"),
        Column("Healthy", f"sum by (node) ({cards})"),
        *(
            Column(mode.capitalize(), f"sum by (node) ({_in_mode(pool, mode)})")
            for mode in ("whole", "shared")
        ),
        Column(
            "Cordoned", f"count by (node) ({cards} and on (uuid) gpupool_card_cordoned) or {cards_of_zero}"
        ),
        *_card_columns(pool, "node"),
        Column("Memory copy", f"avg by (node) ({pool.dcgm('MEM_COPY_UTIL')})", "percent"),
        Column("Hottest", f"max by (node) ({pool.dcgm('GPU_TEMP')})", "celsius"),
        Column("Power", f"sum by (node) ({pool.dcgm('POWER_USAGE')})", "watt"),
    ]
    by_namespace = {
        "{{namespace}} granted": f"sum by (namespace) ({_held_cards(pool)})",
        "{{namespace}} used": f"sum by (namespace) ({tenant('compute_used_ratio')})",
    }
    refusals = f"sum by (reason) (max by (instance, reason) (rate(gpupool_refusals_total{RATE})))"
    latency = {
        step: f"histogram_quantile(0.99, sum by (le) (rate(gpupool_{step}_duration_seconds_bucket{RATE})))"
        for step in ("placement", "binding")
    }
    demand = {"{{namespace}}": "max by (namespace) (gpupool_pending_cards)"}
    xids = [Column("Last Xid", f"{pool.dcgm('XID_ERRORS')} > 0")]
    sections = {
        "Pool": [
            stat("GPU nodes", f"count(count by (node) ({cards}))"),
            *_card_stats(pool),
            stat("Memory copy", f"avg({pool.dcgm('MEM_COPY_UTIL')})", "percent"),
            stat("Pending pods", _pending_count(pool), alarm=True),
            table("Nodes", "node", nodes),
        ],
        "Granted against used": [
            chart("Memory", "bytes", _lines(card, "memory_{}_bytes", "total", "granted", "elastic", "used")),
            chart(
                "Compute, in cards", "none", _lines(card, "compute_{}_ratio", "granted", "elastic", "used")
            ),
            chart("Cards by namespace", "none", by_namespace, empty=NOTHING),
            chart("Cards by mode", "none", {"{{mode}}": modes}),
        ],
        "Quotas": [quota_table(pool), *lending_charts(pool)],
        "Elastic shares": elastic_panels(pool),
        "Trouble": [_strangers(pool), table("Cards that have had an Xid", "node, gpu", xids, empty=NOTHING)],
        "Scheduling": [
            chart("Pending demand, in cards", "none", demand, width=8, empty=NOTHING),
            chart("Refusals", "ops", {"{{reason}}": refusals}, width=8),
            chart("Latency, 99th percentile", "s", latency, width=8),
            _pending(pool),
        ],
    }
    return dashboard("cluster", {}, sections)


def _node() -> str:
    node = Scope('node="$node", gpu=~"$gpu"')

    def sensor(title: str, unit: str, name: str) -> Json:
        return chart(title, unit, {PER_CARD: node.dcgm(name)}, width=6)

    def sides(name: str) -> dict[str, str]:
        return {f"{PER_CARD} {side}": node.card(name.format(side)) for side in ("granted", "elastic", "used")}

    labels = f"{CARD}, mode"
    mode = f"* on (uuid) group_left (mode) (max by (uuid, mode) ({node.series('gpupool_card_mode')}) == 1)"
    columns = [Column("Healthy", node.card("healthy"), "bool_yes_no"), *_card_columns(node, CARD)]
    cards = [column._replace(query=f"{column.query} {mode}") for column in columns]
    energy = f"{node.dcgm('TOTAL_ENERGY_CONSUMPTION')} / 1000"
    driver = 'group by (DCGM_FI_DRIVER_VERSION) (DCGM_FI_DEV_FB_USED{Hostname="$node"})'
    sections = {
        "Node": [
            stat("Driver", driver, label="DCGM_FI_DRIVER_VERSION"),
            *_card_stats(node),
            stat("Last Xid", f"max({node.dcgm('XID_ERRORS')})", alarm=True),
            stat("Power", f"sum({node.dcgm('POWER_USAGE')})", "watt"),
            table("Cards", labels, cards),
            chart("Memory", "bytes", sides("memory_{}_bytes")),
            chart("Compute", RATIO, sides("compute_{}_ratio")),
        ],
        "Tenants": [*_tenants(node), _strangers(node)],
        "Elastic shares": elastic_panels(node),
        "Engines": [
            sensor("Utilisation", "percent", "GPU_UTIL"),
            sensor("Memory copy", "percent", "MEM_COPY_UTIL"),
            sensor("Encoder", "percent", "ENC_UTIL"),
            sensor("Decoder", "percent", "DEC_UTIL"),
        ],
        "Hardware": [
            sensor("Temperature", "celsius", "GPU_TEMP"),
            sensor("Power", "watt", "POWER_USAGE"),
            chart("Energy since the driver was loaded", "joule", {PER_CARD: energy}, width=6),
            sensor("Last Xid", "none", "XID_ERRORS"),
            sensor("SM clock", "rotmhz", "SM_CLOCK"),
            sensor("Memory clock", "rotmhz", "MEM_CLOCK"),
            sensor("Free memory", "mbytes", "FB_FREE"),
            sensor("PCIe replays", "none", "PCIE_REPLAY_COUNTER"),
        ],
    }
    variables = {"node": "gpupool_card_healthy", "gpu": 'gpupool_card_healthy{node="$node"}'}
    return dashboard("node", variables, sections)


def _namespace() -> str:
    own = Scope('namespace="$namespace", pod=~"$pod"')
    tenant, whole = own.tenant, Scope('namespace="$namespace"')

    def total(title: str, name: str, unit: str = "none") -> Json:
        return stat(title, f"sum({tenant(name)})", unit)

    cards = {"granted": f"sum({_held_cards(own)})", "used": f"sum({tenant('compute_used_ratio')})"}
    sections = {
        "Namespace": [
            stat(
                "Pods with a Grant",
                or_zero(f"count(count by (pod) ({tenant('info')}))", "gpupool_card_healthy"),
            ),
            stat("Cards granted", cards["granted"]),
            total("Cards used", "compute_used_ratio"),
            total("Memory granted", "memory_granted_bytes", "bytes"),
            total("Memory used", "memory_used_bytes", "bytes"),
            stat("Pending pods", _pending_count(whole), alarm=True),
            chart("Cards", "none", cards),
            chart("Memory", "bytes", _lines(tenant, "memory_{}_bytes", "granted", "used")),
        ],
        "Quotas": [quota_table(whole), *quota_charts(whole)],
        "Tenants": _tenants(own),
        "Elastic shares": elastic_panels(own),
        "Trouble": [_pending(own), _strangers(own)],
    }
    named = '__name__=~"gpupool_(container_info|pending_pod_since_.+|unaccounted_.+|quota_cards)"'
    variables = {"namespace": f"{{{named}}}", "pod": f'{{{named}, namespace="$namespace"}}'}
    return dashboard("namespace", variables, sections)


def _lines(select: Callable[[str], str], name: str, *sides: str) -> dict[str, str]:
    return {side: f"sum({select(name.format(side))})" for side in sides}


def _held_cards(scope: Scope) -> str:
    """An elastic share counts while it holds its card, so that the sum stays within the pool."""
    return f"{scope.tenant('card_ratio')} * {scope.tenant('holding')} or {scope.tenant('card_ratio')}"


def _in_mode(scope: Scope, mode: str) -> str:
    return scope.card("mode", f'mode="{mode}"')


def _card_stats(scope: Scope) -> list[Json]:
    card, cards = scope.card, scope.card("healthy")

    def part(name: str) -> str:
        """Of the cards that report the figure."""
        return f"sum({card(name)}) / sum({card('memory_total_bytes')} and {card(name)})"

    strangers = scope.series("gpupool_unaccounted_memory_used_bytes", 'cause!="host-graphics"')
    free = f"{_in_mode(scope, 'free')} * {cards} unless on (uuid) gpupool_card_cordoned"
    return [
        stat("Cards", f"count({cards})"),
        stat("Cards granted", or_zero(f"sum({_held_cards(scope)})", cards)),
        stat("Free cards", or_zero(f"sum({free} unless on (uuid) {strangers})", cards)),
        stat("Unhealthy cards", f"sum(1 - {cards})", alarm=True),
        stat(
            "Uses without a Grant", or_zero(f"count(group by ({STRANGER}) ({strangers}))", cards), alarm=True
        ),
        stat("Memory reserved", part("memory_granted_bytes"), RATIO),
        stat("Memory used", part("memory_used_bytes"), RATIO),
        stat("Compute reserved", f"avg({card('compute_granted_ratio')})", RATIO),
        stat("Compute used", f"avg({card('compute_used_ratio')})", RATIO),
    ]


def _card_columns(scope: Scope, labels: str) -> list[Column]:
    memory = [
        Column(f"Memory {side}", f"sum by ({labels}) ({scope.card(f'memory_{side}_bytes')})", "bytes")
        for side in ("total", "granted", "elastic", "used")
    ]
    return memory + [
        Column(f"Compute {side}", f"avg by ({labels}) ({scope.card(f'compute_{side}_ratio')})", RATIO)
        for side in ("granted", "elastic", "used")
    ]


def _tenants(scope: Scope) -> list[Json]:
    memory = {side: scope.tenant(f"memory_{side}_bytes") for side in ("granted", "used")}
    compute = {side: scope.tenant(f"compute_{side}_ratio") for side in ("granted", "used")}
    columns = [Column(f"Memory {side}", query, "bytes") for side, query in memory.items()]
    columns += [Column(f"Compute {side}", query, RATIO) for side, query in compute.items()]
    throttled = scope.tenant_rate("throttled_seconds_total")
    refused = scope.tenant("refused_allocations_total")
    return [
        table("Containers", TENANT, columns, empty="-"),
        chart(
            "Memory by container", "bytes", {f"{PER_TENANT} {side}": each for side, each in memory.items()}
        ),
        chart(
            "Compute by container", RATIO, {f"{PER_TENANT} {side}": each for side, each in compute.items()}
        ),
        chart("Time throttled", RATIO, {PER_TENANT: throttled}),
        chart("Allocations refused so far", "none", {PER_TENANT: refused}),
    ]


def _strangers(scope: Scope) -> Json:
    columns = [
        Column("Memory used", scope.stranger("memory_used_bytes"), "bytes"),
        Column("Compute used", scope.stranger("compute_used_ratio"), RATIO),
    ]
    return table("Use without a Grant", STRANGER, columns, empty="-")


def _waiting_since(scope: Scope) -> str:
    return f"min by (namespace, pod, reason) ({scope.series('gpupool_pending_pod_since_timestamp_seconds')})"


def _pending_count(scope: Scope) -> str:
    return or_zero(f"sum(max by (namespace, reason) ({scope.series('gpupool_pending_pods')}))", LEADER)


def _pending(scope: Scope) -> Json:
    waited = Column("Has waited", f"time() - {_waiting_since(scope)}", "s")
    return table("Pending pods", "namespace, pod, reason", [waited], empty="-")
