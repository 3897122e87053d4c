"""Where a pod with remote cards may run, and which nodes may lend to it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import convert

from gpupool.admission import AdmissionSettings
from gpupool.kube.constraints import Taint, Toleration
from gpupool.kube.nodes import Node
from gpupool.kube.pods import Amounts
from gpupool.model.grant import Grant
from gpupool.model.host import NO_HOST, Host
from gpupool.model.quantity import parse_quantity
from gpupool.picture.node_rules import NodeRules
from gpupool.scheduling.allotting import has_host_room
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Claim
from gpupool.scheduling.placer import Nodes, Placer
from gpupool.scheduling.remote import cards_asked, cards_in


class RemoteTerms(NamedTuple):
    """What placement must know of the server pods."""

    tolerations: tuple[Toleration, ...] = ()
    server_host: Host = NO_HOST
    # GPU pods get a RuntimeClass, whose handler a node with no card is unlikely to have.
    needs_gpu_runtime: bool = False

    @classmethod
    def of(cls, settings: AdmissionSettings) -> Self | None:
        """None while the engine is off."""
        remote = settings.remote
        if not remote.enabled:
            return None
        host = _requested(remote.server_resources) + _requested(remote.server_tunnel_resources)
        tolerations = convert(remote.server_tolerations, tuple[Toleration, ...])
        return cls(tolerations, host, bool(settings.runtime_class_name))


def _requested(resources: dict[str, Any]) -> Host:
    amounts = {key: str(amount) for key, amount in (resources.get("requests") or {}).items()}
    return convert(amounts, Amounts).host


class RemoteReach:
    def __init__(
        self,
        terms: RemoteTerms | None,
        books: Books,
        placer: Placer,
        rules: NodeRules,
        closed_reason: Callable[[str], str | None],
    ) -> None:
        self._terms, self._books, self._placer = terms, books, placer
        self._rules, self._closed_reason = rules, closed_reason
        # The share slots that each node's kubelet knows of, if any, and the node's taints.
        self._nodes: dict[str, tuple[int | None, tuple[Taint, ...]]] = {}

    def node_changed(self, node: Node) -> bool:
        """Returns whether a waiting pod could now fit, which kube-scheduler may not see."""
        slots = node.status.allocatable.share_slots
        state = None if slots is None else int(parse_quantity(slots) or 0), node.barring_taints
        before, self._nodes[node.metadata.name] = self._nodes.get(node.metadata.name), state
        return self._terms is not None and state != before

    def node_removed(self, node: Node) -> None:
        self._nodes.pop(node.metadata.name, None)

    def applies_to(self, claim: Claim) -> bool:
        return self._terms is not None and claim.request.tunnelled

    def lenders(self, claim: Claim) -> frozenset[str]:
        if self._terms is None or not self.applies_to(claim):
            return frozenset()
        books, host = self._books, self._terms.server_host
        nodes = self.welcoming(claim.tolerations).intersection(books.ledger.nodes())
        return nodes if host == NO_HOST else frozenset(n for n in nodes if has_host_room(books, n, host))

    def welcoming(self, tolerations: tuple[Toleration, ...]) -> frozenset[str]:
        """A pod's selectors choose only where it runs. Taints keep its servers out as they would the pod."""
        extra = self._terms.tolerations if self._terms else ()
        return self._rules.tolerated((*tolerations, *extra))

    def hosts(self, claim: Claim, nodes: Nodes) -> list[str]:
        """Nodes with no card first, so that no more cards are stranded; then by their free CPU."""
        books, count = self._books, cards_asked(claim.request)

        def rank(node: str) -> tuple[bool, bool, int, str]:
            free_cpu = (books.free_host(node) or NO_HOST).cpu_milli
            return not has_host_room(books, node, claim.host), bool(books.ledger.cards(node)), -free_cpu, node

        return sorted((node for node in self._named(nodes) if not self._unfit(node, count)), key=rank)

    def unfit_hosts(self, claim: Claim, nodes: Nodes) -> list[tuple[str, str]]:
        reasons = ((node, self._unfit(node, cards_asked(claim.request))) for node in self._named(nodes))
        return [(node, why) for node, why in reasons if why]

    def obstacle(self, grant: Grant) -> str | None:
        """Why a pod cannot be given this remote Grant now."""
        if reason := self._unfit(grant.node, cards_in(grant.legs)):
            return f"{grant.node} takes no pods now: {reason}"
        reasons = ((leg.node, self._closed_reason(leg.node)) for leg in grant.legs)
        return next((f"{node} lends no cards now: {why}" for node, why in reasons if why), None)

    def _unfit(self, node: str, cards: int) -> str | None:
        """A kubelet ignores a resource that it has never had. One that knows it asks the agent."""
        slots, _ = self._nodes.get(node, (None, ()))
        if slots is not None:
            return self._closed_reason(node) or ("it offers no shares" if slots < cards else None)
        if self._terms and self._terms.needs_gpu_runtime and not self._books.ledger.cards(node):
            return "it has no runtime for GPU pods"
        return None

    def _named(self, nodes: Nodes) -> list[str]:
        if nodes is None:
            return list(self._rules.names)
        return self._placer.names(nodes) if isinstance(nodes, np.ndarray) else list(nodes)
