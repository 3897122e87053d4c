"""Decides a running share's new size. It stays on its cards, and nothing is booked here."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gpupool.model.card import Card
from gpupool.model.enforcement import WantedSize
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.proposal import larger_of
from gpupool.model.request import ContainerRequest
from gpupool.model.sizes import format_mib
from gpupool.scheduling.booking import Booking, Obstacle, footprint, free_compute_percent, free_memory_mib
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.refusals.refusal import Refusal
from gpupool.scheduling.settings import PlacementSettings


def resize(
    ledger: Ledger, settings: PlacementSettings, uid: str, grant: Grant, container: str, wanted: WantedSize
) -> Grant | Refusal:
    """The Grant that would replace `grant`, which is the one that the pod has."""
    if (own := grant.of(container)) is None:
        names = ", ".join(each.container for each in grant.containers)
        return Refusal("NoSuchContainer", f"the pod has no share for {container!r}. Name one of: {names}.")
    if refusal := _unresizable(own, wanted, settings):
        return refusal
    cards = {card.uuid: card for card in ledger.cards(grant.node)}
    if missing := [share.uuid for share in own.cards if share.uuid not in cards]:
        return Refusal("CardMissing", f"{grant.node} no longer reports {missing[0]}. Create the pod again.")
    resized = _with_shares(grant, container, lambda share: _sized(share, cards[share.uuid], wanted))
    return room_refusal(ledger, settings, uid, grant, resized) or resized


def room_refusal(
    ledger: Ledger, settings: PlacementSettings, uid: str, grant: Grant, resized: Grant
) -> Refusal | None:
    """Only a figure that grows must fit, so a share on an overbooked card can still shrink."""
    held = footprint((ledger.grant(uid) or grant).containers)
    for card in ledger.cards(grant.node):
        if card.uuid in held:
            others = ledger.booked(grant.node, card.uuid) - held[card.uuid]
            if refusal := _Room(card, others, grant, settings).refusal(resized):
                return refusal
    return None


def describe_size(own: ContainerGrant) -> str:
    memory = " and ".join(dict.fromkeys(format_mib(share.memory_mib) for share in own.cards))
    compute = own.cards[0].compute_percent
    each = f" on each of {len(own.cards)} cards" if len(own.cards) > 1 else ""
    return f"{memory}{f', {compute}% compute' if compute else ''}{each}"


class _Room:
    """One card, as the pod that has `grant` finds it."""

    def __init__(self, card: Card, others: Booking, grant: Grant, settings: PlacementSettings) -> None:
        self._card, self._others, self._grant, self._settings = card, others, grant, settings

    def refusal(self, resized: Grant) -> Refusal | None:
        where = f"{self._grant.node} card {self._card.index}"
        for old, new in zip(self._grant.containers, resized.containers, strict=True):
            for had, asks in zip(old.cards, new.cards, strict=True):
                if had.uuid != self._card.uuid:
                    continue
                if (pool := self._card.pool) and pool.whole and _grows(had, asks):
                    return Refusal(
                        "WrongNodePool",
                        f"{self._grant.node} is now kept for whole cards ({pool.label}), so a share there "
                        "can only shrink. Create the pod again to move it.",
                    )
                most = partial(self._most, old.container)
                if (mib := most("memory_mib", had.memory_mib, asks.memory_mib)) < asks.memory_mib:
                    return Refusal(Obstacle.MEMORY, self._memory_advice(had, asks, mib, where))
                percent = asks.compute_percent or 0
                if (fits := most("compute_percent", had.compute_percent or 0, percent)) < percent:
                    advice = f"Ask for {fits}% or less, or wait" if fits else "Wait"
                    return Refusal(
                        Obstacle.COMPUTE,
                        f"asks {percent}% compute, and {where} has room for {fits}%. "
                        f"{advice} for a tenant to end.",
                    )
        return None

    def _memory_advice(self, had: CardShare, asks: CardShare, most_mib: int, where: str) -> str:
        unaccounted = self._card.unaccounted_mib
        outside = f" {format_mib(unaccounted)} is held there without a Grant." if unaccounted else ""
        step = f"Ask for {most_mib}Mi or less" if most_mib > had.memory_mib else "Wait for a tenant to end"
        asked, room = format_mib(asks.memory_mib), format_mib(most_mib)
        if asked == room:
            asked, room = f"{asks.memory_mib} MiB", f"{most_mib} MiB"
        return (
            f"asks {asked}, and {where} has room for {room}, its own "
            f"{format_mib(had.memory_mib)} included.{outside} {step}, or create the pod again to move it."
        )

    def _most(self, container: str, figure: str, had: int, asks: int) -> int:
        """Up to `asks`. By search, since init containers and elastic neighbours make it no plain sum."""
        if asks <= had:
            return asks
        present = self._total(self._grant)

        def overbooks(amount: int) -> bool:
            grown = _with_shares(self._grant, container, lambda share: replace(share, **{figure: amount}))
            total = self._total(larger_of(self._grant, grown))
            if figure == "memory_mib":
                return total != present and free_memory_mib(self._card, total, self._settings) < 0
            return total != present and free_compute_percent(total, self._settings) < 0

        return had + bisect_left(range(had + 1, asks + 1), True, key=overbooks)

    def _total(self, grant: Grant) -> Booking:
        return self._others + footprint(grant.containers)[self._card.uuid]


def _grows(had: CardShare, asks: CardShare) -> bool:
    return asks.memory_mib > had.memory_mib or (asks.compute_percent or 0) > (had.compute_percent or 0)


def _unresizable(own: ContainerGrant, wanted: WantedSize, settings: PlacementSettings) -> Refusal | None:
    if own.whole:
        return Refusal(
            "WholeCards",
            "whole cards and MIG instances have no limit to change. "
            "Create the pod again with gpupool.io/memory.",
        )
    if not _is_valid(wanted):
        return Refusal("InvalidSize", "memory must be 1Mi to 16Ti or up to 100%, and compute 1 to 100.")
    floor = settings.compute_floor_percent
    # While the resize may yet be dropped, the figure that is booked stands in for the floor.
    if own.cards[0].compute_percent is None and (wanted.compute_percent or floor) < floor:
        return Refusal(
            "BelowComputeFloor",
            f"a share with no compute figure holds the floor of {floor}%. Give it {floor} or more first.",
        )
    return None


def _is_valid(wanted: WantedSize) -> bool:
    figures = (wanted.memory_mib, 2**24), (wanted.memory_percent, 100), (wanted.compute_percent, 100)
    return all(figure is None or 0 < figure <= most for figure, most in figures)


def _sized(share: CardShare, card: Card, wanted: WantedSize) -> CardShare:
    memory_mib = share.memory_mib
    if wanted.memory_mib or wanted.memory_percent:
        asked = ContainerRequest(
            container="", gpus=1, memory_mib=wanted.memory_mib, memory_percent=wanted.memory_percent
        )
        memory_mib = asked.memory_on(card.nominal_mib)
    return replace(
        share, memory_mib=memory_mib, compute_percent=wanted.compute_percent or share.compute_percent
    )


def _with_shares(grant: Grant, container: str, change: Callable[[CardShare], CardShare]) -> Grant:
    containers = tuple(
        replace(each, cards=tuple(map(change, each.cards))) if each.container == container else each
        for each in grant.containers
    )
    return replace(grant, containers=containers)
