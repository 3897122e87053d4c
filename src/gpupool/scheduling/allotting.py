"""Places a pod within its namespace's ceilings, and the pods of a gang together."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack

from msgspec.structs import astuple, replace

from gpupool.model.grant import Grant
from gpupool.model.host import NO_HOST, Host
from gpupool.model.request import Request
from gpupool.scheduling.books import Books
from gpupool.scheduling.card_filter import accepts_model
from gpupool.scheduling.charges import expected_charges
from gpupool.scheduling.claim import Claim, Stage, Tenancy
from gpupool.scheduling.lineups import Applicant, lineups
from gpupool.scheduling.placer import Nodes
from gpupool.scheduling.quotas import Excess
from gpupool.scheduling.remote import NoReach, Reach, cards_asked, cards_in, largest_leg, legs_for

Find = Callable[[Request, Nodes, Host], Grant | None]


class Allotter:
    """Books nothing."""

    def __init__(self, books: Books, find: Find, reach: Reach | None = None) -> None:
        self._books, self._find, self._reach = books, find, reach or NoReach()

    def place(self, claim: Claim, nodes: Nodes) -> Grant | None:
        request = self.allowed_request(claim)
        while grant := self._anywhere(claim, request, nodes):
            if not self._books.excess(claim.namespace, grant):
                return grant
            # Several containers can cost more than was expected of them.
            request = _barring(request, self._books.charge_of(grant))
        return None

    def excess(self, claim: Claim, nodes: Nodes) -> Excess | None:
        """For a pod that `place` refused: the ceiling that is to blame, if one is."""
        barred = self._books.barred_models(claim.namespace, claim.request)
        models = (model for model, _ in expected_charges(claim.request, self._books.kinds))
        accepted = {model for model in models if accepts_model(claim.request.cards, model)}
        if accepted and accepted <= barred.keys():
            # Raising a ceiling on one model is no help while another counts them all.
            excesses = (barred[model] for model in sorted(accepted))
            return min(excesses, key=lambda each: (bool(each.quota.model), astuple(each.asked)))
        limited = self._books.quotas.of(claim.namespace)
        unlimited = self._anywhere(claim, claim.request, nodes) if limited else None
        if unlimited is None:
            return None
        return self._books.excess(claim.namespace, unlimited) or next(iter(barred.values()), None)

    def allowed_request(self, claim: Claim) -> Request:
        """The pod's request, kept off the models on which it would pass a ceiling."""
        return _barring(claim.request, self._books.barred_models(claim.namespace, claim.request))

    def place_strictly(self, claim: Claim, nodes: Collection[str]) -> Grant | None:
        """For nodes whose CPU and RAM kube-scheduler has not checked."""
        grant = self.place(claim, nodes)
        if grant and not has_host_room(self._books, grant.node, claim.host):
            return self.place(claim, [node for node in nodes if has_host_room(self._books, node, claim.host)])
        return grant

    def place_gang(self, members: Sequence[Applicant], needed: int) -> list[Tenancy]:
        """Room for as many as fit, which may be fewer than `needed`: then nobody is to get any."""
        best: list[Tenancy] = []
        for lineup in lineups(self._books, members):
            if len(placed := self._place_each(lineup)) > len(best):
                best = placed
            if len(best) >= needed:
                break
        return best

    def legs_within_reach(self, claim: Claim) -> list[Grant]:
        """For a pod that `place` refused: the remote cards that it could have had."""
        return list(legs_for(claim.request, self._reach.lenders(claim), self._find_leg))

    def _anywhere(self, claim: Claim, request: Request, nodes: Nodes) -> Grant | None:
        """On one node if it can be. Else the pod goes where most of its cards are, and borrows the rest."""
        grant = self._find(request, nodes, claim.host)
        if grant or not (lenders := self._reach.lenders(claim)):
            return grant
        hosts, asked, own = self._reach.hosts(claim, nodes), cards_asked(request), None
        if not request.cards.same_numa_node:
            own = largest_leg(request, asked - 1, lenders.intersection(hosts), self._find_leg)
        legs = tuple(legs_for(request, lenders, self._find_leg, own)) if hosts else ()
        if cards_in(legs) < asked:
            return None
        return Grant(node=own.node if own else hosts[0], containers=(), legs=legs)

    def _find_leg(self, request: Request, nodes: Collection[str]) -> Grant | None:
        return self._find(request, nodes, NO_HOST)

    def _place_each(self, members: Sequence[Applicant]) -> list[Tenancy]:
        placed: list[Tenancy] = []
        hopeless = set()
        with ExitStack() as what_if:
            for member in members:
                claim, nodes = member.claim, member.nodes_beside(placed)
                if (asked := (claim.request, claim.host, nodes)) in hopeless:
                    continue
                if grant := self.place_strictly(claim, nodes):
                    placed.append(Tenancy(claim, grant.node, grant, Stage.HELD))
                    what_if.enter_context(self._books.supposing(placed[-1:]))
                else:
                    hopeless.add(asked)
        return placed


def has_host_room(books: Books, node: str, host: Host) -> bool:
    free = books.free_host(node)
    return free is None or covers(free, host)


def covers(free: Host, asked: Host) -> bool:
    """As in kube-scheduler, a pod that asks for no CPU or no RAM fits on a node that has overdrawn it."""
    enough_cpu = not asked.cpu_milli or asked.cpu_milli <= free.cpu_milli
    return enough_cpu and (not asked.memory_mib or asked.memory_mib <= free.memory_mib)


def _barring(request: Request, models: Collection[str]) -> Request:
    if not models:
        return request
    barred = tuple(sorted({*request.cards.barred_models, *models}))
    return replace(request, cards=replace(request.cards, barred_models=barred))
