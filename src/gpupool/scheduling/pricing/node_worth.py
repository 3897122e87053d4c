"""What adds to or takes from the worth of a node's cards: the CPU and RAM beside them, and their model."""

from dataclasses import dataclass

import numpy as np

from gpupool.scheduling.offers import UNKNOWN_HOST, Floats, Row
from gpupool.scheduling.pricing import tuning
from gpupool.scheduling.pricing.cutting import Doubles
from gpupool.scheduling.pricing.survey import Survey, Wants

MAX_MODEL_FILTERS = 64


@dataclass(frozen=True)
class Stranding:
    """Cards are of no use on a node whose CPU or RAM runs out first. Each array is CPU, then RAM."""

    cards_per_unit: Floats
    spread: Floats
    # The part of a node that other schedulers' pods are expected to leave.
    spared: Floats

    def cards_lost(self, free_host: Floats, total_host: Floats, cards: Floats) -> Floats:
        """A smooth form of max(0, cards - the cards that the free CPU or RAM serves)."""
        width = self.spread * np.sqrt(np.abs(cards) + 1e-6)
        excess = (cards - np.minimum(free_host, total_host * self.spared) * self.cards_per_unit) / width
        lost = width * (np.maximum(excess, 0) + np.log1p(np.exp(-np.minimum(np.abs(excess), 20))))
        return np.asarray(np.maximum(lost[0], lost[1]))

    def soaking_worth(self, free_cpu: Floats, total_cpu: Floats) -> Floats | float:
        """What those pods cannot take here they take elsewhere, and large nodes are spoiled the sooner."""
        spared, cards_per_milli = self.spared[0].item(), self.cards_per_unit[0].item()
        if spared == 1:
            return 0
        return np.asarray(
            tuning.SOAKING_WORTH * cards_per_milli * np.maximum(free_cpu - total_cpu * spared, 0)
        )


def _pair(cpu: float, ram: float) -> Floats:
    return np.array([cpu, ram], np.float32).reshape(2, 1, 1)


NO_STRANDING = Stranding(_pair(1, 1), _pair(1, 1), _pair(1, 1))


def learn_stranding(survey: Survey) -> Stranding:
    hosts = np.array([(shape.host.cpu_milli, shape.host.memory_mib) for shape in survey.seen]).T
    asked, rates = survey.cards_asked, survey.rates / survey.cards_per_pod
    per_card = np.maximum(hosts @ (rates * (asked > 0)), 1)
    deviation = np.sqrt((hosts - per_card[:, None] * asked) ** 2 @ (rates * (asked > 0) * (asked <= 1)))
    coming = hosts @ survey.rates * survey.pods_until_full
    free = np.maximum(survey.offers[Row.FREE_HOST], 0) @ (survey.offers[Row.FIRST] * survey.nodes)
    margin = np.interp(coming / (free + 1), tuning.HOST_PRESSURES, tuning.HOST_MARGINS)
    spread = tuning.STRANDING_SPREAD * np.maximum(deviation / per_card, 0.2) / margin
    return Stranding(_pair(*1 / (per_card * margin)), _pair(*spread), _pair(1 - _foreign_level(survey), 1))


def _foreign_level(survey: Survey) -> float:
    """kube-scheduler sends pods to the emptiest nodes, so their CPU fills as water does: to one level."""
    coming_milli = survey.foreign_cpu_milli * survey.pods_until_full * tuning.FOREIGN_LOOK_AHEAD
    known = (survey.offers[Row.FIRST] > 0) & (survey.offers[Row.TOTAL_CPU] < UNKNOWN_HOST.cpu_milli)
    if coming_milli <= 0 or not known.any():
        return 0
    free, total = survey.offers[Row.FREE_CPU, known], survey.offers[Row.TOTAL_CPU, known]
    levels = np.linspace(0, 1, 51)
    taken_milli = np.maximum(free - total * (1 - levels[:, None]), 0) @ survey.nodes[known]
    return float(np.interp(coming_milli, taken_milli, levels))


def learn_surcharges(survey: Survey, card_worth: Floats) -> Doubles:
    """For each kind, what a card costs extra because pods that accept few kinds are short of it."""
    room = survey.by_kind(card_worth)
    wanted: dict[Wants, float] = {}
    forecast = survey.rates * survey.cards_asked / survey.cards_per_pod * room.sum()
    for shape, cards in zip(survey.seen, forecast.tolist(), strict=True):
        wants = survey.wants(shape)
        wanted[wants] = wanted.get(wants, 0) + cards
    filters = sorted(wanted, key=lambda each: -wanted[each])[:MAX_MODEL_FILTERS]
    accepted = np.array([survey.accepted(each) for each in filters])
    choosy = np.array([wanted[each] for each in filters]) * accepted.any(1) * ~accepted.all(1)
    inside = (accepted[:, None] <= accepted).all(2)
    pressure = np.minimum((choosy @ inside) / (accepted @ room + 1e-9), 1.5) * ~accepted.all(1)
    return np.asarray((accepted * tuning.MODEL_SURCHARGE * pressure[:, None] ** 2).max(0))
