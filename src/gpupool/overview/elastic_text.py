"""Elastic states in a terminal, for `status` and `top`."""

from rich.text import Text

from gpupool.model.enforcement import ElasticState
from gpupool.overview.report import TenantRow
from gpupool.overview.totals import UNKNOWN_STATE, Totals
from gpupool.printable import printable

_STYLES: dict[str, str] = {
    ElasticState.ACTIVE: "green",
    ElasticState.IDLE: "dim",
    ElasticState.PARKED: "cyan",
}


def state_text(tenant: TenantRow) -> Text:
    return _styled(tenant.state or UNKNOWN_STATE)


def counted_states(totals: Totals) -> Text:
    """Such as "2 active, 1 parked"."""
    return Text(", ").join(_styled(state, f"{n} ") for state, n in totals.elastic_states.items() if n)


def _styled(state: str, prefix: str = "") -> Text:
    return Text(prefix + printable(state), _STYLES.get(state, "yellow"))
