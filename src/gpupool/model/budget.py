"""A PodDisruptionBudget, as the Eviction API applies it."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from gpupool.model.selector import Selector


class Health(Enum):
    STARTING = auto()
    UNREADY = auto()
    READY = auto()


class Budget(NamedTuple):
    selector: Selector | None
    disruptions_allowed: int
    lets_unready_go: bool = False

    def counts(self, labels: Mapping[str, str], health: Health) -> bool:
        """Whether evicting such a pod takes one of the disruptions."""
        if health is Health.STARTING or (health is Health.UNREADY and self.lets_unready_go):
            return False
        return self.selector is not None and self.selector.matches(labels)
