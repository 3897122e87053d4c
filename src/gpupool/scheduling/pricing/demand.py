"""What pods have asked for so far. Old arrivals fade, so that prices follow a change of workload."""

import numpy as np

from gpupool.model.host import Host
from gpupool.model.request import Request
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.offers import Floats, Offers, Row
from gpupool.scheduling.pricing import tuning
from gpupool.scheduling.pricing.survey import Shape, Survey

MAX_SHAPES = 2000
LEAST_WEIGHT = 1e-3
LEAST_SURVEY_INTERVAL = 10
LEAST_HALF_LIFE = 500
# The weight of the newest interval in a running rate.
NEWEST_WEIGHT = 0.3


class Demand:
    """Its clock is the count of arrivals, so a replay learns just as a cluster does."""

    def __init__(self) -> None:
        self._weights: dict[Shape, float] = {}
        self.arrivals, self._surveyed_at, self._due_at = 0, 0, 1
        self._interval = LEAST_SURVEY_INTERVAL
        # Grants, and other schedulers' CPU: the totals, and their growth with each arrival.
        self._totals, self._growth = np.zeros(2), np.array([1.0, 0.0])

    def observe(self, request: Request, host: Host) -> None:
        shape = Shape(request.staying, request.cards, host)
        self._weights[shape] = self._weights.get(shape, 0) + 1
        self.arrivals += 1
        if len(self._weights) > 2 * MAX_SHAPES:
            self._fade(1)

    @property
    def survey_due(self) -> bool:
        return self.arrivals >= self._due_at

    def bring_survey_forward(self) -> None:
        self._due_at = min(self._due_at, self._surveyed_at + LEAST_SURVEY_INTERVAL)

    def survey(self, offers: Offers, ledger: Ledger) -> Survey:
        since = max(self.arrivals - self._surveyed_at, 1)
        totals = np.array([ledger.grant_count, ledger.foreign_cpu_milli], np.float64)
        if self._surveyed_at >= LEAST_SURVEY_INTERVAL:
            weight = min(NEWEST_WEIGHT * since / self._interval, 1)
            self._growth += weight * ((totals - self._totals) / since - self._growth)
        self._surveyed_at, self._totals = self.arrivals, totals
        table = offers.table[:, offers.table[Row.STATE] > 0]
        nodes = offers.nodes_in_each_state()
        churn, foreign_cpu_milli = float(np.clip(1 - self._growth[0], 0, 1)), float(self._growth[1])
        survey = Survey(
            tuple(offers.kinds), table, nodes, self._possible(table), self.arrivals, churn, foreign_cpu_milli
        )
        self._fade(0.5 ** (since / max(tuning.DEMAND_HALF_LIFE * survey.card_count, LEAST_HALF_LIFE)))
        self._interval = max(int(tuning.PRICING_INTERVAL * survey.card_count), LEAST_SURVEY_INTERVAL)
        self._due_at = self.arrivals + min(self.arrivals, self._interval)
        return survey

    def _possible(self, offers: Floats) -> dict[Shape, float]:
        """Without the shapes that no node could hold, of which one would bend every mean."""
        cpu, ram, cards = offers[[Row.TOTAL_CPU, Row.TOTAL_RAM, Row.NODE_CARDS]].max(1, initial=0).tolist()
        return {
            shape: weight
            for shape, weight in self._weights.items()
            if shape.host.cpu_milli <= cpu and shape.host.memory_mib <= ram
            if shape.whole_cards <= cards
            if all(container.gpus <= cards for container in shape.containers)
        }

    def _fade(self, kept: float) -> None:
        heaviest = sorted(self._weights.items(), key=lambda item: -item[1])[:MAX_SHAPES]
        self._weights = {shape: weight * kept for shape, weight in heaviest if weight * kept > LEAST_WEIGHT}
