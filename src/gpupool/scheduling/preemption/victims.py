"""What can be evicted as one, and what that costs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from gpupool.scheduling.booking import Booking, footprint
from gpupool.scheduling.books import Books, BudgetKey
from gpupool.scheduling.charges import amount_on
from gpupool.scheduling.claim import Stage, Tenancy

# Below every PriorityClass: giving up room that is merely held ends no work.
NO_PRIORITY = -(2**31)
SLOW_GRACE_S = 60
_NO_DIGIT = re.compile(r"\D")


class Cost(NamedTuple):
    """Compared in this order. Of equals the youngest goes, having the least work to lose."""

    top_priority: int
    pods: int
    # Those that may take long to end.
    slow_pods: int
    microcards: int
    age: int


@dataclass(frozen=True, eq=False)
class Victim:
    """One pod, or a whole gang."""

    tenancies: tuple[Tenancy, ...]
    # By card UUID.
    bookings: dict[str, Booking]
    cost: Cost
    # One entry for each disruption.
    budgets: tuple[BudgetKey, ...]
    # Whether priority alone is not enough to displace it.
    reclaimed: bool

    @property
    def namespace(self) -> str:
        return self.tenancies[0].claim.namespace


def victim_of(
    books: Books, members: Sequence[Tenancy], budgets: Iterable[BudgetKey], *, reclaimed: bool
) -> Victim:
    bookings: dict[str, Booking] = {}
    microcards = 0
    for each in (part for member in members for part in (member, *member.legs)):
        cards = books.ledger.cards(each.node)
        for uuid, booking in footprint(each.grant.containers if each.grant else ()).items():
            bookings[uuid] = bookings[uuid] + booking if uuid in bookings else booking
            card = next((card for card in cards if card.uuid == uuid), None)
            microcards += amount_on(card, booking).microcards
    running = [each.claim for each in members if each.stage is Stage.BOUND]
    cost = Cost(
        max((claim.priority for claim in running), default=NO_PRIORITY),
        len(running),
        sum(claim.grace_s > SLOW_GRACE_S for claim in running),
        microcards,
        -int(_NO_DIGIT.sub("", members[0].claim.created) or 0),
    )
    return Victim(tuple(members), bookings, cost, tuple(budgets), reclaimed)


def cost_of(victims: Iterable[Victim]) -> Cost:
    top_priority, pods, slow_pods, microcards, age = NO_PRIORITY, 0, 0, 0, 0
    for victim in victims:
        cost = victim.cost
        top_priority = max(top_priority, cost.top_priority)
        pods, slow_pods = pods + cost.pods, slow_pods + cost.slow_pods
        microcards, age = microcards + cost.microcards, age + cost.age
    return Cost(top_priority, pods, slow_pods, microcards, age)


def leaving(victims: Iterable[Victim]) -> list[Tenancy]:
    return [replace(each, stage=Stage.LEAVING) for victim in victims for each in victim.tenancies]
