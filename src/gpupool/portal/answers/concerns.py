"""What an operator must act on: pods that wait, and use without a Grant."""

from collections import Counter

import msgspec

from gpupool.model.usage import UnaccountedUse
from gpupool.overview.pacing import paced
from gpupool.overview.report import Instance, PendingPod
from gpupool.portal.answers.questions import Search, Sources

NO_CODE = "Other"


class PendingList(msgspec.Struct, frozen=True, kw_only=True):
    """`reasons` counts all pending pods by their code."""

    reasons: dict[str, int]
    matching: int
    pods: list[PendingPod]


class OutsideUse(msgspec.Struct, frozen=True, kw_only=True):
    """Use without a Grant, and the card that it is on. `use` is null if the agent could not trace it."""

    node: str
    index: int
    uuid: str
    model: str
    mig: Instance | None
    card_unaccounted_mib: int
    use: UnaccountedUse | None


class OutsideUseList(msgspec.Struct, frozen=True, kw_only=True):
    """Nothing is known of the `unknown_cards`, whose agents are silent."""

    unknown_cards: int
    matching: int
    uses: list[OutsideUse]


async def pending(sources: Sources, search: Search) -> PendingList:
    """The GPU pods that have no node yet, oldest first, each with its reason."""
    pods = (await sources.viewing.snapshot()).pending
    found = [
        pod
        async for pod in paced(pods)
        if search.finds(f"{pod.namespace}/{pod.pod}", pod.code or NO_CODE, pod.reason)
    ]
    reasons = Counter(pod.code or NO_CODE for pod in pods)
    return PendingList(reasons=dict(reasons.most_common()), matching=len(found), pods=search.page(found))


async def unaccounted(sources: Sources, search: Search) -> OutsideUseList:
    """Who uses a card without a Grant, and how they reached it."""
    cards = (await sources.viewing.snapshot()).cards
    found = [
        OutsideUse(
            node=card.node,
            index=card.index,
            uuid=card.uuid,
            model=card.model,
            mig=card.mig,
            card_unaccounted_mib=card.unaccounted_mib,
            use=use,
        )
        async for card in paced(cards)
        if card.healthy is not None and (card.unaccounted or card.unaccounted_mib)
        for use in card.unaccounted or [None]
        if search.finds(card.node, card.model, f"{use.cause} {use.owner}" if use else "")
    ]
    found.sort(key=lambda each: each.card_unaccounted_mib, reverse=True)
    unknown = sum(card.healthy is None for card in cards)
    return OutsideUseList(unknown_cards=unknown, matching=len(found), uses=search.page(found))
