"""No memory or compute is booked twice. The checks add up Grants without the ledger's code."""

import itertools
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from gpupool.model import stored
from gpupool.model.grant import Grant
from gpupool.model.host import NO_HOST
from gpupool.model.request import Policy, Role
from gpupool.scheduling.booking import NOTHING
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.placer import Placer
from gpupool.scheduling.pricing.prices import solve_prices
from gpupool.scheduling.settings import PlacementSettings
from tests.support.builders import cards, container_grant, request, share, whole

SETTINGS = PlacementSettings()
RATIOS = st.sampled_from([1, 1.1, 2, 2, 3.33])
NODES = {"a": cards("a", 14972, 14972), "b": cards("b", 22593, 81090, 22593)}
CARDS = {card.uuid: card for node_cards in NODES.values() for card in node_cards}


@st.composite
def requests(draw):
    early = draw(st.lists(st.sampled_from([Role.INIT, Role.SIDECAR]), max_size=2))
    containers = []
    for number, role in enumerate(early + [Role.APP] * draw(st.integers(0 if early else 1, 2))):
        fields = {"name": f"c{number}", "role": role, "gpus": draw(st.sampled_from([1, 1, 1, 2, 3]))}
        compute = draw(st.sampled_from([None, None, 5, 30, 50, 95, 100]))
        kinds = [
            whole(**fields),
            share(draw(st.integers(1, 16000)), compute, **fields),
            share(draw(st.sampled_from([512, 7486, 14972])), compute, **fields),
            share(None, compute, memory_percent=draw(st.sampled_from([12.5, 50, 100])), **fields),
        ]
        containers.append(draw(st.sampled_from(kinds)))
    policies = st.sampled_from([None, *Policy])
    return request(
        *containers, node_policy=draw(policies), card_policy=draw(policies), elastic=draw(st.booleans())
    )


def moments(grant, uuid):
    """Each set of (container, share) that the pod can have on the card at one time."""
    containers = grant.containers
    together = [[c for c in containers if c.role is not Role.INIT]]
    for position, container in enumerate(containers):
        if container.role is Role.INIT:
            together.append([container, *(c for c in containers[:position] if c.role is Role.SIDECAR)])
    return {tuple((c, s) for c in group for s in c.cards if s.uuid == uuid) for group in together}


def amounts(shares):
    floor = SETTINGS.compute_floor_percent if any(s.compute_percent is None for s in shares) else 0
    return sum(s.memory_mib for s in shares), sum(s.compute_percent or 0 for s in shares) + floor


def fits(card, pods, ratio):
    """Both inequalities, for memory and for compute. Each pod is a list of (container, share)."""
    reserved = [s for pod in pods for c, s in pod if not c.elastic]
    elastic = [[s for c, s in pod if c.elastic] for pod in pods]
    for part, capacity in enumerate((card.memory_mib, 100)):
        held = amounts(reserved)[part]
        lent = amounts([*reserved, *itertools.chain(*elastic)])[part] - held
        if held + lent / Fraction(str(ratio)) > capacity:
            return False
        if any(amounts(reserved + pod)[part] > capacity for pod in elastic):
            return False
    return True


def assert_not_overbooked(grants, ratio):
    for uuid, card in CARDS.items():
        for moment in itertools.product(*(moments(grant, uuid) for grant in grants)):
            assert fits(card, moment, ratio)
            tenants = list(itertools.chain(*moment))
            assert len(tenants) == 1 or not any(c.whole for c, _ in tenants)


def empty_ledger():
    ledger = Ledger()
    for node, node_cards in NODES.items():
        ledger.set_cards(node, node_cards)
    return ledger


