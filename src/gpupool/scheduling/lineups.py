"""Pods that wait for a node, the rules among those of one gang, and the orders in which to try them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpupool.scheduling.books import Books
from gpupool.scheduling.card_filter import accepts, takes
from gpupool.scheduling.claim import Claim, Stage, Tenancy

# For a topology key, the value that each node has.
Domains = Mapping[str, str]


class Spread(NamedTuple):
    domains: Domains
    max_skew: int
    # The UIDs of the gang's pods that it counts.
    counted: frozenset[str]


@dataclass(frozen=True)
class Applicant:
    """A pod with no node, and the nodes that would have it if they had the room."""

    claim: Claim
    nodes: frozenset[str]
    # By the UID of another pod of its gang: the topologies in which the two may not share a domain.
    apart: Mapping[str, Sequence[Domains]] = field(default_factory=dict)
    # The topology in one domain of which its whole gang must be.
    together: Domains | None = None
    spreads: Sequence[Spread] = ()

    def nodes_beside(self, placed: Collection[Tenancy]) -> frozenset[str]:
        taken: dict[int, tuple[Domains, set[str]]] = {}
        for other in placed:
            for domains in self.apart.get(other.claim.uid, ()):
                if other.node in domains:
                    taken.setdefault(id(domains), (domains, set()))[1].add(domains[other.node])
        nodes = self.nodes
        for domains, values in taken.values():
            nodes = frozenset(node for node in nodes if domains.get(node) not in values)
        for domains, max_skew, counted in self.spreads if placed else ():
            counts = Counter(domains.get(each.node) for each in placed if each.claim.uid in counted)
            most = max_skew + min((counts[value] for value in set(domains.values())), default=0)
            nodes = frozenset(node for node in nodes if counts[domains.get(node)] < most)
        return nodes


def lineups(books: Books, members: Sequence[Applicant]) -> Iterator[Sequence[Applicant]]:
    """In each domain, if the gang must stay within one: as given, and then with the choosiest pods first."""
    for confined in _confinements(books, members):
        yield confined
        if len({(each.claim.request, each.claim.host, each.nodes) for each in confined}) > 1:
            choosiest_first = _choosiest_first(books, confined)
            if [each.claim.uid for each in choosiest_first] != [each.claim.uid for each in confined]:
                yield choosiest_first


def _confinements(books: Books, members: Sequence[Applicant]) -> Iterator[Sequence[Applicant]]:
    domains = next((member.together for member in members if member.together is not None), None)
    if domains is None:
        yield members
        return
    gang = members[0].claim.gang
    running = [each for each in books.in_gang(gang) if each.stage is Stage.BOUND] if gang else []
    settled = {domains.get(each.node) for each in running}
    nodes_by_value: dict[str, set[str]] = {}
    for node, value in domains.items():
        if value in settled or not settled:
            nodes_by_value.setdefault(value, set()).add(node)
    for _, nodes in sorted(nodes_by_value.items()):
        yield [replace(each, nodes=each.nodes & nodes) for each in members]


def _choosiest_first(books: Books, members: Sequence[Applicant]) -> list[Applicant]:
    """By how many cards each could use if all were empty, and then the largest."""
    ranks: dict[object, tuple[int, float, int]] = {}

    def rank(member: Applicant) -> tuple[int, float, int]:
        request, host = member.claim.request, member.claim.host
        if (key := (request, host, member.nodes)) not in ranks:
            least_mib = max(each.memory_mib or 0 for each in request.containers)
            cards = (card for node in member.nodes for card in books.ledger.cards(node))
            usable = [
                card.memory_mib
                for card in cards
                if card.memory_mib >= least_mib and accepts(request.cards, card)
                if any(takes(card, each) for each in request.containers)
            ]
            size = sum(each.cards_taken(max(usable, default=1)) for each in request.staying)
            ranks[key] = len(usable), -size, -host.cpu_milli
        return ranks[key]

    return sorted(members, key=rank)
