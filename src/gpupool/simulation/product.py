"""A trace's pods put to the same Placer and Ledger that the scheduler extender calls."""

from collections.abc import Sequence
from functools import cache

from gpupool.model.card import Card
from gpupool.model.host import NO_HOST, Host
from gpupool.model.request import NO_CARDS, CardFilter, ContainerRequest, Policy, Request
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.placer import Placer
from gpupool.scheduling.pricing.prices import solve_prices
from gpupool.scheduling.settings import PlacementSettings
from gpupool.simulation.trace import Node, Pod, Shape, Spot


class Product:
    def __init__(self, nodes: Sequence[Node], policy: Policy) -> None:
        self.ledger = Ledger()
        self.request = cache(self._request)
        self._names = [node.name for node in nodes]
        self._positions = {name: position for position, name in enumerate(self._names)}
        # gpupool matches models by words, and a trace by whole names. One word for each name does both.
        models = sorted({node.model for node in nodes})
        self._model_words = {model: f"model{number}" for number, model in enumerate(models)}
        for position, node in enumerate(nodes):
            self.ledger.set_cards(node.name, self._cards(position, node))
            self.ledger.set_host(node.name, node.host)
        self.placer = Placer(self.ledger, PlacementSettings(node_policy=policy, card_policy=policy))

    def place(self, pod: Pod) -> Spot | None:
        request, host = self.request(pod.shape), pod.shape.host
        self.placer.observe(request, host)
        grant = self.placer.place(request, host)
        if grant and not self._has_room(grant.node, host):
            # The Placer rounds amounts past 16 million. In a cluster, kube-scheduler makes the exact check.
            grant = self.placer.place(request, host, [n for n in self._names if self._has_room(n, host)])
        if grant is not None:
            self.ledger.hold(pod.name, grant)
            self.ledger.hold_host(pod.name, grant.node, host)
        # After the decision, since in the controller no pod waits for prices.
        if self.placer.prices_due:
            self.placer.adopt(solve_prices(self.placer.survey()))
        if grant is None:
            return None
        uuids = (share.uuid for container in grant.containers for share in container.cards)
        return Spot(self._positions[grant.node], tuple(int(uuid.rpartition("-")[2]) for uuid in uuids))

    def hold_host(self, pod: Pod, spot: Spot, *, opted_in: bool) -> None:
        """Records a CPU-only pod whose node kube-scheduler picked."""
        if opted_in:
            self.placer.observe(self.request(pod.shape), pod.shape.host)
        self.ledger.hold_host(pod.name, self._names[spot.node], pod.shape.host)

    def release(self, pod: Pod) -> None:
        self.ledger.release(pod.name)
        self.ledger.release_host(pod.name)

    def _has_room(self, node: str, host: Host) -> bool:
        left = (self.ledger.host(node) or NO_HOST) - self.ledger.host_used(node) - host
        return left.cpu_milli >= 0 and left.memory_mib >= 0

    def _cards(self, position: int, node: Node) -> tuple[Card, ...]:
        model = self._model_words[node.model]
        return tuple(
            Card(uuid=f"GPU-{position}-{index}", index=index, model=model, memory_mib=node.card_mib)
            for index in range(node.cards)
        )

    def _request(self, shape: Shape) -> Request:
        if not shape.cards:
            return NO_CARDS
        words = tuple(sorted({self._model_words.get(model, "absent") for model in shape.models}))
        return Request(containers=(_container(shape),), cards=CardFilter(models=words))


def _container(shape: Shape) -> ContainerRequest:
    if shape.whole:
        return ContainerRequest(container="main", gpus=shape.cards, whole=True)
    return ContainerRequest(
        container="main",
        gpus=shape.cards,
        memory_mib=shape.stated_memory_mib,
        memory_percent=shape.gpu_milli / 10 if shape.stated_memory_mib is None else None,
        compute_percent=shape.compute_percent,
    )
