"""Which rows are shown, and in what order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import msgspec

from gpupool.model.usage import UnaccountedUse
from gpupool.overview.report import CardRow, PendingPod, Report, TenantRow
from gpupool.overview.totals import UNKNOWN_STATE, state_of


class View(StrEnum):
    CARDS = "cards"
    TENANTS = "tenants"
    PENDING = "pending"


class Order(StrEnum):
    NAME = "name"
    MEMORY = "memory"
    COMPUTE = "compute"
    IDLE = "idle"


class OnCard(NamedTuple):
    card: CardRow
    user: TenantRow | UnaccountedUse


Row = CardRow | OnCard | PendingPod


@dataclass
class Selection:
    view: View = View.CARDS
    order: Order = Order.NAME
    namespace: str | None = None
    node: str | None = None
    # Words that a row, or the card that it is on, must all have.
    text: str = ""

    def cards(self, report: Report) -> Iterator[tuple[CardRow, list[OnCard]]]:
        """Each card that matches or has a user that does, with those users."""
        for card in report.cards:
            if self.node not in (None, card.node):
                continue
            words = _words_of_card(card)
            everyone: list[TenantRow | UnaccountedUse] = [*card.tenants, *card.unaccounted]
            users = [
                OnCard(card, user)
                for user in everyone
                if self.namespace in (None, user.namespace) and self._has(words, _words_of_user(user))
            ]
            if users or (self.namespace is None and self._has(words)):
                yield card, users

    def pending(self, report: Report) -> list[PendingPod]:
        """Longest waiting first. They are on no node."""
        pods = [
            pod
            for pod in report.pending
            if self.node is None
            and self.namespace in (None, pod.namespace)
            and self._has("pending", f"{pod.namespace}/{pod.pod}", pod.reason)
        ]
        return sorted(pods, key=lambda pod: (pod.created or "", pod.namespace, pod.pod))

    def narrowed(self, report: Report) -> Report:
        """A card keeps its own figures, and lists only the users that match."""
        cards = [
            msgspec.structs.replace(
                card,
                tenants=[user for _, user in users if isinstance(user, TenantRow)],
                unaccounted=tuple(user for _, user in users if isinstance(user, UnaccountedUse)),
            )
            for card, users in self.cards(report)
        ]
        return Report(cards=cards, pending=self.pending(report), notes=report.notes)

    def rows(self, report: Report) -> list[Row]:
        if self.view is View.PENDING:
            return [*self.pending(report)]
        cards = list(self.cards(report))
        if self.view is View.TENANTS:
            return [*sorted((user for _, users in cards for user in users), key=self._rank_of_user)]
        rows: list[Row] = []
        for card, users in sorted(cards, key=lambda pair: self._rank_of_card(pair[0])):
            rows += [card, *sorted(users, key=self._rank_of_user)]
        return [*rows, *self.pending(report)]

    def _has(self, *texts: str) -> bool:
        return not self.text or all(word in " ".join(texts).lower() for word in self.text.lower().split())

    def _rank_of_card(self, card: CardRow) -> tuple[float, str, int]:
        granted = _part(card, card.held_memory_mib, card.booked_compute_percent)
        node = re.sub(r"[0-9]+", lambda number: number[0].zfill(9), card.node)  # node2 before node10
        return self._rank(card, granted), node, card.index

    def _rank_of_user(self, row: OnCard) -> tuple[float, str]:
        card, user = row
        granted = 0.0
        if isinstance(user, TenantRow) and user.holds_card:
            granted = _part(card, user.memory_mib, user.compute_percent)
        return self._rank(user, granted), name_of(user)

    def _rank(self, use: CardRow | TenantRow | UnaccountedUse, granted_percent: float) -> float:
        """Largest first, and unknown last."""
        compute = use.compute_used_percent
        figure = {
            Order.NAME: -isinstance(use, UnaccountedUse),
            Order.MEMORY: use.memory_used_mib,
            Order.COMPUTE: compute,
            Order.IDLE: None if compute is None else granted_percent - compute,
        }[self.order]
        return float("inf") if figure is None else -figure


def name_of(user: TenantRow | UnaccountedUse) -> str:
    if isinstance(user, UnaccountedUse):
        return user.owner
    return f"{user.namespace}/{user.pod} ({user.container})"


def _part(card: CardRow, memory_mib: int, compute_percent: int | None) -> float:
    return max(100 * memory_mib / max(card.total_memory_mib, 1), compute_percent or 0)


def _words_of_card(card: CardRow) -> str:
    return f"{card.node} {card.model} {card.kind} {card.uuid} {state_of(card)}{' cordoned' * card.cordoned}"


def _words_of_user(user: TenantRow | UnaccountedUse) -> str:
    if isinstance(user, UnaccountedUse):
        return f"{user.owner} unaccounted {user.cause}"
    return f"{name_of(user)} elastic {user.state or UNKNOWN_STATE}" if user.elastic else name_of(user)
