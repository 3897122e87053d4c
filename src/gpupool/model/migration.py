"""How gpupool stands to another GPU stack in the same cluster."""

from collections.abc import Mapping
from enum import StrEnum

from gpupool.model.names import GROUP

# While both run, this gives a Node, or a Namespace's new GPU pods, to gpupool.
STACK_LABEL, OWN_STACK = f"{GROUP}/stack", "gpupool"


class Migration(StrEnum):
    NONE = "none"
    OBSERVE = "observe"
    TAKEOVER = "takeover"

    def gives_us(self, node_labels: Mapping[str, str]) -> bool:
        """Whether gpupool may change anything on a node."""
        if self is Migration.TAKEOVER:
            return node_labels.get(STACK_LABEL) == OWN_STACK
        return self is Migration.NONE
