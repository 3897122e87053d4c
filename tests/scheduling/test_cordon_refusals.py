"""A refusal names a cordon only where lifting it would help."""

from msgspec.structs import replace

from tests.scheduling.pools import cluster
from tests.support.builders import cards, grant, request, share


def cordoned(node, reason="cordoned"):
    return tuple(
        replace(card, cordoned=True, healthy=False, unhealthy_reason=reason) for card in cards(node, 8192)
    )


def test_the_only_cards_are_cordoned():
    assert str(cluster(a=cordoned("a")).explain(request(share(1024)), None)) == (
        "CardsCordoned: asks 1 GiB on one card. Cordoned: a card 0. "
        "Wait, or have an operator run `gpupool uncordon a 0`."
    )


def test_a_cordoned_card_with_a_fault_is_unhealthy():
    refusal = cluster(a=cordoned("a", "Xid 79")).explain(request(share(1024)), None)
    assert refusal.code == "CardsUnhealthy"
    assert "uncordon" not in refusal.detail


def test_a_full_pool_names_the_cordoned_card_if_it_has_the_room():
    pool = cluster(grant("a-0", 4096), grant("b-0", 8000), a=cordoned("a"), b=cards("b", 8192))
    assert pool.explain(request(share(4096)), None).detail.endswith(", or have a card 0 uncordoned.")
    assert "uncordon" not in pool.explain(request(share(4097)), None).detail
