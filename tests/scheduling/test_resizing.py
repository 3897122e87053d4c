import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupool.model.enforcement import WantedSize
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.proposal import larger_of
from gpupool.model.request import Role
from gpupool.scheduling.booking import obstacle
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.refusals.refusal import Refusal
from gpupool.scheduling.resizing import describe_size, resize
from gpupool.scheduling.settings import PlacementSettings
from tests.support.builders import cards, container_grant, grant

SETTINGS = PlacementSettings()


def holding(own, *neighbours, sizes=(16000,), **card_fields):
    ledger = Ledger()
    ledger.set_cards("a", cards("a", *sizes, **card_fields))
    for uid, each in enumerate(neighbours):
        ledger.hold(str(uid), each)
    ledger.hold("own", own)
    return ledger


def resized(ledger, container="main", **size):
    return resize(ledger, SETTINGS, "own", ledger.grant("own"), container, WantedSize(**size))


def test_what_is_not_given_stays_and_nothing_is_booked():
    ledger = holding(grant("a-0", 4000, 30, elastic=True))
    assert resized(ledger, memory_mib=8000) == grant("a-0", 8000, 30, elastic=True)
    assert resized(ledger, compute_percent=70) == grant("a-0", 4000, 70, elastic=True)
    assert ledger.grant("own") == grant("a-0", 4000, 30, elastic=True)


def test_a_percentage_is_of_each_card_and_every_card_must_have_the_room():
    shares = tuple(CardShare(uuid=uuid, memory_mib=1000) for uuid in ("a-0", "a-1"))
    own = Grant(node="a", containers=(ContainerGrant(container="main", cards=shares),))
    ledger = holding(own, grant("a-1", 8000), sizes=(8192, 16384))
    assert (
        describe_size(resized(ledger, memory_percent=50).containers[0])
        == "4 GiB and 8 GiB on each of 2 cards"
    )
    assert "a card 1 has room for 8.1 GiB" in resized(ledger, memory_percent=75).detail


@pytest.mark.parametrize(
    ("own", "size", "code", "saying"),
    [
        (grant("a-0", 4000, 30), {"memory_mib": 7001}, "InsufficientMemory", "Ask for 7000Mi or less"),
        (
            grant("a-0", 7000, 30),
            {"memory_mib": 7001},
            "InsufficientMemory",
            "1000 MiB is held there without",
        ),
        (grant("a-0", 4000, 30), {"compute_percent": 96}, "InsufficientCompute", "Ask for 95% or less"),
        (grant("a-0", 4000), {"compute_percent": 4}, "BelowComputeFloor", "5 or more"),
        (grant("a-0", 4000, whole=True), {"memory_mib": 1}, "WholeCards", "gpupool.io/memory"),
        (grant("a-0", 4000, name="other"), {"memory_mib": 1}, "NoSuchContainer", "one of: other"),
        (grant("a-7", 4000), {"memory_mib": 1}, "CardMissing", "a-7"),
        (grant("a-0", 4000), {"memory_mib": 0}, "InvalidSize", "1Mi"),
        (grant("a-0", 4000), {"memory_mib": 2**62}, "InvalidSize", "16Ti"),
        (grant("a-0", 4000), {"memory_percent": float("nan")}, "InvalidSize", "100%"),
        (grant("a-0", 4000), {"compute_percent": -5}, "InvalidSize", "1 to 100"),
    ],
)
def test_a_refusal_has_a_code_the_numbers_and_the_next_step(own, size, code, saying):
    refusal = resized(holding(own, grant("a-0", 8000), unaccounted_mib=1000), **size)
    assert refusal.code == code
    assert saying in refusal.detail


def test_on_an_overbooked_card_only_the_figure_that_grows_must_fit():
    ledger = holding(grant("a-0", 8000, 30), grant("a-0", 8000, 30), unaccounted_mib=4000)
    assert resized(ledger, memory_mib=7000, compute_percent=70) == grant("a-0", 7000, 70)
    assert resized(ledger, memory_mib=8001).code == "InsufficientMemory"


def test_an_app_grows_into_the_room_that_its_init_container_holds():
    containers = (container_grant("a-0", 9000, name="setup", role=Role.INIT), container_grant("a-0", 1000))
    ledger = holding(Grant(node="a", containers=containers), grant("a-0", 7000))
    assert resized(ledger, memory_mib=9000).of("main").cards[0].memory_mib == 9000
    assert "9000Mi or less" in resized(ledger, memory_mib=9001).detail


grants = st.builds(
    grant, st.just("a-0"), st.integers(1, 5000), st.none() | st.integers(1, 30), elastic=st.booleans()
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(grants, st.lists(grants, max_size=2), st.integers(1, 17000), st.integers(5, 100))
def test_a_resize_is_granted_exactly_if_the_card_carries_both_of_its_outcomes(own, neighbours, mib, percent):
    ledger = holding(own, *neighbours)
    outcome = resized(ledger, memory_mib=mib, compute_percent=percent)
    ledger.hold("own", larger_of(own, grant("a-0", mib, percent)))
    fits = obstacle(ledger.cards("a")[0], ledger.booked("a", "a-0"), SETTINGS) is None
    assert fits == (not isinstance(outcome, Refusal))
