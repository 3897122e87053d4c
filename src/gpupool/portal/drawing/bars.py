"""A card as a bar of its tenants: each pale as far as it is granted, and solid as far as it is used."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpupool.overview.report import CardRow, TenantRow
from gpupool.overview.totals import Totals
from gpupool.portal.drawing.words import elastic_style, percent, size, standing

TENANT_COLOURS = 8
OUTSIDE = "outside"


class Part(NamedTuple):
    style: str
    granted: float
    used: float | None
    tip: str


class Segment(NamedTuple):
    """Places and widths are percentages of the bar."""

    style: str
    x: float
    granted: float
    used: float
    tip: str


def tenant_style(tenant: TenantRow, position: int) -> str:
    return "over" if tenant.overrun else f"t{position % TENANT_COLOURS}"


def memory_bar(card: CardRow) -> list[Segment]:
    """An elastic tenant is there during its turn, so the parts fit the card however much is granted."""
    parts = [
        Part(
            tenant_style(tenant, position),
            tenant.memory_mib,
            tenant.memory_used_mib,
            f"{tenant.namespace}/{tenant.pod}\nUsed: {size(tenant.memory_used_mib)}\n"
            f"Granted: {size(tenant.memory_mib)}{standing(tenant)}",
        )
        for position, tenant in enumerate(card.tenants)
        if tenant.holds_card
    ]
    if card.unaccounted_mib and card.healthy is not None:
        parts.append(
            Part(OUTSIDE, 0, card.unaccounted_mib, f"Held without a Grant: {size(card.unaccounted_mib)}")
        )
    return list(_laid_out(parts, card.total_memory_mib))


def compute_bar(card: CardRow) -> list[Segment]:
    """Of an elastic tenant only the use is drawn: several may hold the card, each granted all its compute."""
    parts = [
        Part(
            tenant_style(tenant, position),
            0 if tenant.elastic else tenant.compute_percent or 0,
            tenant.compute_used_percent,
            f"{tenant.namespace}/{tenant.pod}\nUsed: {percent(tenant.compute_used_percent)}\n"
            f"Granted: {percent(tenant.compute_percent) if tenant.compute_percent else 'what is not booked'}"
            f"{standing(tenant)}",
        )
        for position, tenant in enumerate(card.tenants)
    ]
    if outside := sum(use.compute_used_percent or 0 for use in card.unaccounted):
        parts.append(Part(OUTSIDE, 0, outside, f"Used without a Grant: {percent(outside)}"))
    return list(_laid_out(parts, 100))


def elastic_bar(card: CardRow) -> list[Segment]:
    """Every elastic Grant, coloured by its state. Unlike the others, this bar can be more than the card."""
    parts = (
        Part(
            elastic_style(tenant.state),
            0,
            tenant.memory_mib,
            f"{tenant.namespace}/{tenant.pod}\nGranted: {size(tenant.memory_mib)}{standing(tenant)}",
        )
        for tenant in card.elastic_tenants
    )
    return list(_laid_out(parts, card.total_memory_mib))


def elastic_states_bar(totals: Totals) -> list[Segment]:
    counts = totals.elastic_states.items()
    return list(_laid_out((Part(elastic_style(state), 0, count, "") for state, count in counts), 0))


def states_bar(totals: Totals) -> list[Segment]:
    return list(
        _laid_out((Part(state, 0, count, "") for state, count in totals.states.items()), totals.cards)
    )


def plain_bar(granted: float | None, used: float | None, capacity: float | None = None) -> list[Segment]:
    """With no capacity, the bar is as long as the Grant."""
    return list(_laid_out([Part("plain", granted or 0, used, "")], capacity or granted or 100))


def _laid_out(parts: Iterable[Part], capacity: float) -> Iterator[Segment]:
    """Use past a Grant widens its part, and the bar is rescaled if the parts then overflow it."""
    widths = [(part, max(part.granted, part.used or 0)) for part in parts]
    scale, x = 100 / max(capacity, sum(width for _, width in widths), 1), 0.0
    for part, width in widths:
        if width:
            style = part.style if part.used is not None else f"{part.style} unmeasured"
            lengths = (round(length * scale, 2) for length in (x, part.granted, part.used or 0))
            yield Segment(style, next(lengths), next(lengths), next(lengths), part.tip)
        x += width
