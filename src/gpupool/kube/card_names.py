"""Finds the cards that a command line names: `NODE CARD...`, or UUIDs alone."""

from collections.abc import Sequence
from typing import NamedTuple

from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.contexts import NAME
from gpupool.kube.cordons import cordoned_cards
from gpupool.kube.gpu_nodes import GPU_NODES, GpuNode
from gpupool.kube.nodes import NODES
from gpupool.kube.objects import Object
from gpupool.kube.watch import list_all

UUID_PREFIX = "GPU-"  # no node's name has capitals


class NamedCard(NamedTuple):
    node: str
    uuid: str
    position: int | None  # None for a cordoned card that its node no longer reports
    instances: frozenset[str] = frozenset()  # their UUIDs

    def __str__(self) -> str:
        return f"{self.node} {self.uuid}" if self.position is None else f"{self.node} card {self.position}"


async def find_cards(api: ApiClient, words: Sequence[str]) -> list[NamedCard]:
    """A card is its index on the node, its UUID, or the start of that."""
    if words[0].startswith(UUID_PREFIX):
        nodes, _ = await list_all(api, GPU_NODES, GpuNode)
        known = [card for node in nodes for card in _reported(node)]
        return list(dict.fromkeys(_match(word, known, None) for word in words))
    node = words[0].removeprefix("node/")
    known = await _cards_of(api, node)
    return list(dict.fromkeys(_match(word, known, node) for word in words[1:]))


async def _cards_of(api: ApiClient, node: str) -> list[NamedCard]:
    missing = GpupoolError(f"there is no GPU node {node!r}. `gpupool status` lists them, with their cards.")
    if not NAME.fullmatch(node):
        raise missing
    try:
        known = _reported(await api.get(f"{GPU_NODES}/{node}", GpuNode))
        cordoned = cordoned_cards((await api.get(f"{NODES}/{node}", Object)).metadata.annotations)
    except ApiError as error:
        if error.not_found:
            raise missing from error
        raise
    return known + [NamedCard(node, uuid, None) for uuid in sorted(cordoned - {card.uuid for card in known})]


def _reported(node: GpuNode) -> list[NamedCard]:
    """A card in MIG mode is named as a whole, so that its cordon outlasts its layout."""
    cards = node.status.cards
    return [
        NamedCard(
            node.metadata.name, uuid, index, frozenset(c.uuid for c in cards if c.mig and c.card_uuid == uuid)
        )
        for uuid, index in {card.card_uuid: card.index for card in cards}.items()
    ]


def _match(word: str, known: Sequence[NamedCard], node: str | None) -> NamedCard:
    if len(word) > len(UUID_PREFIX) and word.upper().startswith(UUID_PREFIX):
        found = [card for card in known if card.uuid.lower().startswith(word.lower())]
    else:
        found = [card for card in known if node and card.position is not None and word == str(card.position)]
    if len(found) > 1:
        raise GpupoolError(f"{word!r} could be {len(found)} cards. Give more of its UUID.")
    if not found and node:
        cards = ", ".join(f"{'-' if c.position is None else c.position} ({c.uuid})" for c in known) or "none"
        raise GpupoolError(f"{node} has no card {word!r}. It has: {cards}.")
    if not found:
        raise GpupoolError(f"no node reports a card {word!r}. Give a UUID, or a node and then an index.")
    return found[0]
