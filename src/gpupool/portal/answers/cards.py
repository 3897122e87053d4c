"""The pool: its totals, and the cards that match a search."""

from collections.abc import Callable
from typing import Literal

import msgspec

from gpupool.model.enforcement import ElasticState
from gpupool.overview.pacing import paced
from gpupool.overview.report import CardRow
from gpupool.overview.totals import CardState, Totals, state_of
from gpupool.portal.answers.questions import Name, Search, Sources
from gpupool.portal.snapshot import Snapshot

IDLE_BELOW_PERCENT = 1
MOST_NOTES = 100
Show = Literal[
    "all", "whole", "shared", "free", "unaccounted", "cordoned", "unhealthy", "unknown",
    "idle", "attention", "elastic", "waiting", "reshaping",
]  # fmt: skip
Order = Literal["node", "granted", "memory", "compute", "unused"]
# Highest first. Cards whose figure is unknown come last.
RANKS: dict[Order, Callable[[CardRow], float | None]] = {
    "granted": lambda card: (
        (card.booked_memory_mib + card.elastic_memory_mib) / max(card.total_memory_mib, 1)
    ),
    "memory": lambda card: card.memory_used_mib and card.memory_used_mib / max(card.total_memory_mib, 1),
    "compute": lambda card: card.compute_used_percent,
    "unused": lambda card: (
        None if card.memory_used_mib is None else max(0, card.held_memory_mib - card.memory_used_mib)
    ),
}


class CardSearch(Search, frozen=True, kw_only=True):
    model: Name = ""
    namespace: Name = ""
    show: Show = "all"
    sort: Order = "node"


class Overview(msgspec.Struct, frozen=True, kw_only=True):
    """`totals` are the whole pool's. `matching` counts the cards found, before `offset` and `limit`."""

    totals: Totals
    pending_pods: int
    models: list[str]
    notes: list[str]
    matching: int
    cards: list[CardRow]


async def overview(sources: Sources, search: CardSearch) -> Overview:
    """The pool's totals, and each card with its tenants, granted against used."""
    snapshot = await sources.viewing.snapshot()
    found = await _matching_cards(snapshot, search)
    notes = snapshot.troubles + [note for node in snapshot.nodes for note in node.notes]
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"And {len(notes) - MOST_NOTES} more, which are with their nodes."]
    return Overview(
        totals=snapshot.totals,
        pending_pods=len(snapshot.pending),
        models=sorted({card.model for card in snapshot.cards}),
        notes=notes,
        matching=len(found),
        cards=search.page(found),
    )


def _needs_attention(card: CardRow) -> bool:
    overrun = any(tenant.overrun for tenant in card.tenants)
    return not card.healthy or card.has_outside_user or overrun or _has_queue(card)


def _has_queue(card: CardRow) -> bool:
    return any(tenant.state == ElasticState.WAITING for tenant in card.elastic_tenants)


async def _matching_cards(snapshot: Snapshot, search: CardSearch) -> list[CardRow]:
    found = [card async for card in paced(snapshot.cards) if _matches(card, search)]
    if rank := RANKS.get(search.sort):
        found.sort(key=lambda card: 1 if (value := rank(card)) is None else -value)
    return found


def _matches(card: CardRow, search: CardSearch) -> bool:
    return (
        search.model in ("", card.model)
        and _is_shown(card, search.show)
        and (not search.namespace or any(tenant.namespace == search.namespace for tenant in card.tenants))
        and (not search.q or search.finds(*_names(card)))
    )


def _is_shown(card: CardRow, show: Show) -> bool:
    match show:
        case "all":
            return True
        case "attention":
            return _needs_attention(card)
        case "unaccounted":
            return card.has_outside_user
        case "cordoned":
            return card.cordoned
        case "elastic":
            return bool(card.elastic_memory_mib)
        case "waiting":
            return _has_queue(card)
        case "idle":
            used = card.compute_used_percent
            return bool(card.held_memory_mib) and used is not None and used < IDLE_BELOW_PERCENT
    return state_of(card) is CardState(show)


def _names(card: CardRow) -> list[str]:
    tenants = [
        f"{tenant.namespace}/{tenant.pod} {tenant.container} {tenant.state or ''}" for tenant in card.tenants
    ]
    tenants += [tenant.remote.describe() for tenant in card.tenants if tenant.remote]
    return [card.node, card.model, card.kind, card.uuid, *tenants, *(use.owner for use in card.unaccounted)]
