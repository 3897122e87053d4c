"""The victims for a pod whose cards may be on other nodes: leg by leg, the largest first."""

from collections.abc import Callable, Collection
from contextlib import ExitStack

from msgspec.structs import replace

from gpupool.model.grant import Grant
from gpupool.model.host import NO_HOST
from gpupool.model.request import Request
from gpupool.scheduling.allotting import has_host_room
from gpupool.scheduling.claim import Stage, Tenancy
from gpupool.scheduling.preemption.on_node import Choice
from gpupool.scheduling.preemption.rights import Rights
from gpupool.scheduling.preemption.victims import Victim, cost_of, leaving
from gpupool.scheduling.remote import Reach, cards_asked, cards_in, legs_for

Cheapest = Callable[[Rights, Collection[str]], Choice | None]


def remote_choice(rights: Rights, reach: Reach, nodes: Collection[str], cheapest: Cheapest) -> Choice | None:
    """Nobody is evicted for the pod's CPU and RAM: one of `nodes` must have those free."""
    books, claim = rights.books, rights.claim
    hosts = reach.hosts(claim, nodes)
    if not hosts or not has_host_room(books, hosts[0], claim.host):
        return None
    choices: dict[Grant, Choice] = {}
    victims: list[Victim] = []

    def find(part: Request, lenders: Collection[str]) -> Grant | None:
        choice = cheapest(rights.of_part(replace(claim, request=part, host=NO_HOST), victims), lenders)
        if choice:
            choices[choice.grant] = choice
        return choice.grant if choice else None

    grant = Grant(node=hosts[0], containers=())
    with ExitStack() as what_if:
        for leg in legs_for(claim.request, reach.lenders(claim), find):
            grant = replace(grant, legs=(*grant.legs, leg))
            victims += choices[leg].victims
            # So that the next leg is judged with these counted against the quota.
            so_far = Tenancy(claim, grant.node, grant, Stage.PLACING)
            what_if.enter_context(books.supposing([*leaving(choices[leg].victims), so_far]))
    if cards_in(grant.legs) < cards_asked(claim.request) or not rights.justify(victims, grant):
        return None
    return Choice(grant, tuple(victims), cost_of(victims))
