"""How long it takes to decide a preemption on 1,000 full nodes of eight simulated cards.

The victims of each decision leave and return before the next, so the planner has changes to take in.
"""

import gc
import itertools
import random
import statistics
import time

import click

from gpupool.cli.controller import COLLECT_AFTER_ALLOCATIONS
from gpupool.model.budget import Budget
from gpupool.model.card import Card
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.host import Host
from gpupool.model.quota import CARD, Bound, Quota
from gpupool.model.request import ContainerRequest, Request
from gpupool.model.selector import Selector
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Claim, Stage, Tenancy
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.lineups import Applicant
from gpupool.scheduling.preemption.planner import Planner
from gpupool.scheduling.settings import PlacementSettings

CARDS, CARD_MIB, NAMESPACES = 8, 80000, 40
NODE_HOST = Host(64000, 512000)
# Tenants on each card of a node; None is a pod that has the card whole.
LAYOUTS = (None, 2, 4, 4, 8)
_serial = itertools.count(10**9)


def share(memory_mib: int) -> Request:
    return Request(containers=(ContainerRequest(container="main", gpus=1, memory_mib=memory_mib),))


def whole(gpus: int) -> Request:
    return Request(containers=(ContainerRequest(container="main", gpus=gpus, whole=True),))


# What it asks for, its CPU, its namespace, its priority, and how many pods it is.
CASES = {
    "a share": (share(30000), 0, "team-0", 1000, 1),
    "a share, and 12 cores": (share(30000), 12000, "team-0", 1000, 1),
    "a whole card": (whole(1), 4000, "team-0", 1000, 1),
    "eight whole cards": (whole(8), 32000, "team-0", 1000, 1),
    "a guarantee taken back": (share(30000), 1000, "owner", 0, 1),
    "at its ceiling": (share(30000), 1000, "team-2", 1000, 1),
    "nobody can make room": (whole(1), 65000, "team-0", 1000, 1),
    "a gang of eight cards": (whole(1), 4000, "team-0", 1000, 8),
}


def claim(namespace: str, priority: int, cpu_milli: int, **fields: object) -> Claim:
    name, host = str(next(_serial)), Host(cpu_milli, cpu_milli * 4)
    return Claim(
        uid=name, name=name, created=name, namespace=namespace, priority=priority, host=host, **fields
    )  # type: ignore[arg-type]


def full_pool(nodes: int) -> Books:
    """A twentieth of the pods are under disruption budgets, and a third of the whole cards in gangs."""
    books, dice = Books(Ledger()), random.Random(1)
    for number in range(NAMESPACES):
        namespace = f"team-{number}"
        guarantee = Bound(nodes * CARDS * CARD // NAMESPACES * (2 if number % 10 == 3 else 1) * 3 // 4)
        books.set_quota(Quota(namespace=namespace, name="gpus", guarantee=guarantee))
        books.set_budget((namespace, "web"), Budget(Selector({"app": "web"}), number % 2))
    books.set_quota(Quota(namespace="owner", name="gpus", guarantee=Bound(100 * CARD)))
    for node in (f"node-{number}" for number in range(nodes)):
        cards = tuple(
            Card(uuid=f"{node}-{n}", index=n, model="A100", memory_mib=CARD_MIB) for n in range(CARDS)
        )
        books.set_cards(node, cards)
        books.ledger.set_host(node, NODE_HOST)
        for card in cards:
            fill(books, node, card, dice)
    used = books.quotas.used(next(iter(books.quotas.of("team-2"))), tuple(Stage))
    books.set_quota(Quota(namespace="team-2", name="most", ceiling=Bound(used.microcards)))
    return books


def fill(books: Books, node: str, card: Card, dice: random.Random) -> None:
    tenants = dice.choice(LAYOUTS)
    for _ in range(tenants or 1):
        namespace = f"team-{dice.randrange(NAMESPACES)}"
        gang = (namespace, f"job-{dice.randrange(4)}") if tenants is None and dice.random() < 1 / 3 else None
        labels = {"app": "web" if dice.random() < 0.05 else "batch"}
        cpu_milli = NODE_HOST.cpu_milli // CARDS // (tenants or 1)
        owner = claim(namespace, dice.choice((0, 10, 100, 500)), cpu_milli, gang=gang, labels=labels)
        part = CardShare(
            uuid=card.uuid, memory_mib=CARD_MIB // (tenants or 1), compute_percent=100 // (tenants or 1)
        )
        granted = ContainerGrant(container="main", whole=tenants is None, cards=(part,))
        books.hold(Tenancy(owner, node, Grant(node=node, containers=(granted,))))


def decide(books: Books, planner: Planner, case: str) -> tuple[float, int | None]:
    """The milliseconds, and how many pods would be evicted."""
    request, cpu_milli, namespace, priority, pods = CASES[case]
    nodes, gang = frozenset(books.ledger.nodes()), (namespace, "new") if pods > 1 else None
    members = [
        Applicant(claim(namespace, priority, cpu_milli, request=request, gang=gang), nodes)
        for _ in range(pods)
    ]
    began = time.perf_counter()
    plan = planner.plan(members, pods)
    elapsed_ms = (time.perf_counter() - began) * 1000
    for tenancy in plan.displaced if plan else ():
        books.release(tenancy.claim.uid)
        books.hold(tenancy)
    return elapsed_ms, len(plan.displaced) if plan else None


@click.command()
@click.option("--nodes", default=1000)
@click.option("--rounds", default=30)
def main(nodes: int, rounds: int) -> None:
    gc.set_threshold(COLLECT_AFTER_ALLOCATIONS)
    books = full_pool(nodes)
    planner, began = Planner(books, PlacementSettings()), time.perf_counter()
    planner.tables.catch_up()
    print(f"{nodes} nodes, {len(books.tenancies)} pods; tables built in {time.perf_counter() - began:.2f} s")
    for case in CASES:
        times_ms, evicted = zip(*(decide(books, planner, case) for _ in range(rounds)), strict=True)
        outcome = "no plan" if evicted[0] is None else f"{evicted[0]} evicted"
        median_ms = statistics.median(times_ms)
        print(f"{case:26} median {median_ms:6.1f} ms   worst {max(times_ms):6.1f} ms   {outcome}")


if __name__ == "__main__":
    main()
