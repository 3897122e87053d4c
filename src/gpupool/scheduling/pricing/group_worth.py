"""What a node is worth for having many empty cards together, which multi-card pods need."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupool.scheduling.offers import Floats, Indexes, Mask, Row
from gpupool.scheduling.pricing import tuning
from gpupool.scheduling.pricing.survey import Survey, Wants

MAX_GROUP_SHAPES = 32
MAX_EMPTY_CARDS = 16
# The room for a group of which fewer pods are expected is not watched.
LEAST_EXPECTED = 0.2


class Groups(NamedTuple):
    """The multi-card pods to expect. The last axis of each array runs over them."""

    cpu: Floats
    ram: Floats
    cards: Floats
    # By kind. The last kind is any newer one.
    accepted: Mask

    def room(self, offers: Floats, nodes_in_state: Indexes) -> Floats:
        """For each offer of empty cards and each group, how many such pods its nodes could take."""
        empty = offers[:, offers[Row.EMPTY] > 0, None]
        fits = self.accepted.take(empty[Row.KIND, :, 0].astype(np.intp), axis=0, mode="clip")
        fits = fits & (empty[Row.FREE_CPU] >= self.cpu) & (empty[Row.FREE_RAM] >= self.ram)
        nodes = nodes_in_state[empty[Row.STATE].astype(np.intp)]
        return np.asarray(fits * np.floor(empty[Row.CARDS] / self.cards) * nodes, np.float32)


@dataclass(frozen=True)
class GroupBonus:
    """A node is worth more while it could take a multi-card pod that few others could."""

    groups: Groups
    # When the pool has less room than this for a group, the bonus is out of date.
    least_room: Floats
    cpu_steps: Floats
    ram_steps: Floats
    # By kind, empty cards, and the steps of CPU and of RAM that are free.
    table: Floats

    def of(self, kinds: Indexes, empty_cards: Floats, free_host: Floats) -> Floats:
        empty = np.maximum(np.minimum(empty_cards, self.table.shape[1] - 1), 0).astype(np.intp)
        cpu = self.cpu_steps.searchsorted(free_host[0], "right")
        return np.asarray(self.table[kinds, empty, cpu, self.ram_steps.searchsorted(free_host[1], "right")])

    def is_stale(self, offers: Floats, nodes_in_state: Indexes) -> bool:
        """Pods that find one node cheap find all like it cheap, and can take the last within moments."""
        return bool((self.groups.room(offers, nodes_in_state).sum(0) < self.least_room).any())


def learn_group_bonus(survey: Survey) -> GroupBonus | None:
    rates = _group_shapes(survey)
    if not rates:
        return None
    cpu, ram, cards = (np.array([shape[part] for shape in rates], np.float32) for part in range(3))
    accepted = np.array([[*survey.accepted(shape[3]), False] for shape in rates]).T
    groups = Groups(cpu, ram, cards, accepted)
    room = groups.room(survey.offers, survey.nodes_in_state)
    # A group competes with every group that fits nowhere but on its nodes.
    fits = (room > 0).astype(np.float32)
    confined = (fits.T @ (1 - fits) == 0) & (fits.sum(0) > 0)[:, None]
    expected = (np.array(list(rates.values())) * cards * survey.pods_until_full) @ confined / cards
    supply = room.sum(0)
    pressure = np.minimum(expected / (supply + 1e-9), 1.5)
    # The chance that more come than there is room for: a logistic stands in for the Poisson tail.
    margin = (supply - 0.5 - expected) / (tuning.GROUP_SHORTAGE_SPREAD * np.sqrt(expected) + 1e-3)
    running_out = np.minimum(expected, 1) / (1 + np.exp(np.clip(margin, -20, 20)))
    prices = cards / 8 * (tuning.GROUP_PRESSURE_PRICE * pressure + tuning.GROUP_SHORTAGE_PRICE * running_out)

    cpu_steps, ram_steps = np.unique(cpu), np.unique(ram)
    table = np.zeros(
        (len(accepted), int(cards.max()) + 1, len(cpu_steps) + 1, len(ram_steps) + 1), np.float32
    )
    steps = cards.astype(np.intp), cpu_steps.searchsorted(cpu, "right"), ram_steps.searchsorted(ram, "right")
    for kinds, price, count, cpu_step, ram_step in zip(accepted.T, prices, *steps, strict=True):
        enough = table[:, count:, cpu_step:, ram_step:]
        np.maximum(enough, (kinds * price)[:, None, None, None], out=enough, casting="same_kind")
    least_room = supply * tuning.STALE_ROOM_PART * (expected > LEAST_EXPECTED)
    return GroupBonus(groups, least_room, cpu_steps, ram_steps, table)


def _group_shapes(survey: Survey) -> dict[tuple[float, float, int, Wants], float]:
    """CPU, RAM, cards and models of the multi-card pods to expect, with their rates."""
    rates: dict[tuple[float, float, int, Wants], float] = {}
    for shape, rate in zip(survey.seen, survey.rates.tolist(), strict=True):
        if 1 < shape.whole_cards <= MAX_EMPTY_CARDS:
            key = shape.host.cpu_milli, shape.host.memory_mib, shape.whole_cards, survey.wants(shape)
            rates[key] = rates.get(key, 0) + rate
    shapes = dict(sorted(rates.items(), key=lambda item: -item[1] * item[0][2])[:MAX_GROUP_SHAPES])
    # Though none has yet, a pod may come that wants most of any large node.
    offers = survey.offers[:, survey.offers[Row.EMPTY] > 0]
    cards = offers[Row.NODE_CARDS]
    # Like nodes differ a little in what they can allocate.
    hosts = 1.05 ** np.floor(np.log(np.maximum(offers[Row.TOTAL_HOST], 1)) / np.log(1.05))
    large = np.unique(np.vstack([hosts, cards])[:, (cards >= 4) & (cards <= MAX_EMPTY_CARDS)], axis=1)
    for cpu, ram, count in large.T[-MAX_GROUP_SHAPES:].tolist():
        shapes[0.92 * cpu, 0.82 * ram, int(count), Wants()] = tuning.UNSEEN_GROUP_RATE
    return shapes


def learn_drain_prices(survey: Survey) -> Floats | None:
    """By a node's number of cards, what it is worth that it may soon be empty. None while no pod leaves."""
    whole_cards = np.array([shape.whole_cards for shape in survey.seen])
    sizes = np.arange(MAX_EMPTY_CARDS + 1)[:, None]
    needing_most = (whole_cards > np.maximum(sizes / 2, 1)) & (whole_cards <= sizes)
    part_of_demand = needing_most @ (survey.rates * whole_cards) / survey.cards_per_pod
    prices = (
        tuning.DRAIN_PRICE
        * survey.churn**2
        * sizes[:, 0]
        / 8
        * np.minimum(part_of_demand / tuning.DRAIN_DEMAND_PART, 1)
    )
    return prices.astype(np.float32) if prices.max() > 0.05 else None


def drain_worth(prices: Floats, offers: Floats, empty_cards: Floats, free_cpu: Floats) -> Floats:
    size = offers[Row.NODE_CARDS]
    cpu_used = 1 - free_cpu / np.maximum(offers[Row.TOTAL_CPU], 1)
    in_the_way = size - empty_cards + tuning.DRAIN_CPU_WEIGHT * size * cpu_used
    return np.asarray(
        prices.take(size.astype(np.intp), mode="clip") * np.exp(-in_the_way / tuning.DRAIN_CARDS)
    )
