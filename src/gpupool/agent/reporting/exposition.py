"""Prometheus's text format.

prometheus-client cannot write dcgm-exporter's counters, whose names lack `_total`, and it escapes every
label of every series anew, which is most of the cost of a scrape.
"""

from typing import NamedTuple

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Family(NamedTuple):
    name: str
    help: str
    kind: str = "gauge"


def labels(**values: object) -> str:
    """Those that are None are left out. Two results can be joined with a comma."""
    return ",".join(
        f'{name}="{str(value).translate(_ESCAPES)}"' for name, value in values.items() if value is not None
    )


class Exposition:
    def __init__(self) -> None:
        self._lines: dict[Family, dict[str, str]] = {}

    def add(self, family: Family, label_text: str, value: float | None) -> None:
        """A figure that is unknown gets no series."""
        if value is not None:
            self._lines.setdefault(family, {})[label_text] = f"{family.name}{{{label_text}}} {value}\n"

    def text(self) -> str:
        return "".join(
            f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.kind}\n"
            + "".join(lines.values())
            for family, lines in self._lines.items()
        )