class Cluster(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger, self.annotations, self.uids = empty_ledger(), {}, itertools.count()

    @initialize(ratio=RATIOS)
    def the_pool_is_set_up(self, ratio):
        self.pool_settings = PlacementSettings(oversubscription_ratio=ratio)
        self.placer = Placer(self.ledger, self.pool_settings)

    @rule(asked=requests())
    def a_pod_arrives(self, asked):
        self.placer.observe(asked, NO_HOST)
        grant = self.placer.place(asked)
        if grant is None:
            assert self.placer.explain(asked, None).detail.endswith(".")
            return
        for wanted, given_to in zip(asked.containers, grant.containers, strict=True):
            assert given_to.container == wanted.container
            assert given_to.elastic == (asked.elastic and not wanted.whole)
            assert len({s.uuid for s in given_to.cards if s.uuid.startswith(grant.node)}) == wanted.gpus
            assert all(wanted.memory_mib in (None, s.memory_mib) for s in given_to.cards)
        uid = str(next(self.uids))
        self.ledger.hold(uid, grant)
        self.annotations[uid] = stored.encode(grant)

    @precondition(lambda self: self.annotations)
    @rule(data=st.data(), times=st.integers(1, 2))
    def a_pod_ends(self, data, times):
        uid = data.draw(st.sampled_from(sorted(self.annotations)))
        del self.annotations[uid]
        for _ in range(times):
            self.ledger.release(uid)

    @precondition(lambda self: self.placer.prices_due)
    @rule()
    def prices_are_learned(self):
        self.placer.adopt(solve_prices(self.placer.survey()))

    @rule()
    def the_watch_repeats_itself(self):
        for uid, text in self.annotations.items():
            self.ledger.hold(uid, stored.decode(text, Grant))

    @rule()
    def the_controller_restarts(self):
        before, self.ledger = self.ledger, empty_ledger()
        self.placer = Placer(self.ledger, self.pool_settings)
        self.the_watch_repeats_itself()
        assert all(self.ledger.booked(uuid[0], uuid) == before.booked(uuid[0], uuid) for uuid in CARDS)

    @invariant()
    def nothing_is_booked_twice(self):
        grants = [stored.decode(text, Grant) for text in self.annotations.values()]
        assert_not_overbooked(grants, self.pool_settings.oversubscription_ratio)

    def teardown(self):
        for uid in self.annotations:
            self.ledger.release(uid)
        assert all(self.ledger.booked(uuid[0], uuid) == NOTHING for uuid in CARDS)


TestCluster = Cluster.TestCase
TestCluster.settings = settings(max_examples=60, stateful_step_count=30)


@given(st.lists(st.integers(1, 30000), max_size=40))
def test_a_share_is_refused_only_when_no_card_has_the_room(sizes):
    ledger, free = empty_ledger(), {uuid: card.memory_mib for uuid, card in CARDS.items()}
    placer = Placer(ledger, SETTINGS)
    for number, size in enumerate(sizes):
        grant = placer.place(request(share(size)))
        assert (grant is not None) == (size <= max(free.values()))
        if grant:
            ledger.hold(str(number), grant)
            free[grant.containers[0].cards[0].uuid] -= size


MEMORY_MIB = st.sampled_from([1, 100, 250, 333, 334, 500, 550, 1000])
COMPUTE = st.sampled_from([None, None, 1, 5, 45, 50, 95, 100])


@given(RATIOS, st.lists(st.tuples(MEMORY_MIB, COMPUTE, st.booleans()), max_size=20))
def test_a_share_is_granted_exactly_when_both_inequalities_hold(ratio, asks):
    (card,), ledger, pods = cards("a", 1000), Ledger(), []
    ledger.set_cards("a", (card,))
    placer = Placer(ledger, PlacementSettings(oversubscription_ratio=ratio))
    for number, (memory_mib, compute, elastic) in enumerate(asks):
        container = container_grant(card.uuid, memory_mib, compute, elastic=elastic)
        pod, asked = [(container, container.cards[0])], request(share(memory_mib, compute), elastic=elastic)
        expected = fits(card, [*pods, pod], ratio)
        assert bool(placer.alternatives(asked, NO_HOST, None)) == expected
        grant = placer.place(asked)
        assert grant == (Grant(node="a", containers=(container,)) if expected else None)
        if grant:
            ledger.hold(str(number), grant)
            pods.append(pod)
