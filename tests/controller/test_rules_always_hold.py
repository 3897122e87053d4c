"""Arrivals, ends, preemptions, resizes and restarts in any order, checked from the pods alone."""

import asyncio
import os
from collections import Counter, defaultdict
from itertools import combinations

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.enforcement import WantedSize
from gpupool.model.grant import ContainerGrant, Grant
from gpupool.model.names import GRANT_ANNOTATION, MIN_AVAILABLE_LABEL
from gpupool.model.proposal import larger_of
from gpupool.picture.claims import request_of
from gpupool.scheduling.node_search import share_of
from gpupool.scheduling.resizing import resize
from tests.controller.remote_stage import RemoteStage, anywhere
from tests.controller.stage import CARD_MIB, NODE_CPU
from tests.support.builders import request, share, whole

RATIO = 2
# Over all runs, to show that they reach what they are meant to check.
HAPPENED = Counter()
GUARANTEE_MIB = {"red": CARD_MIB, "blue": CARD_MIB // 2, "grey": 0}
CEILING_MIB = {"red": 2 * CARD_MIB, "blue": 2 * CARD_MIB}
sizes_mib = st.sampled_from([4000, 8000, 12000])
shares = st.builds(share, sizes_mib, st.sampled_from([10, 40, 70]))
asks = st.one_of(
    st.builds(request, shares, elastic=st.sampled_from([False, False, True])),
    st.builds(request, st.builds(whole, st.integers(1, 2))),
    st.builds(anywhere, sizes_mib, st.sampled_from([10, 40]), gpus=st.integers(1, 3)),
)
traits = st.fixed_dictionaries(
    {
        "namespace": st.sampled_from(sorted(GUARANTEE_MIB)),
        "priority": st.integers(0, 2),
        "cpu": st.sampled_from([0, 1, 5]),
        "labels": st.sampled_from([{}, {}, {"app": "web"}]),
    }
)


def shares_of(pod):
    held = (each for part in pod.grant().parts for each in part.containers)
    return [(card, each.elastic) for each in held for card in each.cards]


def holders(bound):
    """A server pod holds cards of its own only once its tenant has gone."""
    uids = {pod.metadata.uid for pod in bound}
    return [pod for pod in bound if not (served := pod.grant().serves) or served.uid not in uids]


class Pool(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner, self.stage, self.count = asyncio.Runner(), RemoteStage(a=2, b=1, c=0), 0
        self.seen_evicted, self.started, self.lost_a_pod = 0, set(), set()

    @initialize(crowd=st.lists(st.tuples(asks, traits), min_size=4, max_size=6))
    def start(self, crowd):
        stage = self.stage
        self.runner.run(stage.lead())
        for namespace, ceiling in CEILING_MIB.items():
            stage.set_quota(
                namespace,
                guarantee={"memory": f"{GUARANTEE_MIB[namespace]}Mi"},
                ceiling={"memory": f"{ceiling}Mi"},
            )
            stage.set_budget(namespace, "web", 1)
        stage.after_each_write = self.check_each_write
        for asked, fields in crowd:
            self.arrive(asked, fields)

    @rule(asked=asks, fields=traits)
    def arrive(self, asked, fields):
        self.count += 1
        self.stage.add(f"pod{self.count}", asked, **fields)
        self.runner.run(self.stage.step())

    @rule(asked=asks, fields=traits, size=st.integers(2, 3))
    def gang_arrives(self, asked, fields, size):
        self.count += 1
        self.stage.add_gang(f"gang{self.count}", size, asked, **fields)

    @rule(most=st.integers(1, 3))
    def schedule_a_few(self, most):
        self.runner.run(self.stage.schedule(most))

    @rule(seconds=st.sampled_from([0, 1, 11]))
    def time_passes(self, seconds):
        self.runner.run(self.stage.step(seconds))

    @precondition(lambda self: self.stage.pods)
    @rule(number=st.integers(0, 20))
    def one_ends(self, number):
        names = sorted(self.stage.leaving() or self.stage.pods)
        name = names[number % len(names)]
        self.lost_a_pod.add(name.partition("-")[0])
        self.stage.end(name)

    @precondition(lambda self: self.stage.bound())
    @rule(number=st.integers(0, 20), memory_mib=sizes_mib, compute=st.sampled_from([None, 10, 70]))
    def resize_one(self, number, memory_mib, compute):
        stage, pool = self.stage, self.stage.term.pool
        name = sorted(stage.bound())[number % len(stage.bound())]
        uid, old = f"uid-{name}", stage.pod(name).grant()
        if old.legs or old.serves:
            return
        wanted = WantedSize(memory_mib=memory_mib, compute_percent=compute)
        new = resize(pool.ledger, pool.settings, uid, old, "main", wanted)
        if isinstance(new, Grant) and not pool.books.quota_refusal(uid, larger_of(old, new)):
            HAPPENED["resize"] += new != old
            stage.pods[name]["metadata"]["annotations"][GRANT_ANNOTATION] = stored.encode(new)
            stage.touch(name)

    @rule()
    def restart(self):
        self.runner.run(self.stage.lead())

    @rule()
    def come_to_rest(self):
        stage = self.stage
        for _ in range(2):
            self.runner.run(stage.settle())
            self.runner.run(stage.step(700))
        self.runner.run(stage.settle())
        pods = {name: stage.pod(name) for name in stage.pods}
        served, tenancies = stage.served(), stage.term.pool.books.tenancies.values()
        pods = {name: pod for name, pod in pods.items() if name not in served}
        bound = {name: pods[name] for name in stage.bound() - served.keys()}
        HAPPENED["remote"] += len(served)
        assert Counter(served.values()) == +Counter({name: len(stage.legs(name)) for name in bound})
        booked = {each.claim.name: each.grant for each in tenancies if each.holds_cards}
        assert booked == {name: pod.grant() for name, pod in bound.items()}, "room is held for nobody"
        for gang, running in Counter(pod.group for pod in bound.values() if pod.group).items():
            HAPPENED["gang"] += 1
            size = int(
                next(pod for pod in pods.values() if pod.group == gang).metadata.labels[MIN_AVAILABLE_LABEL]
            )
            assert running == size or gang in self.started & self.lost_a_pod, "half a gang runs"
        for name in pods.keys() - bound.keys():
            assert pods[name].group or not self.has_room_for(name, list(bound.values())), (
                f"{name} waits in vain"
            )

    def teardown(self):
        try:
            if self.stage.term:
                self.come_to_rest()
        finally:
            self.runner.close()

    def check_each_write(self):
        bound = [self.stage.pod(name) for name in self.stage.bound()]
        self.started |= {pod.group for pod in bound}
        assert not violations(holders(bound))
        for name in self.stage.evicted[self.seen_evicted :]:
            self.check_victim(self.stage.pod(name))
        self.seen_evicted = len(self.stage.evicted)

    def check_victim(self, victim):
        """Someone who waits outranks it in its own namespace, or it ran on borrowed cards."""
        stage, namespace = self.stage, victim.metadata.namespace
        HAPPENED["eviction"] += 1
        waiting = [stage.pod(name) for name in stage.pods.keys() - stage.bound()]
        own = [pod for pod in waiting if pod.metadata.namespace == namespace]
        # Room that is held for the namespace counts as its use too.
        grants = [each.grant for each in stage.term.pool.books.of_namespace(namespace)]
        used = sum(
            card.memory_mib
            for grant in grants
            for part in grant.parts
            for each in part.containers
            for card in each.cards
        )
        assert any(pod.spec.priority > victim.spec.priority for pod in own) or (
            len(waiting) > len(own) and used > GUARANTEE_MIB[namespace]
        )

    def has_room_for(self, name, bound):
        real = self.stage.pod(name)
        asked = request_of(real)
        (wanted,) = asked.containers
        everywhere = [card for cards in self.stage.cards.values() for card in cards]
        for node, own in self.stage.cards.items():
            cards = everywhere if asked.tunnelled else own
            for chosen in combinations(cards, wanted.gpus):
                parts = tuple(share_of(card, wanted) for card in chosen)
                granted = ContainerGrant(
                    container="main", whole=wanted.whole, elastic=asked.elastic, cards=parts
                )
                annotations = {GRANT_ANNOTATION: stored.encode(Grant(node=node, containers=(granted,)))}
                trial = Pod(
                    replace(real.metadata, annotations=annotations), replace(real.spec, node_name=node)
                )
                if not violations([*bound, trial]):
                    return True
        return False


def violations(bound):
    """The cards, nodes and namespaces that these pods overdraw."""
    reserved, elastic, cpu, used = defaultdict(list), defaultdict(list), Counter(), Counter()
    for each in bound:
        cpu[each.spec.node_name] += each.host.cpu_milli
        for card, is_elastic in shares_of(each):
            used[each.metadata.namespace] += card.memory_mib
            for capacity, amount in ((CARD_MIB, card.memory_mib), (100, card.compute_percent)):
                (elastic if is_elastic else reserved)[card.uuid, capacity].append(amount)
    return [
        *(
            key
            for key in {*reserved, *elastic}
            if sum(reserved[key]) + max(sum(elastic[key]) / RATIO, *elastic[key], 0) > key[1]
        ),
        *(node for node, milli in cpu.items() if milli > NODE_CPU * 1000),
        *(namespace for namespace, ceiling in CEILING_MIB.items() if used[namespace] > ceiling),
    ]


def test_the_rules_always_hold():
    """GPUPOOL_EXAMPLES asks for more runs. Shrinking a failure would take minutes."""
    runs = int(os.environ.get("GPUPOOL_EXAMPLES", "60"))
    chosen = settings(max_examples=runs, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(Pool, settings=chosen)
    assert min(HAPPENED[kind] for kind in ("eviction", "gang", "resize", "remote")) >= 10, HAPPENED
