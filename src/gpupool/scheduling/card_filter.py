"""Whether a pod accepts a card, and the card the pod."""

import re
from functools import lru_cache

from gpupool.model.card import Card
from gpupool.model.request import CardFilter, ContainerRequest
from gpupool.scheduling.kinds import kind_of


def takes(card: Card, container: ContainerRequest) -> bool:
    """Whether MIG and the node's pool let the card go to such a container."""
    is_plain = not (card.mig or card.pool or container.mig_profile)
    return is_plain or kind_of(card).serves(container.resource)


def accepts(wanted: CardFilter, card: Card) -> bool:
    if card.uuid in wanted.excluded_uuids or (wanted.uuids and card.uuid not in wanted.uuids):
        return False
    return accepts_model(wanted, card.model)


@lru_cache(maxsize=4096)
def accepts_model(wanted: CardFilter, model: str) -> bool:
    if model in wanted.barred_models:
        return False
    if wanted.models and not any(is_of_model(model, each) for each in wanted.models):
        return False
    if wanted.model_substrings and not _contains_any(model, wanted.model_substrings):
        return False
    return not _contains_any(model, wanted.excluded_model_substrings)


@lru_cache(maxsize=4096)
def is_of_model(model: str, words: str) -> bool:
    return _words(words) in _words(model)


def _words(model: str) -> str:
    """Spaces at both ends make a substring match a match of whole words."""
    return f" {' '.join(re.findall(r'[a-z0-9]+', model.lower()))} "


def _contains_any(model: str, parts: tuple[str, ...]) -> bool:
    return any(part.lower() in model.lower() for part in parts)
