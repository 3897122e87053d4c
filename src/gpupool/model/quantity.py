"""Kubernetes quantities, such as 500m or 8Gi."""

import math
import re
from fractions import Fraction

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][+-]?\d{1,2}$)?)(?P<suffix>[KMGTPE]i|[numkMGTPE])?",
    re.ASCII,
)


def parse_quantity(value: object) -> Fraction | None:
    """A Kubernetes quantity, rounded up to a thousandth as the API server does. None if it is not one."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    match = _QUANTITY.fullmatch(str(value).strip())
    if match is None:
        return None
    exact = Fraction(match["number"]) * _SUFFIXES[match["suffix"] or " "]
    return exact if exact < 0 else Fraction(math.ceil(exact * 1000), 1000)


def quantity_of(mib: int) -> str:
    return f"{mib}Mi" if mib % 1024 else f"{mib // 1024}Gi"
