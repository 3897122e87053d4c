"""Which offers could take a request. It never rules out one that can; the node search has the last word."""

import numpy as np

from gpupool.model.host import Host
from gpupool.model.request import CardFilter, ContainerRequest, Request, Role
from gpupool.scheduling.card_filter import accepts_model
from gpupool.scheduling.offers import Floats, Mask, Offers, Row, sum_on_node

_ANY_CARD = CardFilter()


def screen(offers: Offers, request: Request, containers: list[ContainerRequest], floor_percent: int) -> Mask:
    """The offers for the first container, on nodes that have enough cards for each."""
    table = offers.table_for(elastic=request.elastic)
    if not containers:
        return np.asarray(table[Row.FIRST] > 0)
    accepted = of_accepted_model(offers, request.cards)
    fitting = [with_room(table, container, floor_percent) & accepted for container in containers]
    if offers.has_restricted or any(each.mig_profile for each in containers):
        fitting = [room & serving(offers, each) for room, each in zip(fitting, containers, strict=True)]
    passing = fitting[0]
    for number, container in enumerate(containers):
        if number or container.gpus > 1:
            passing = passing & (sum_on_node(table, fitting[number]) >= container.gpus)
    if len(containers) > 1:
        staying = [container for container in containers if container.role is not Role.INIT]
        passing = passing & (table[Row.EMPTY_CARDS] >= sum(each.gpus for each in staying if each.whole))
        asked_mib = sum(each.gpus * (each.memory_mib or 0) for each in staying if not each.whole)
        passing = passing & (table[Row.NODE_FREE_MIB] >= min(asked_mib, 2**30))
    return passing


def memory_asked_mib(offers: Floats, container: ContainerRequest) -> Floats | int:
    """ContainerRequest.memory_on, for each offer."""
    if container.whole:
        return np.asarray(offers[Row.FREE_MIB])
    if container.memory_mib is not None:
        return min(container.memory_mib, 2**30)
    exact = offers[Row.NOMINAL_MIB] * np.float64(container.memory_fraction)
    return np.asarray(np.maximum(np.floor(exact + 1e-6), 1), np.float32)


def with_host(offers: Floats, host: Host) -> Mask:
    """As in kube-scheduler, a pod that asks for no CPU or no RAM fits on a node that has overdrawn it."""
    cpu, ram = host.cpu_milli or -np.inf, host.memory_mib or -np.inf
    return np.asarray((offers[Row.FREE_CPU] >= cpu) & (offers[Row.FREE_RAM] >= ram))


def of_accepted_model(offers: Offers, wanted: CardFilter) -> Mask | bool:
    if wanted == _ANY_CARD or not offers.kinds:
        return True
    accepted = np.array([accepts_model(wanted, kind.model) for kind in offers.kinds])
    return np.asarray(accepted.take(offers.table[Row.KIND].astype(np.intp)))


def serving(offers: Offers, container: ContainerRequest) -> Mask:
    """The offers that MIG and the nodes' pools leave open to the container."""
    served = np.array([*(kind.serves(container.resource) for kind in offers.kinds), False])
    return np.asarray(served.take(offers.table[Row.KIND].astype(np.intp)))


def with_room(offers: Floats, container: ContainerRequest, floor_percent: int) -> Mask:
    """The offers whose cards each have room for the container."""
    if container.whole:
        return np.asarray(offers[Row.EMPTY] > 0)
    compute = container.compute_percent
    needed = floor_percent * (1 - offers[Row.FLOOR_KEPT]) if compute is None else compute
    has_memory = offers[Row.FREE_MIB] >= memory_asked_mib(offers, container)
    return np.asarray(has_memory & (offers[Row.FREE_COMPUTE] >= needed))
