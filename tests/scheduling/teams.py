"""Books with named tenants, for the tests of quota and preemption."""

import itertools

from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.host import Host
from gpupool.model.quota import CARD, Bound, Quota
from gpupool.scheduling.allotting import Allotter
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Claim, Stage, Tenancy
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.lineups import Applicant
from gpupool.scheduling.placer import Placer
from gpupool.scheduling.preemption.planner import Planner
from gpupool.scheduling.settings import PlacementSettings
from tests.support.builders import cards

CARD_MIB = 16000
SETTINGS = PlacementSettings()


def bound(cards=None, memory_mib=None, compute=None):
    return Bound(None if cards is None else int(cards * CARD), memory_mib, compute)


class Teams:
    def __init__(self, *, cpu_only_victims=False, **card_counts):
        self.books = Books(Ledger())
        placer = Placer(self.books.ledger, SETTINGS)
        self.allotter = Allotter(self.books, lambda request, nodes, host: placer.place(request, host, nodes))
        self.planner = Planner(self.books, SETTINGS, cpu_only_victims=cpu_only_victims)
        self._seconds = itertools.count(10**6)
        for node, count in card_counts.items():
            self.add_node(node, count)

    def add_node(self, node, count, model="Tesla T4", card_mib=CARD_MIB):
        self.books.set_cards(node, cards(node, *[card_mib] * count, model=model))
        self.books.ledger.set_host(node, Host(8000, 64000))

    def quota(self, namespace, name="gpus", **fields):
        self.books.set_quota(Quota(namespace=namespace, name=name, **fields))

    def claim(self, name, *, namespace="team", cpu=0, gang=None, **fields):
        return Claim(
            uid=name,
            name=name,
            namespace=namespace,
            host=Host(cpu, 0),
            gang=gang and (namespace, gang),
            created=str(next(self._seconds)),
            **fields,
        )

    def run(self, name, uuids, memory_mib=None, compute=None, *, stage=Stage.BOUND, elastic=False, **fields):
        """`uuids` is such as "a-0 a-1". With no memory, the cards are whole."""
        whole = memory_mib is None
        shares = tuple(
            CardShare(uuid=uuid, memory_mib=memory_mib or CARD_MIB, compute_percent=100 if whole else compute)
            for uuid in uuids.split()
        )
        granted = ContainerGrant(container="main", whole=whole, elastic=elastic, cards=shares)
        node = shares[0].uuid.rpartition("-")[0]
        self.books.hold(
            Tenancy(self.claim(name, **fields), node, Grant(node=node, containers=(granted,)), stage)
        )

    def admit(self, name, request, **fields):
        claim = self.claim(name, request=request, **fields)
        if grant := self.allotter.place(claim, None):
            self.books.hold(Tenancy(claim, grant.node, grant))
        return grant

    def applicants(self, request, count=1, *, priority=100, **fields):
        nodes = frozenset(self.books.ledger.nodes())
        claims = (self.claim(f"new-{n}", request=request, priority=priority, **fields) for n in range(count))
        return [Applicant(claim, nodes) for claim in claims]

    def victims(self, request, count=1, **fields):
        """Their names, or None if there is no plan."""
        before = dict(self.books.tenancies), self.books.version
        plan = self.planner.plan(self.applicants(request, count, **fields), count)
        assert (self.books.tenancies, self.books.version) == before
        return plan and {each.claim.name for each in plan.displaced}
