"""A GpuQuota as one gauge for each figure that it bounds."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpupool.overview.quotas import QuotaRow
from gpupool.portal.drawing.words import UNKNOWN, percent, size


class Gauge(NamedTuple):
    """The texts are None where nothing is bounded or borrowed. Lengths are percentages of the bar."""

    title: str
    used: str
    guarantee: str | None
    ceiling: str | None
    borrowed: str | None
    used_length: float
    guarantee_length: float
    borrowed_length: float
    over_ceiling: bool


def _cards(cards: float) -> str:
    return f"{round(cards, 2):,g}"


_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "cards": ("Cards", _cards),
    "memory_mib": ("Memory", size),
    "compute_percent": ("Compute", percent),
}


def gauges(quota: QuotaRow) -> Iterator[Gauge]:
    for field, (title, text) in _FIGURES.items():
        sides = (quota.used, quota.guarantee, quota.ceiling, quota.borrowed)
        used, guarantee, ceiling, borrowed = (getattr(side, field) if side else None for side in sides)
        if guarantee is None and ceiling is None:
            continue
        scale = 100 / (max(used or 0, guarantee or 0, ceiling or 0) or 1)
        yield Gauge(
            title=title,
            used=UNKNOWN if used is None else text(used),
            guarantee=None if guarantee is None else text(guarantee),
            ceiling=None if ceiling is None else text(ceiling),
            borrowed=text(borrowed) if borrowed else None,
            used_length=round((used or 0) * scale, 2),
            guarantee_length=round((guarantee or 0) * scale, 2),
            borrowed_length=round((borrowed or 0) * scale, 2),
            over_ceiling=ceiling is not None and (used or 0) > ceiling,
        )
