"""The few nodes that show why a request fits on none, so that explaining it need not read the whole pool."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from gpupool.model.request import ContainerRequest, Request
from gpupool.scheduling import screening
from gpupool.scheduling.offers import Floats, Mask, Offers, Row, sum_on_node

# Up to this many nodes are all read.
SMALL_POOL = 16


def witnesses(offers: Offers, request: Request, offered: Mask, floor_percent: int) -> list[str]:
    """One node of each make, and those that come nearest to fitting."""
    numbers = np.flatnonzero(offered & (offers.node_states > 0))
    if len(numbers) > SMALL_POOL:
        table = offers.table_for(elastic=request.elastic)
        states = table[Row.STATE].astype(np.intp)
        present = offers.states_among(offered).take(states)
        accepted = present & screening.of_accepted_model(offers, request.cards)
        columns = np.flatnonzero(present)
        chosen = set(columns[np.unique(table[Row.MAKE, columns], return_index=True)[1]].tolist())
        # A reserved request is told if it would fit as an elastic one.
        as_elastic = [offers.table_for(elastic=True)] if offers.has_lent and not request.elastic else []
        for room, container in product([table, *as_elastic], request.containers):
            served = screening.serving(offers, container)
            chosen.update(_nearest(room, container, present & served, accepted & served, floor_percent))
            if offers.has_restricted:
                # A refusal names the pools that have room, and the instances that are free.
                roomy = accepted & ~served & screening.with_room(room, container, floor_percent)
                columns = np.flatnonzero(roomy)
                chosen.update(columns[np.unique(table[Row.KIND, columns], return_index=True)[1]].tolist())
        numbers = np.array([((offers.node_states == states[each]) & offered).argmax() for each in chosen])
    return sorted({offers.names[number] for number in numbers.tolist()})


def _nearest(
    table: Floats, container: ContainerRequest, present: Mask, accepted: Mask, floor_percent: int
) -> Iterator[int]:
    with_room = screening.with_room(table, container, floor_percent)
    for counted in (with_room & accepted, with_room & present):
        if counted.any():
            yield int((sum_on_node(table, counted) * counted).argmax())
    with_memory = accepted & (table[Row.FREE_MIB] >= screening.memory_asked_mib(table, container))
    yield from _most(table, Row.FREE_MIB, accepted, container.gpus)
    yield from _most(table, Row.FREE_COMPUTE, with_memory, container.gpus)


def _most(table: Floats, row: int, counted: Mask, cards: int) -> list[int]:
    """An offer of the node on which `cards` cards all have the most of `row`."""
    columns = np.flatnonzero(counted)
    if cards > 1:
        columns = columns[np.lexsort((-table[row, columns], table[Row.STATE, columns]))]
        states, counts = table[Row.STATE, columns], table[Row.CARDS, columns].astype(np.intp)
        so_far = counts.cumsum()
        columns = columns[so_far - (so_far - counts)[states.searchsorted(states)] >= cards]
    return [int(columns[table[row, columns].argmax()])] if len(columns) else []
