import random
from collections import Counter

import pytest

from gpupool.model.grant import CardShare
from gpupool.scheduling.booking import Booking
from gpupool.scheduling.turns import EVICT_AFTER_S, Turns
from gpupool.scheduling.turns_compute import with_present_cap


class Node:
    """Cards a and b of 100 MiB. Tenants are idle after 30 s, and wait for 60."""

    def __init__(self, **needs):
        self.now, self.unparkable = 0, set()
        self.turns = Turns(lambda: self.now, lambda key: key not in self.unparkable)
        for card in "ab":
            self.turns.set_card(card, 100)
        for key, need in needs.items():
            self.join(key, need)

    def join(self, key, need):
        self.turns.join(key, need if isinstance(need, dict) else {"a": need}, idle_s=30, wait_s=60)

    def after(self, seconds=0):
        self.now += seconds
        return [f"{step.action.name} {step.key}" for step in self.turns.decide()]

    def ask(self, key):
        self.now += 0.001
        self.turns.ask(key)
        return self.after()

    def rest(self, *keys):
        for key in keys:
            self.now += 0.001
            self.turns.observe(key, on_card=True, quiet_since=self.now)

    def vacate(self, key, parked=False):
        self.turns.observe(key, on_card=False, parked=parked)
        return self.after()

    def leaving(self):
        return [key for key, seat in self.turns.seats.items() if seat.must_leave(self.now)]


def test_a_share_is_released_once_it_has_had_no_context_for_the_idle_time():
    node = Node(x=80, y=80)
    assert node.ask("x") == ["ADMIT x"]
    assert node.ask("y") == node.vacate("x") == node.after(29) == []
    assert node.turns.next_deadline() == node.now + 1
    assert node.after(1) == ["RELEASE x", "ADMIT y"]


def test_a_recalled_tenant_goes_first_and_does_not_time_out():
    node = Node(x=80, y=80, z=80)
    node.ask("x"), node.ask("y")
    node.after(1)
    node.turns.recall("z")
    assert [seat.key for seat in node.turns.queue()] == ["z", "y"]
    assert node.after(100) == ["EXPIRE y"]
    node.rest("x")
    assert node.after(30) == ["PARK x"]
    assert node.vacate("x", parked=True) == ["RELEASE x", "ADMIT z"]


def test_only_an_idle_tenant_whose_room_is_wanted_is_parked():
    node = Node(x=40, y=40, z=50)
    node.ask("x"), node.ask("y")
    node.rest("y", "x")
    assert node.after(100) == []
    assert node.ask("z") == ["PARK y"]
    assert node.after(1) == []
    assert node.vacate("y", parked=True) == ["RELEASE y", "ADMIT z"]


def test_nobody_is_parked_in_vain():
    node = Node(x=40, busy=40, z=90)
    node.ask("x"), node.ask("busy")
    node.rest("x")
    node.after(31)
    assert node.ask("z") == []
    assert node.after(60) == ["EXPIRE z"]


def test_a_small_latecomer_does_not_pass_a_waiter_on_its_card():
    node = Node(x=60, large=60, small=10, elsewhere={"b": 10}, too_large=101)
    node.ask("x")
    assert node.ask("too_large") == node.ask("large") == node.ask("small") == []
    assert node.ask("elsewhere") == ["ADMIT elsewhere"]
    node.turns.leave("x")
    assert node.after() == ["ADMIT large", "ADMIT small"]


def test_a_share_of_several_cards_wakes_on_all_or_none():
    node = Node(x={"b": 60}, both={"a": 60, "b": 60})
    node.ask("x")
    assert node.ask("both") == []
    assert not node.turns.seats["both"].held
    node.turns.leave("x")
    assert node.after() == ["ADMIT both"]


def test_way_is_made_for_reserved_memory_by_the_mildest_means():
    node = Node(empty=20, busy=30, fixed=40)
    node.unparkable.add("fixed")
    for key in ("empty", "busy", "fixed"):
        node.ask(key)
    node.vacate("empty")
    node.turns.set_card("a", 70)
    assert node.after() == ["RELEASE empty"]
    node.turns.set_card("a", 40)
    assert node.after() == ["PARK_NOW busy"]
    node.vacate("busy", parked=True)
    node.turns.set_card("a", 30)
    assert node.after() == node.leaving() == []
    node.after(EVICT_AFTER_S)
    assert node.leaving() == ["fixed"]
    node.turns.set_card("a", 40)
    assert node.after() == node.leaving() == []


def test_a_tenant_that_jumps_the_queue_goes_before_those_who_waited():
    node = Node(honest=60, intruder=60)
    node.unparkable.add("intruder")
    node.ask("honest")
    node.turns.observe("intruder", on_card=True)
    assert node.after() == node.after(EVICT_AFTER_S) == []
    assert node.leaving() == ["intruder"]


def test_memory_without_a_grant_delays_waiters_and_moves_nobody():
    node = Node(x=60, y=30)
    node.ask("x")
    node.turns.set_card("a", 100, unaccounted_mib=50)
    assert node.ask("y") == node.after(10) == node.leaving() == []


def test_a_holder_gets_its_larger_grant_only_when_that_fits():
    node = Node(x=40, y=40)
    node.ask("x"), node.ask("y")
    node.join("x", 70)
    assert node.after() == []
    assert node.turns.seats["x"].held == {"a": 40}
    node.rest("y")
    assert node.after(30) == ["PARK y"]
    assert node.vacate("y", parked=True) == ["RELEASE y", "GROW x"]


def test_no_order_of_events_lends_memory_twice_or_strands_a_waiter():
    for seed in range(40):
        chance = random.Random(seed)
        node = Node()
        for key in "uvwxyz":
            node.join(key, {card: chance.randint(10, 90) for card in chance.choice(["a", "b", "ab"])})
        seats = node.turns.seats
        for _ in range(100):
            seat = chance.choice(list(seats.values()))
            if seat.parking and chance.random() < 0.3:
                node.turns.parking_failed(seat.key)
            elif seat.on_card and chance.random() < 0.5:
                node.vacate(seat.key, parked=seat.parking)
            elif seat.on_card:
                node.rest(seat.key)
            else:
                node.ask(seat.key)
            node.after(chance.choice([0, 1, 20]))
            held = sum((Counter(each.held) for each in seats.values()), Counter())
            assert max(held.values(), default=0) <= 100
            assert all(each.held in ({}, each.needs) for each in seats.values())
            if first := next(iter(node.turns.queue()), None):
                node.after()
                assert first.asked_at is None or any(held[c] + mib > 100 for c, mib in first.needs.items())


@pytest.mark.parametrize(
    ("own", "elastic", "reserved", "busy", "cap"),
    [
        (100, True, Booking(), [], 100),
        (100, True, Booking(), [100], 50),
        (60, True, Booking(compute_percent=40), [30], 40),
        (40, False, Booking(compute_percent=40), [60, 60], 40),
        (None, False, Booking(tenants_without_compute=1), [], None),
        (None, False, Booking(tenants_without_compute=1), [90, 90], 5),
        (None, True, Booking(compute_percent=40), [None], 30),
    ],
)
def test_only_busy_elastic_shares_count_towards_compute_caps(own, elastic, reserved, busy, cap):
    share, *others = (CardShare(uuid="a", memory_mib=1, compute_percent=each) for each in (own, *busy))
    assert with_present_cap(share, reserved, others, elastic=elastic).compute_percent == cap
