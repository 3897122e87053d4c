"""The YAML that an import prints, and its report."""

import textwrap
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

import yaml

from gpupool.importing.outcome import Outcome
from gpupool.manifests.scalars import typed
from gpupool.model.names import API_VERSION
from gpupool.model.pool import POOL_NAME
from gpupool.printable import printable

WIDTH = 100


class Form(StrEnum):
    POOL = "pool"
    VALUES = "values"


_HEADINGS = {
    Form.POOL: "A GpuPool, from {}. Apply it with: kubectl apply -f FILE",
    Form.VALUES: "Helm values for gpupool's chart, from {}. Pass them to helm with: --values FILE",
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """PyYAML leaves `y` and `1e3` bare, which kubectl and Helm would not read as text."""
        style = None if isinstance(typed(text), str) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)
_Dumper.add_multi_representer(list, _Dumper.represent_list)


def to_yaml(outcome: Outcome, form: Form) -> str:
    body = {key: value for key, value in outcome.values.items() if value != {}}
    if form is Form.POOL:
        spec = outcome.values.get("pool", {})
        body = {"apiVersion": API_VERSION, "kind": "GpuPool", "metadata": {"name": POOL_NAME}, "spec": spec}
    heading, *rest = (f"# {line}".rstrip() for line in report(outcome, form))
    return "\n".join([heading, _dump(body), *rest]) + "\n"


def report(outcome: Outcome, form: Form) -> list[str]:
    """Each line is printable, so that no field's name can end a comment or drive a terminal."""
    lines = [_HEADINGS[form].format(" and ".join(dict.fromkeys(outcome.sources)))]
    chart_values = {key: value for key, value in outcome.values.items() if key != "pool"}
    if form is Form.POOL and chart_values:
        lines += ["", "Set these in the chart's values too. `--as values` prints them with the pool's:"]
        lines += [f"  {line}" for line in _dump(chart_values).split("\n")]
    if outcome.differences:
        lines += ["", "What changes:"]
        lines += [line for text in outcome.differences for line in _bullet(text)]
    lines += _left_behind(outcome, "Not carried over, and yours to look at", needs_action=True)
    lines += _left_behind(outcome, "Not carried over, with nothing to do", needs_action=False)
    return list(map(printable, lines))


def _left_behind(outcome: Outcome, title: str, *, needs_action: bool) -> Iterator[str]:
    groups = {why: places for why, places in outcome.left_behind.items() if why.needs_action == needs_action}
    if groups:
        yield from ("", f"{title} ({sum(map(len, groups.values()))}):")
    for reason, places in sorted(groups.items(), key=lambda group: min(group[1])):
        yield from _bullet(reason.text)
        yield from (f"      {place}" for place in sorted(places))


def _bullet(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False)


def _dump(body: dict[str, Any]) -> str:
    return yaml.dump(body, Dumper=_Dumper, sort_keys=False, width=float("inf")).rstrip("\n")
