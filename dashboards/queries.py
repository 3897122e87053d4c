"""PromQL with one series for each card or tenant, however many targets report it."""

from dataclasses import dataclass

CARD = "node, gpu, model, uuid"
TENANT = "namespace, pod, container, node, gpu"
STRANGER = "node, gpu, cause, owner"
RATE = "[$__rate_interval]"
RATIO = "percentunit"
# Where no series may mean that there is none, or that nothing is scraped.
NOTHING = "none reported"


@dataclass(frozen=True)
class Scope:
    """The series that a dashboard's variables choose."""

    matchers: str = ""

    def series(self, metric: str, more: str = "") -> str:
        matchers = ", ".join(filter(None, (self.matchers, more)))
        return f"{metric}{{{matchers}}}" if matchers else metric

    def card(self, name: str, more: str = "") -> str:
        return f"max by ({CARD}) ({self.series(f'gpupool_card_{name}', more)})"

    def tenant(self, name: str) -> str:
        return f"max by ({TENANT}) ({self.series(f'gpupool_container_{name}')})"

    def tenant_rate(self, name: str) -> str:
        return f"max by ({TENANT}) (rate({self.series(f'gpupool_container_{name}')}{RATE}))"

    def stranger(self, name: str) -> str:
        return f"max by ({STRANGER}) ({self.series(f'gpupool_unaccounted_{name}')})"

    def dcgm(self, name: str) -> str:
        """Under gpupool's label names, so that it joins with gpupool's series."""
        series = f"DCGM_FI_DEV_{name}{{{self.matchers.replace('node=', 'Hostname=')}}}"
        return f'max by (node, gpu) (label_replace({series}, "node", "$1", "Hostname", "(.+)"))'


def or_zero(query: str, witness: str) -> str:
    """Zero where nothing matches, but only while `witness` shows that something is reporting."""
    return f"{query} or 0 * count({witness})"
